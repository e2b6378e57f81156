"""Real services on loopback that a test or a benchmark starts for itself, and may break."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import psutil
import psycopg

from tests.support.harness.processes import HOST, free_port

_ROOT = Path(__file__).parents[3]


class Service:
    """A process group, which runs for the length of a `with` block."""

    def __init__(self, command: Sequence[object], log: Path, port: int = 0, **options: Any) -> None:
        self.command, self.log, self.port = [*map(str, command)], log, port
        self._options = options

    def __enter__(self) -> Self:
        self.start()
        try:
            self.wait_until_ready()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def has_ended(self) -> bool:
        return self.process.poll() is not None

    def start(self) -> None:
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self.command, stdout=log, stderr=log, start_new_session=True, **self._options
            )

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + 120
        while not self.is_ready():
            if self.has_ended or time.monotonic() > deadline:
                raise RuntimeError(f"{self.command} did not start:\n{self.log.read_text()[-2000:]}")
            time.sleep(0.05)

    def is_ready(self) -> bool:
        with suppress(OSError), socket.create_connection((HOST, self.port), timeout=1):
            return True
        return not self.port

    def processor_seconds(self) -> float:
        """Return what it and all the processes below it have used, those that have ended too."""
        used, top = 0.0, psutil.Process(self.process.pid)
        for each in (top, *top.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                used += sum(each.cpu_times()[:4])
        return used

    def send(self, sign: signal.Signals) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, sign)

    def kill(self) -> None:
        self.send(signal.SIGKILL)
        self.process.wait()


class PostgreSQL(Service):
    """A new cluster with PostgreSQL's own defaults, so every commit is flushed."""

    def __init__(self, folder: Path, log: Path) -> None:
        if (programs := postgresql_programs()) is None:
            raise RuntimeError("PostgreSQL's initdb is not installed.")
        folder.mkdir(mode=0o700)
        options: dict[str, Any] = {"cwd": folder}
        if os.geteuid() == 0:  # it refuses to run as root
            shutil.chown(folder, "nobody")
            options["user"] = "nobody"
        flags = ["-U", "steplabel", "-A", "trust", "-E", "UTF8", "--locale", "C.UTF-8", "--no-sync"]
        subprocess.check_output([programs / "initdb", "-D", folder, *flags], **options)
        port = free_port()
        command = [programs / "postgres", "-D", folder, "-h", HOST, "-p", port, "-k", ""]
        super().__init__(command, log, port, **options)

    def url(self, name: str = "postgres") -> str:
        return f"postgresql://steplabel@{HOST}:{self.port}/{name}"

    def new_database(self, name: str) -> str:
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def is_ready(self) -> bool:
        with suppress(psycopg.OperationalError), psycopg.connect(self.url()):
            return True
        return False

    def kill(self) -> None:
        """Its back ends leave the process group, but this signal has it end them, as in a crash."""
        self.send(signal.SIGQUIT)
        self.process.wait()


class Redis(Service):
    def __init__(self, folder: Path) -> None:
        port = free_port()
        command = ["redis-server", "--bind", HOST, "--port", port, "--save", "", "--hz", 2]
        super().__init__(command, folder / "redis.log", port, cwd=folder)
        self.url = f"redis://{HOST}:{port}/0"

    def empty(self) -> None:
        with socket.create_connection((HOST, self.port)) as link:
            link.sendall(b"FLUSHALL\r\n")
            if not link.recv(16).startswith(b"+OK"):
                raise RuntimeError("Redis was not emptied.")


class SlowModel(Service):
    """The tests' scripted model server, taking `seconds` over each request."""

    def __init__(self, folder: Path, seconds: float) -> None:
        port = free_port()
        command = [sys.executable, "-m", "tests.support.model_server", port, seconds]
        super().__init__(command, folder / "model.log", port, cwd=_ROOT)

    def described(self, in_flight: int) -> Mapping[str, object]:
        """What an admin sends to add it, under the name `slow`."""
        url = f"http://{HOST}:{self.port}/v1"
        return {"name": "slow", "model": "scripted", "url": url, "concurrency": in_flight}


def postgresql_programs() -> Path | None:
    on_path = shutil.which("initdb")
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"))
    return Path(on_path).resolve().parent if on_path else debian[-1] if debian else None


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A folder that PostgreSQL's user can pass through."""
    with TemporaryDirectory(prefix="steplabel-benchmark-") as name:
        (folder := Path(name)).chmod(0o711)
        yield folder
