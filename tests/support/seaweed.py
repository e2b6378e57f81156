import json
import os
import secrets
import shutil
import socket
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.support.needs import missing
from tests.support.site import wait_until

KEY, SECRET, READER_KEY = "writer", "a-test-secret", "reader"
BUCKET = "labels"
_ROLES = ("master", "volume", "filer", "s3")


class Seaweed:
    """A real S3-compatible store, all of it on loopback, with one bucket."""

    def __init__(self, folder):
        named = os.environ.get("STEPLABEL_TEST_WEED") or "weed"
        self.program, self.folder = shutil.which(named) or missing("SeaweedFS (weed)"), folder
        names = [f"{role}.port{kind}" for role in _ROLES for kind in ("", ".grpc")]
        with ExitStack() as held:  # all at once, so that no two are the same
            sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in names]
            self.ports = {n: s.getsockname()[1] for n, s in zip(names, sockets, strict=True)}
        self.url = f"http://127.0.0.1:{self.ports['s3.port']}"

    def __enter__(self):
        self._start()
        try:
            self.client = self._new_client()
            wait_until(self._takes_files, pause=0.1)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        for role in _ROLES:  # it has no flag for where these go
            port = self.ports[f"{role}.port.grpc"]
            Path(f"/tmp/seaweedfs-{role}-grpc-{port}.sock").unlink(missing_ok=True)

    def variables(self):
        """Return the environment of a site that has a new prefix to itself."""
        return {
            "STEPLABEL_STORAGE": f"s3://{BUCKET}/site-{secrets.token_hex(4)}",
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            # boto must look nowhere else for keys.
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "NO_PROXY": "127.0.0.1",
        }

    def keys(self, address):
        prefix = address.removeprefix(f"s3://{BUCKET}/") + "/"
        found = self.client.list_objects_v2(Bucket=BUCKET, Prefix=prefix).get("Contents", [])
        return sorted(each["Key"].removeprefix(prefix) for each in found)

    def _start(self):
        rights = {KEY: ["Admin", "Read", "Write", "List"], READER_KEY: ["Read", "List"]}
        identities = [
            {"name": key, "credentials": [{"accessKey": key, "secretKey": SECRET}], "actions": may}
            for key, may in rights.items()
        ]
        (self.folder / "keys.json").write_text(json.dumps({"identities": identities}))
        flags = self.ports | {
            "dir": ".",
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.raftHashicorp": "true",
            "master.electionTimeout": "500ms",
            "master.volumeSizeLimitMB": 256,
            "volume.max": 32,
            "volume.minFreeSpace": "0",
            "filer.localSocket": "filer.sock",
            "s3": "true",
            "s3.config": "keys.json",
            "s3.localSocket": "s3.sock",
            "s3.port.iceberg": 0,
        }
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen(
                [self.program, "server", *(f"-{name}={value}" for name, value in flags.items())],
                cwd=self.folder,
                env={"HOME": str(self.folder), "TMPDIR": str(self.folder)},
                stdout=log,
                stderr=log,
            )

    def _new_client(self):
        import boto3  # slow to import, and most tests never need it
        from botocore.config import Config

        config = Config(retries={"total_max_attempts": 1}, proxies={})
        session = boto3.Session(KEY, SECRET, region_name="us-east-1")
        return session.client("s3", endpoint_url=self.url, config=config)

    def _takes_files(self):
        from botocore.exceptions import BotoCoreError, ClientError

        assert self.process.poll() is None, (self.folder / "log").read_text()[-2000:]
        with suppress(BotoCoreError, ClientError):
            with suppress(self.client.exceptions.ClientError):
                self.client.create_bucket(Bucket=BUCKET)
            return self.client.put_object(Bucket=BUCKET, Key="ready", Body=b"yes")
        return False
