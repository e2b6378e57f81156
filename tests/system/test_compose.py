"""The compose file, as Compose reads it, and its commands run without containers."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.support.compose import Compose
from tests.support.harness.processes import free_port
from tests.support.needs import missing
from tests.support.records import as_lines, sums
from tests.support.site import kill_group, wait_until

SECRETS = {
    "STEPLABEL_SECRET_KEY": "a-key-for-tests",
    "POSTGRES_PASSWORD": "any @/$ characters",
    "REDIS_PASSWORD": "a-password-for-redis",
}
OURS = ("web", "worker", "scheduler", "scorer")
GPU = {"COMPOSE_PROFILES": "gpu", "WORKER_QUEUES": "general,prelabel"}


@pytest.fixture
def compose(tmp_path):
    return Compose(tmp_path)


def gpu_of(service):
    return service["deploy"]["resources"]["reservations"]["devices"][0]["device_ids"]


def test_every_service_has_a_health_check_and_only_the_site_a_port_on_loopback(compose):
    services = compose.services(**SECRETS)

    assert set(services) == {*OURS, "postgres", "redis"}
    assert all(each["healthcheck"]["test"] for each in services.values())
    ports = [(name, p["host_ip"]) for name, each in services.items() for p in each.get("ports", [])]
    assert ports == [("web", "127.0.0.1")]
    assert services["web"]["environment"]["PGPASSWORD"] == "any @/$ characters"


@pytest.mark.parametrize("secret", SECRETS)
def test_no_secret_has_a_default(compose, secret):
    result = compose.config(**{name: value for name, value in SECRETS.items() if name != secret})

    assert result.returncode != 0
    assert secret in result.stderr


def test_vllm_and_the_trainer_share_a_gpu_or_have_one_each(compose):
    shared = compose.services(**SECRETS, **GPU)
    apart = compose.services(**SECRETS, **GPU, TRAINING_GPU=1, VLLM_GPU_SHARE=0.9)

    assert [gpu_of(shared["vllm"]), gpu_of(shared["trainer"])] == [["0"], ["0"]]
    assert "--gpu-memory-utilization=0.4" in shared["vllm"]["command"]
    assert [gpu_of(apart["vllm"]), gpu_of(apart["trainer"])] == [["0"], ["1"]]
    assert "--gpu-memory-utilization=0.9" in apart["vllm"]["command"]
    assert gpu_of(apart["gpu-scorer"]) == ["1"]
    assert shared["worker"]["command"][-1] == "general,prelabel"


def test_the_trainer_will_not_share_its_queue_with_a_worker_that_has_no_gpu(compose):
    command = compose.services(**SECRETS, COMPOSE_PROFILES="gpu")["trainer"]["command"]

    result = subprocess.run(command, env={"PATH": os.defpath}, capture_output=True, text=True)

    assert (result.returncode, "Set WORKER_QUEUES" in result.stderr) == (1, True)


class Local:
    """A service of the compose file as a process here, with other hosts, ports and folders."""

    def __init__(self, service, changes, folder):
        def moved(text):
            for old, new in changes.items():
                text = text.replace(old, new)
            return text

        self.folder, self.command = folder, list(map(moved, service["command"]))
        kind, *check = map(moved, service["healthcheck"]["test"])
        self.check = ["sh", "-c", *check] if kind == "CMD-SHELL" else check
        self.env = {name: moved(value) for name, value in service["environment"].items()}
        self.env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    def __enter__(self):
        self.process = subprocess.Popen(
            self.command, env=self.env, cwd=self.folder, start_new_session=True
        )
        return self

    def __exit__(self, *_):
        kill_group(self.process)

    def is_healthy(self):
        assert self.process.poll() is None
        return not subprocess.run(self.check, env=self.env, capture_output=True).returncode


def test_its_commands_variables_and_health_checks_make_a_site_that_does_jobs(
    compose, bare_site, tmp_path
):
    site = bare_site
    if not (database := site.env["DATABASE_URL"]):
        pytest.skip("STEPLABEL_TEST_DATABASE_URL is not set")
    if not shutil.which("redis-server"):
        missing("redis-server")
    password = {"POSTGRES_PASSWORD": given} if (given := urlsplit(database).password) else {}
    services, redis_port = compose.services(**SECRETS | password), free_port()
    scorer_port = free_port()
    changes = {
        "/data": site.env["STEPLABEL_HOME"],
        "0.0.0.0": "127.0.0.1",
        "8000": str(site.port),
        "scorer:8001": f"127.0.0.1:{scorer_port}",
        "8001": str(scorer_port),
        "postgresql://steplabel@postgres:5432/steplabel": database,
        "redis:6379": f"127.0.0.1:{redis_port}",
        "redis-server": f"redis-server --bind 127.0.0.1 --port {redis_port}",
        "redis-cli": f"redis-cli -p {redis_port}",
    }
    redis, *ours = (
        Local(services[name], changes | {"/tmp/heartbeat": f"{tmp_path}/{name}"}, site.home)
        for name in ("redis", *OURS)
    )
    assert not any(subprocess.run(each.check, env=each.env).returncode == 0 for each in ours[:2])

    with ExitStack() as running:
        wait_until(running.enter_context(redis).is_healthy)
        for each in ours:  # together, as Compose does, so that they race to migrate
            running.enter_context(each)
        for each in ours:
            wait_until(each.is_healthy, pause=0.5)
        site.env = ours[0].env
        with site.add_user("lead", "--admin") as api:
            slug = api.new_project([{"problem": "P", "answer": "4", "steps": ["2 + 2 = 5"]}])
            assert api.ended(api.start_run(slug, "arithmetic"))["result"]["suggested"] == 1
            # Only the scheduler starts the grading that follows an import.
            wait_until(lambda: api.export(slug, "traces")[0].get("outcome"), pause=0.2)
            api.post(f"projects/{slug}/imports/?split=train", content=as_lines(sums(12)))
            assert api.ended(api.post(f"projects/{slug}/train/").json()["id"])["state"] == "done"
            scored = api.post(
                f"projects/{slug}/score/", json={"items": [{"problem": "P", "steps": ["S"]}]}
            )
            assert 0 < scored.json()["items"][0]["reward"] < 1

        for each in ours:
            each.process.terminate()
        assert [each.process.wait(30) for each in ours] == [0, 0, 0, 0]
