"""A run does a few traces first, and what came to nothing can be done again."""

import re

import pytest

from annotate.models import ModelServer
from tests.support.model_server import CutOff, Refusal, sees_blunders
from tests.support.records import planted, several_planted
from tests.support.worker import Worker


def never_ends(*_):
    return CutOff("<think>\nLet me see. But wait,")


def rambles(*_):
    return "It is hard to say."


def test_replies_that_never_end_stop_three_workers_within_two_percent(researcher, server, model):
    researcher.upload(several_planted(1000))
    model.script, model.seconds = never_ends, 0.1
    job = researcher.order("judge", server=server, settings={"max_tokens": 2000}).json()["id"]

    for worker in [Worker() for _ in range(3)]:
        worker.finish()

    status = researcher.job(job)
    assert len(model.asked) <= 20
    assert (status["state"], status["tokens"]) == ("failed", 50 * len(model.asked))
    assert status["result"]["abstained"] == {"cut_off": len(model.asked)}
    page = researcher.page(f"jobs/{job}/").text
    assert "cut off at the limit of 2,000 tokens" in page
    assert "higher limit for the longest reply" in page
    assert "about 50,000 tokens in all" in page
    other_settings = re.search(r'(prelabels/\?like_source=\d+)">Start a run with', page)[1]
    assert 'value="2000"' in researcher.page(other_settings).text


@pytest.mark.parametrize("method", ["judge", "rollouts"])
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"script": never_ends}, "were cut off"),
        ({"script": rambles}, "were unreadable"),
        ({"refuse": lambda _: Refusal(400, "Not on Sundays.")}, "Not on Sundays."),
    ],
)
def test_a_run_stops_early_with_its_true_cause(researcher, prelabel, model, method, fault, cause):
    researcher.upload([planted(2, problem=f"Number {n}?") for n in range(40)])
    vars(model).update(fault)

    result = prelabel(method)

    assert (result.status, result.json["state"]) == (1, "failed")
    assert cause in result.json["detail"]
    assert result.json["traces"] + result.json["failed"] <= 16


def test_the_command_corrects_its_estimate(researcher, prelabel, model):
    researcher.upload(several_planted(30))
    model.tokens_in = lambda _: 3000

    result = prelabel("judge")

    assert result.json["expected_tokens"] == result.json["tokens"] == 30 * 9020
    assert "Corrected estimate, going by the first traces: about 270,000 tokens" in result.err


def test_one_problem_that_is_refused_does_not_stop_the_others(researcher, prelabel, model):
    hard = [planted(2, problem="Forbidden", steps=2 + n) for n in range(16)]
    researcher.upload(hard + several_planted(30))
    model.refuse = lambda asked: Refusal(400, "No.") if "Forbidden" in asked.text else None

    report = prelabel("judge").json

    assert (report["state"], report["suggested"], report["failed"]) == ("done", 30, 16)


def test_a_long_row_of_refusals_stops_a_run_that_began_well(researcher, prelabel, model):
    researcher.upload(several_planted(100))
    model.refuse = lambda _: Refusal(400, "Not now.") if len(model.asked) > 16 else None

    report = prelabel("judge", "--concurrency", 4).json

    assert (report["state"], "in a row failed" in report["detail"]) == ("failed", True)


def test_a_run_that_goes_bad_later_stops_too(researcher, prelabel, model):
    researcher.upload(several_planted(200))
    model.script = lambda *args: (sees_blunders if len(model.asked) <= 16 else never_ends)(*args)

    report = prelabel("judge", "--concurrency", 8).json

    assert (report["state"], report["suggested"] > 0) == ("failed", True)
    assert "were cut off" in report["detail"]
    assert len(model.asked) < 140


def test_a_resumed_run_proves_itself_again_and_then_does_every_trace(
    researcher, server, model, work
):
    researcher.upload(several_planted(60))
    model.script = never_ends
    job = researcher.order("judge", server=server).json()["id"]
    work()

    researcher.job(job, "resume")
    work()
    assert (researcher.job(job)["state"], len(model.asked)) == ("failed", 32)
    model.script = sees_blunders
    researcher.send_form(f"jobs/{job}/change/", action="resume")
    work()

    status = researcher.job(job)
    assert (status["state"], status["done"], status["result"]["abstained"]) == ("done", 60, {})
    assert researcher.sources()["judge:scripted"]["suggested"] == 60


def test_a_run_can_be_told_to_go_on_regardless(researcher, server, model, work):
    researcher.upload([*several_planted(39), planted(2, problem="Easy")])
    model.script = lambda asked, i: (sees_blunders if "Easy" in asked.text else rambles)(asked, i)
    job = researcher.order("judge", server=server).json()["id"]
    work()

    assert "Continue anyway" in researcher.page(f"jobs/{job}/").text
    researcher.send_form(f"jobs/{job}/change/", action="force")
    work()

    status = researcher.job(job)
    assert (status["state"], status["result"]["abstained"]) == ("done", {"unreadable": 39})


def test_a_forced_run_does_every_trace_and_still_fails_if_it_suggests_nothing(
    researcher, prelabel, model
):
    researcher.upload(several_planted(30))
    model.script = rambles

    result = prelabel("judge", "--force")

    assert (result.status, result.json["abstained"]) == (1, {"unreadable": 30})


def test_a_run_that_suggests_nothing_fails_until_a_retry_gets_new_replies(
    researcher, prelabel, model
):
    researcher.upload(several_planted(2))
    model.script = rambles

    first, second = prelabel("judge"), prelabel("judge")
    model.script = sees_blunders
    retried = prelabel("judge", "--retry")

    assert (first.status, first.json["state"]) == (1, "failed")
    assert "It suggested nothing" in first.err
    assert (second.status, "--retry" in second.err) == (1, True)
    assert (retried.status, retried.json["suggested"]) == (0, 2)
    assert prelabel("judge", "--retry").json["traces"] == 0
    assert len(model.asked) == 4


@pytest.mark.parametrize("way", ["button", "command", "job", "run"])
def test_traces_that_failed_or_abstained_are_done_again(
    researcher, steplabel, server, model, work, way
):
    researcher.upload([planted(2, problem=each) for each in ("Sound", "Vague", "Poison")])
    model.script = lambda asked, i: (rambles if "Vague" in asked.text else sees_blunders)(asked, i)
    model.refuse = lambda asked: Refusal(500, "Oops.") if "Poison" in asked.text else None
    job = researcher.order("judge", server=server).json()["id"]
    work()
    assert "done, with failures" in researcher.page("jobs/").text
    assert "Retry the 2 traces that failed or abstained" in researcher.page(f"jobs/{job}/").text
    model.script, model.refuse, model.asked = sees_blunders, lambda _: None, []

    {
        "button": lambda: researcher.send_form(f"jobs/{job}/change/", action="retry"),
        "command": lambda: steplabel("jobs", "--retry", job),
        "job": lambda: researcher.job(job, "resume", retry=True),
        "run": lambda: researcher.order("judge", server=server, retry=True),
    }[way]()
    work()

    assert (researcher.sources()["judge:scripted"]["suggested"], len(model.asked)) == (3, 2)
    if way != "run":
        assert researcher.job(job)["result"]["failed"] == 0
        assert researcher.job(job, "resume", retry=True).status_code == 409


def test_generating_stops_early_too(researcher, steplabel, server, model, work):
    researcher.upload([{"problem": f"Number {n}?", "answer": "42"} for n in range(40)])
    model.script = never_ends
    flags = ("--project", "maths", "--server", server, "--max-tokens", 300, "--json")

    result = steplabel("generate", *flags)

    assert (result.status, len(model.asked)) == (1, 16)
    assert "cut off at the limit of 300 tokens" in result.json["detail"]
    assert "It made no trace" in steplabel("generate", *flags, "--limit", 1).json["detail"]
    ModelServer.objects.update(model="brief")
    model.script = sees_blunders
    researcher.job(result.json["job"], "resume")
    work()
    status = researcher.job(result.json["job"])
    assert (status["state"], status["title"]) == ("done", "Solutions by brief")
