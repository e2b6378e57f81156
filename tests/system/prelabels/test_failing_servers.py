"""What a job says and does while its model server is in trouble."""

import pytest

from annotate.jobs import runner
from annotate.models import AutomaticRun, ModelServer
from inference import server_health
from tests.support.model_server import Refusal
from tests.support.records import several_planted
from tests.support.site import wait_until
from tests.support.worker import Worker


@pytest.fixture(autouse=True)
def _short_patience(monkeypatch):
    assert max(server_health.SILENT_SECONDS, server_health.FAILING_SECONDS) < 55
    monkeypatch.setattr(server_health, "SILENT_SECONDS", 0.3)
    monkeypatch.setattr(server_health, "FAILING_SECONDS", 0.05)
    monkeypatch.setattr(runner, "_POLL_SECONDS", 0.03)


def change_server(admin, action):
    admin.browser.post(f"/servers/{ModelServer.objects.get().pk}/change/", {"action": action})


def test_a_silent_server_is_named_and_delays_no_other_servers_job(researcher, admin, server, model):
    researcher.upload(several_planted(5))
    model.held_after = 2
    hung = researcher.order("judge", server=server).json()["id"]
    behind = researcher.order("rollouts", server=server).json()["id"]
    worker = Worker()

    wait_until(lambda: "is silent" in researcher.job(hung)["cause"] and model.answered)
    assert (researcher.job(hung)["state"], researcher.job(hung)["seconds_left"]) == (
        "running",
        None,
    )
    assert "is silent" in researcher.page(f"jobs/{hung}/").text
    assert "behind another job, whose model server" in researcher.job(behind)["cause"]
    with type(model)() as other:
        ModelServer.objects.create(name="other", model="other", url=other.url)
        job = researcher.order("judge", server="other").json()["id"]
        wait_until(lambda: researcher.job(job)["state"] == "done")
    assert researcher.job(hung)["done"] == 2
    model.gate.set()
    worker.finish()
    assert (researcher.job(hung)["state"], researcher.job(hung)["cause"]) == ("done", "")


@pytest.mark.parametrize(("status", "trouble"), [(429, "throttling"), (500, "failing")])
def test_a_server_that_sends_only_errors_is_named_until_it_recovers(
    researcher, server, model, status, trouble
):
    researcher.upload(several_planted(4))
    refusal = Refusal(status, "Come back later.", {"retry-after-ms": "400"})
    model.refuse = lambda _: refusal if len(model.asked) > 1 else None
    ModelServer.objects.update(concurrency=1)
    job = researcher.order("judge", server=server).json()["id"]
    worker = Worker()

    wait_until(lambda: trouble in researcher.job(job)["cause"])

    assert researcher.job(job)["seconds_left"] is None
    assert f"({status}): Come back later." in researcher.page("jobs/").text
    model.refuse = lambda _: None
    worker.finish()
    assert (researcher.job(job)["result"]["suggested"], researcher.job(job)["cause"]) == (4, "")


def test_the_command_says_that_its_server_is_silent(researcher, prelabel, model, trace):
    model.seconds = 1

    assert "The model server is silent" in prelabel("judge").err


def test_removing_a_server_stops_its_jobs(researcher, admin, server, model):
    researcher.upload(several_planted(40))
    model.held_after = 0
    jobs = [researcher.order(each, server=server).json()["id"] for each in ("judge", "rollouts")]
    worker = Worker()
    wait_until(lambda: len(model.asked) == 16)

    change_server(admin, "remove")
    worker.finish()

    assert {researcher.job(job)["cause"] for job in jobs} == {"Its model server was removed."}
    assert len(model.asked) == 16
    assert "has been removed" in researcher.job(jobs[0], "resume").json()["detail"]
    for page in ("jobs/", f"jobs/{jobs[0]}/"):
        assert 'value="resume"' not in researcher.page(page).text


@pytest.mark.parametrize("action", ["cancel", "remove"])
def test_a_hung_test_can_be_ended(admin, server, model, action):
    model.held_after = 0
    job = admin.api.post(f"/api/v1/servers/{server}/test/").json()["id"]
    worker = Worker()
    wait_until(lambda: "is silent" in admin.browser.get("/servers/").text)
    assert "Cancel the test" in admin.browser.get("/servers/").text

    change_server(admin, action)
    worker.finish()

    assert admin.job(job)["state"] == "cancelled"


def test_resume_sends_the_corrected_name_and_credits_that_model(researcher, server, model, work):
    researcher.upload(several_planted(2))
    ModelServer.objects.update(model="scirpted")
    unknown = Refusal(404, "No such model.")
    model.refuse = lambda asked: None if asked.body["model"] == "scripted" else unknown
    job = researcher.order("judge", server=server, automatic=True).json()["id"]
    work()
    assert researcher.job(job)["state"] == "failed"

    ModelServer.objects.update(model="scripted")
    researcher.job(job, "resume")
    work()

    status = researcher.job(job)
    assert (status["state"], status["title"]) == ("done", "Judge (scripted)")
    assert researcher.sources().keys() - {"combined"} == {"judge:scripted"}
    assert AutomaticRun.objects.get().run.model == "scripted"


def test_resume_keeps_a_model_that_was_named_in_place_of_the_servers(
    researcher, prelabel, server, model, work, trace
):
    job = prelabel("judge", "--server", server, "--model", "larger", "--background").json["job"]

    researcher.job(job, "cancel")
    researcher.job(job, "resume")
    work()

    assert [asked.body["model"] for asked in model.asked] == ["larger"]


def test_a_job_that_is_resumed_at_once_leaves_its_hung_address(
    researcher, server, model, trace, work
):
    model.held_after = 0
    job = researcher.order("judge", server=server).json()["id"]
    worker = Worker()
    wait_until(lambda: model.asked)

    with type(model)() as other:
        ModelServer.objects.update(url=other.url)
        researcher.job(job, "cancel")
        researcher.job(job, "resume")
        worker.finish()
        work()

    assert researcher.job(job)["state"] == "done"
