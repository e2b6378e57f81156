"""Pages and the head are a few traces long here, so a small project is treated as a large one."""

from functools import partial

import pytest
from django.db import connection

from annotate import tasks
from annotate.acceptance import sample, verdicts
from annotate.combined import refit, refresh
from annotate.models import (
    Acceptance,
    Annotation,
    CombinedFit,
    Job,
    PoolEntry,
    Trace,
    TracePriority,
)
from annotate.projects import settings
from annotate.queue import ranking, rebuild
from tests.support.records import judged, numbered, rated, sums
from tests.support.team import team_with_target

SOUND, WRONG = [1, 1, 1], [-1]
TERMS = {"source": "prm-x", "max_error": 0.3, "audit": 10}


@pytest.fixture(autouse=True)
def large(monkeypatch, researcher):
    """A run or a request has no time, so each does one page."""
    for module in (refresh, rebuild, verdicts):
        monkeypatch.setattr(module, "_PAGE", 10)
    monkeypatch.setattr(ranking, "HEAD_SIZE", 5)
    monkeypatch.setattr(refresh, "_TRACES_PER_LABEL", 1)
    monkeypatch.setattr(refit, "_RUN_SECONDS", 0)
    monkeypatch.setattr(refit, "_REST", 0)
    monkeypatch.setattr(rebuild, "REQUEST_SECONDS", 0)
    monkeypatch.setattr(rebuild, "_TURN_SECONDS", 0)
    monkeypatch.setattr("annotate.jobs.runner.Throttle.delay", lambda *_: 0)
    researcher.configure(blind_share=0, auto_retrain=False)


def one_run():
    tasks.run_periodic_tasks()
    return tasks.drain("ranking")


def all_runs():
    for _ in range(100):
        if not one_run():
            return
    pytest.fail("The runs never end.")


def queue():
    waiting = Trace.objects.filter(annotations_needed__gt=0).order_by("rank")
    return [int(text.split()[1]) for text in waiting.values_list("problem__text", flat=True)]


def estimates():
    return dict(TracePriority.objects.values_list("trace", "errors"))


def test_a_new_order_leads_the_queue_at_once_and_a_worker_ranks_the_rest(researcher, annotator):
    researcher.configure(order="sequential")
    records, _ = judged(60)
    wrong = {"source": "judge", "scores": [0.01, 0.5, 0.5]}
    sound = {"source": "judge", "scores": [0.9, 0.9, 0.9]}
    researcher.upload(
        [r | {"suggestions": [wrong if n >= 55 else sound]} for n, r in enumerate(records)]
    )
    all_runs()

    researcher.configure(order="errors")
    assert sorted(queue()[:5]) == [56, 57, 58, 59, 60]
    all_runs()

    researcher.configure(order="sequential")
    assert queue()[:5] == [1, 2, 3, 4, 5]
    assert queue() != sorted(queue())
    assert annotator.ask().json()["trace"]["problem"] == "Problem 1"
    all_runs()
    assert queue() == list(range(1, 61))


def test_a_second_change_starts_again_and_loses_nothing_of_the_first(researcher):
    researcher.upload([rated(SOUND, record=each) for each in numbered(45)])

    researcher.configure(overlap=2)
    assert 0 < len(queue()) < 45
    researcher.configure(order="sequential")
    all_runs()

    assert sorted(queue()) == list(range(1, 46))


def test_the_settings_page_commits_before_it_goes_on_with_the_queue(
    transactional_db, researcher, project, monkeypatch
):
    researcher.upload(numbered(45))
    calls = set()

    def note(name, function, *given):
        calls.add((name, "inside" if connection.in_atomic_block else "after"))
        return function(*given)

    for module, name in ((rebuild, "run_pending"), (ranking, "restart_searches")):
        monkeypatch.setattr(module, name, partial(note, name, getattr(module, name)))
    project.refresh_from_db()
    form = settings.SettingsForm(None, settings.settings_of(project), for_page=True)
    shown = {each.name: each.value() for each in form if each.value() is not None}

    assert researcher.send_form("settings/", **shown | {"overlap": 2}).status_code == 302
    assert calls == {("run_pending", "after"), ("restart_searches", "after")}


def test_no_one_is_told_that_the_work_is_over_while_traces_rejoin_the_queue(researcher, annotator):
    twice = [rated(SOUND, SOUND, record=each) for each in numbered(30)]
    researcher.upload([*twice, rated(SOUND, record=numbered(31)[-1])])

    researcher.configure(overlap=2)

    assert annotator.ask()["Steplabel-Queue"] == "held"
    assert "The queue is being updated" in annotator.page("label/").text
    assert "still updating the queue" in researcher.page().text
    all_runs()
    assert annotator.ask().json()["trace"]["problem"] == "Problem 31"
    assert "still updating the queue" not in researcher.page().text


def test_a_command_needs_no_worker_to_finish_a_change(researcher, steplabel):
    researcher.upload([rated(SOUND, record=each) for each in numbered(45)])

    assert steplabel("project", "maths", "--set", "overlap=2", "--json").json["left"] == 45


def two_rivals(numbers, labelled=False):
    """`right` finds the errors, which are in every fourth trace. `bold` is surer, and wrong."""
    for n in numbers:
        scores = {"right": 0.3 if n % 4 == 0 else 0.9, "bold": 0.001 if n % 4 == 1 else 0.9}
        given = [{"source": name, "scores": [first, 0.9, 0.9]} for name, first in scores.items()]
        record = numbered(n)[-1] | {"split": "train", "suggestions": given}
        yield rated(SOUND if n % 4 else WRONG, record=record) if labelled else record


def test_new_labels_change_the_head_long_before_the_pass_ends(researcher, project):
    researcher.configure(order="errors")
    researcher.upload(list(two_rivals(range(1, 201))))
    all_runs()
    assert {n % 4 for n in queue()[:5]} == {1}

    researcher.upload(list(two_rivals(range(201, 261), labelled=True)))
    for _ in range(9):  # of 26 pages, six of which are labelled
        one_run()

    assert {n % 4 for n in queue()[:5]} == {0}
    assert TracePriority.objects.filter(risk=None).count() >= 100
    all_runs()
    assert {n % 4 for n in queue()[:50]} == {0}
    assert not refit.is_stale(project)


def test_one_label_refits_the_head_alone_and_many_bring_a_pass(researcher, annotator):
    records, truth = judged(100, labelled=50)
    researcher.upload(records)
    all_runs()

    def label(count):
        before = estimates()
        for _ in range(count):
            given = annotator.ask().json()
            ratings = truth[int(given["trace"]["problem"].split()[1]) - 1]
            annotator.submit(given["assignment"], ratings)
        all_runs()
        after = estimates()
        waiting = Trace.objects.filter(annotations_needed__gt=0).order_by("rank")
        return [after[pk] != before[pk] for pk in waiting.values_list("pk", flat=True)]

    is_new = label(1)
    assert all(is_new[:5])
    assert sum(is_new) <= 10
    assert all(label(5))


def test_short_runs_end_with_the_estimates_of_one_long_run(researcher, steplabel, monkeypatch):
    monkeypatch.setattr(refresh, "_NEW_SUGGESTIONS", 7)
    records, _ = judged(90, labelled=40)
    researcher.upload(records[:70])
    one_run()
    researcher.upload(records[70:])
    all_runs()
    in_parts = researcher.export("traces")

    steplabel("prelabel", "--project", "maths", "--method", "combined")

    assert researcher.export("traces") == in_parts
    assert all(each["suggestions"][-1]["source"] == "combined" for each in in_parts)


def test_a_burst_waits_out_the_rests_of_a_pass(researcher, project, work, monkeypatch):
    records, _ = judged(70, labelled=50)
    researcher.upload(records[10:])
    work()
    monkeypatch.setattr(refit, "_rest_after", lambda seconds: 0.2)
    monkeypatch.setattr("annotate.worker.supervisor.TICK_SECONDS", 0.05)

    researcher.upload(records[:10])
    while not CombinedFit.objects.get().pending:
        one_run()
    work()

    assert not refit.is_stale(project)


def test_a_refit_that_was_asked_for_is_done_only_when_all_is_estimated(researcher):
    researcher.upload(judged(45)[0])

    job = researcher.order("combined").json()["id"]
    tasks.drain("ranking")

    assert researcher.job(job)["result"]["suggested"] == len(estimates()) == 45


def test_a_second_refit_takes_the_place_of_the_first(researcher):
    researcher.upload(judged(45)[0])

    first, second = (researcher.order("combined").json()["id"] for _ in range(2))
    tasks.drain("ranking")

    assert [researcher.job(each)["state"] for each in (first, second)] == ["cancelled", "done"]


def test_traces_of_the_head_keep_their_order_when_they_are_moved_to_the_front(researcher, project):
    researcher.upload(numbered(30))
    researcher.configure(order="sequential")

    ranking.move_to_front(
        project, list(Trace.objects.order_by("pk").values_list("pk", flat=True)[2:5])
    )

    assert queue()[:5] == [3, 4, 5, 1, 2]
    assert Trace.objects.filter(rank__lt=0).values("rank").distinct().count() == 3


@pytest.fixture
def audited(researcher, annotator):
    sure = [{"source": "prm-x", "scores": [0.99] * 3}]
    researcher.upload([each | {"suggestions": sure} for each in numbered(60)])
    number = researcher.post("acceptances/", **TERMS).json()["id"]
    tasks.drain(Job.Queue.GENERAL)
    for _ in range(10):
        annotator.label(SOUND)
    return number


def machine_labels(researcher):
    labels = [each["label"] or {} for each in researcher.export("traces")]
    return sum(each.get("source") == "machine" for each in labels)


def test_an_acceptance_is_whole_in_exports_while_its_traces_leave_the_queue(researcher, audited):
    one_run()
    assert machine_labels(researcher) == 50
    assert queue()
    all_runs()
    assert not queue()

    researcher.post(f"acceptances/{audited}/change/", action="undo")
    assert machine_labels(researcher) == 0
    assert len(queue()) < 50
    assert "still updating the queue" in researcher.post("acceptances/", **TERMS).json()["detail"]
    assert "still updating the queue" in researcher.page(f"accept/{audited}/").text
    all_runs()
    assert len(queue()) == 50
    assert not any(each.get("accepted") for each in researcher.export("traces"))


def test_the_model_scores_every_trace_that_an_undo_returns(researcher, audited, steplabel):
    all_runs()
    researcher.upload(sums(12), "split=train")
    researcher.upload(sums(4, start=12), "split=test")
    assert steplabel("train", "--project", "maths", "--preset", "quick").status == 0

    researcher.post(f"acceptances/{audited}/change/", action="undo")
    while tasks.run_periodic_tasks() or tasks.drain(Job.Queue.GENERAL) | tasks.drain("ranking"):
        pass

    waiting = Trace.objects.filter(annotations_needed__gt=0)
    assert waiting.filter(suggestions__run__method="prm").count() == waiting.count() == 50


def test_an_acceptance_that_is_cut_off_has_accepted_nothing(researcher, audited, steplabel):
    verdicts.mark_accepted(Acceptance.objects.get())
    researcher.configure(overlap_share=0.5)

    assert machine_labels(researcher) == 0
    assert steplabel("accept", "--project", "maths", "--cancel", "--json").json["accepted"] == 0
    assert (machine_labels(researcher), len(queue())) == (0, 50)


def test_a_large_target_is_checked_by_a_job_when_its_sample_is_revised(
    researcher, annotator, monkeypatch
):
    monkeypatch.setattr(sample, "LARGE_POOL", 0)
    for module in (refresh, rebuild, verdicts):
        monkeypatch.setattr(module, "_PAGE", 100)
    team = team_with_target(researcher, annotator, monkeypatch)
    team.add(250)
    all_runs()
    while not Acceptance.objects.filter(accepted__gt=0).exists():
        assert team.label(15)
        tasks.drain(Job.Queue.GENERAL)
        all_runs()
    accepted = machine_labels(researcher)
    assert (team.stage, accepted) == ("done", Acceptance.objects.get().accepted)

    researcher.configure(target_error=0)
    all_runs()
    drawn = PoolEntry.objects.filter(is_sampled=True).values("trace")
    for each in Annotation.objects.filter(trace__in=drawn):
        opposite = [1 if rating == -1 else -1 for rating in each.ratings]
        assert annotator.act(each.assignment_id, "revise", ratings=opposite).status_code < 300
    assert not queue()
    all_runs()

    assert (len(queue()), machine_labels(researcher)) == (accepted, 0)
