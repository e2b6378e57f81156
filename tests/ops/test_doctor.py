"""Each kind of fault, as the doctor, the probes and the metrics tell of it."""

import shutil
import socket
from datetime import timedelta
from importlib.metadata import version
from types import SimpleNamespace

import pytest
from django.db import OperationalError, connection, transaction
from django.db.migrations.recorder import MigrationRecorder
from django.utils import timezone

from annotate import schema
from annotate.jobs import broker
from annotate.models import Presence
from annotate.ops import health
from tests.support.records import numbered


@pytest.fixture(autouse=True)
def programs(tmp_path, monkeypatch):
    """An empty path, so that this machine's own GPU has no say."""
    (folder := tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(folder))
    return folder


@pytest.fixture
def doctor(steplabel, project):
    def examine(check):
        """Return the first finding of that check."""
        result = steplabel("doctor", "--json")
        checks = result.json["checks"]
        assert result.status == any(each["state"] == "failed" for each in checks)
        assert all(each["remedy"] for each in checks if each["state"] != "ok")
        found = next(each for each in checks if each["check"] == check)
        return SimpleNamespace(**found)

    return examine


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture
def metrics(client, settings, project):
    settings.METRICS_TOKEN = "token"
    return lambda: client.get("/metrics", headers={"Authorization": "Bearer token"}).text


def lost_database():
    def fail(*_):
        raise OperationalError("the connection is lost\nDETAIL: a row")

    return connection.execute_wrapper(fail)


def hear_from(*duties, seconds_ago=0, host="far"):
    seen_at = timezone.now() - timedelta(seconds=seconds_ago)
    Presence(f"{host}:1:", list(duties), [], version("steplabel"), seen_at).save()


def test_a_site_that_is_not_started_has_warnings_but_no_fault(steplabel, project):
    result = steplabel("doctor")

    assert result.status == 0
    assert "warning  workers" in result.out
    assert "Start `steplabel serve`" in result.out


def test_metrics_are_off_until_they_have_a_token(client):
    assert client.get("/metrics", headers={"Authorization": "Bearer "}).status_code == 404


def test_a_lost_database(doctor, client, metrics):
    with lost_database():
        found, probes = doctor("database"), [client.get("/healthz"), client.get("/readyz")]
        assert 'steplabel_service_up{service="database"} 0.0' in metrics()

    assert (found.state, found.detail) == ("failed", "the connection is lost")
    assert [reply.status_code for reply in probes] == [503, 503]


def test_a_request_that_meets_a_lost_database_is_told_to_try_again(annotator):
    annotator.api.raise_request_exception = False

    with lost_database():
        reply = annotator.ask()

    assert (reply.status_code, reply["Retry-After"]) == (503, "2")
    assert "database does not answer" in reply.json()["detail"]


def test_a_database_of_another_version(doctor, client):
    recorder, newest = MigrationRecorder(connection), schema.newest()

    recorder.record_applied("annotate", "9999_later")
    assert doctor("database").remedy == "Upgrade Steplabel here."
    assert [client.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 503]

    for name in ("9999_later", newest):
        recorder.record_unapplied("annotate", name)
    assert "earlier version" in doctor("database").detail


def test_a_read_only_database(doctor, client):
    if connection.vendor != "postgresql":
        pytest.skip("only PostgreSQL has replicas")

    with transaction.atomic():
        connection.cursor().execute("SET LOCAL transaction_read_only = on")
        found, reply = doctor("database"), client.get("/readyz")
        transaction.set_rollback(True)

    assert "primary" in found.remedy
    assert reply.json() == {"detail": "The database is read-only."}


def test_a_broker_that_is_down_fails_the_doctor_but_not_readiness(
    doctor, settings, client, metrics, closed_port, request
):
    settings.CELERY_BROKER_URL = f"redis://:hush@127.0.0.1:{closed_port}/0"
    broker.application.cache_clear()
    request.addfinalizer(broker.application.cache_clear)

    found = doctor("broker")

    assert (found.state, "hush" in str(found)) == ("failed", False)
    assert 'steplabel_service_up{service="broker"} 0.0' in metrics()
    assert client.get("/readyz").status_code == 200


def test_a_job_that_no_worker_takes(doctor, researcher, metrics):
    researcher.import_on_page(numbered(1))
    hear_from(*health.DUTIES, seconds_ago=60)

    assert doctor("workers").state == "failed"
    assert 'steplabel_jobs_active{queue="general"} 1.0' in metrics()

    hear_from("general", "prelabel", "training", "ranking")
    assert (doctor("workers").state, doctor("scheduler").state) == ("ok", "failed")


def test_the_heartbeat_is_of_this_host_alone(steplabel):
    hear_from("general")
    assert steplabel("doctor", "--heartbeat").status == 1

    hear_from("general", host=socket.gethostname())
    assert steplabel("doctor", "--heartbeat").status == 0


def test_storage_that_takes_no_file(doctor, settings, tmp_path, metrics):
    settings.MEDIA_ROOT = tmp_path / "in the way"
    settings.MEDIA_ROOT.write_text("")

    found = doctor("storage")

    assert (found.state, "in the way" in found.remedy) == ("failed", True)
    assert 'steplabel_service_up{service="storage"} 0.0' in metrics()


@pytest.mark.parametrize(("free", "state"), [(1e8, "failed"), (1e9, "warning"), (1e10, "ok")])
def test_a_disk_that_fills(doctor, monkeypatch, free, state):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))

    assert doctor("disk").state == state


def test_a_driver_that_finds_no_gpu(doctor, programs):
    (programs / "nvidia-smi").write_text("#!/bin/sh\nexit 9")
    (programs / "nvidia-smi").chmod(0o755)

    assert "Container Toolkit" in doctor("gpu").remedy


@pytest.mark.parametrize(
    ("url", "state"), [("http://labels.example.org", "warning"), ("http://127.0.0.1:8000", "ok")]
)
def test_an_address_without_tls(doctor, settings, url, state):
    settings.PUBLIC_URL = url

    assert doctor("address").state == state


@pytest.mark.parametrize(
    ("change", "state", "words"),
    [
        ({}, "ok", "it serves scripted"),
        ({"model": "other"}, "warning", "does not list other"),
        ({"key_variable": "AN_UNSET_KEY"}, "warning", "AN_UNSET_KEY"),
        ({"url": "http://127.0.0.1:{}/v1"}, "failed", "127.0.0.1"),
    ],
)
def test_model_servers(doctor, admin, model, closed_port, change, state, words):
    server = {"name": "ours", "url": model.url, "model": "scripted"} | change
    server["url"] = server["url"].format(closed_port)
    assert admin.api.post("/api/v1/servers/", server, "application/json").status_code == 201

    found = doctor("model server")

    assert (found.state, words in found.detail, model.asked) == (state, True, [])
