"""The figures of a project: on the overview, in the API, from the command and from the job."""

import re
from datetime import timedelta

import pytest
from django.utils import timezone

from annotate import tasks
from annotate.combined import refresh
from annotate.labels import skills
from annotate.models import Acceptance, Gold, Job, Statistics
from annotate.quality import statistics
from annotate.queue import slots
from tests.support.records import numbered, rated, suggested

SOUND, SECOND, FIRST = [1, 1, 1], [1, -1], [-1]


def words_on(reply):
    assert reply.status_code == 200
    return " ".join(re.sub("<[^>]+>", " ", reply.text).split())


def by(name, ratings, **more):
    return {"annotator": name, "ratings": ratings} | more


def annotated(*groups, **fields):
    """Return a trace for each list of annotations."""
    traces = zip(numbered(len(groups)), groups, strict=True)
    return [trace | {"annotations": list(group)} | fields for trace, group in traces]


def run_what_is_due():
    Statistics.objects.update(seconds_taken=0)
    statistics.start_what_is_due()
    return tasks.drain("general")


@pytest.fixture
def large(monkeypatch):
    """Any project with an annotation is too large for its page to work out the figures."""
    monkeypatch.setattr(statistics, "SMALL_PROJECT", 0)


def test_the_command_reports_agreement_and_fills_the_review_queue(researcher, steplabel):
    same, other = [by("a", SECOND), by("b", SECOND)], [by("a", SECOND), by("b", SOUND)]
    researcher.upload(annotated(same, same, same, other))

    report = steplabel("quality", "--project", "maths", "--json").json

    # 9 ratings are correct and 7 incorrect, and one pair differs.
    assert report["alpha"] == pytest.approx(1 - 15 * 2 / (2 * 9 * 7))
    assert (report["first_error_agreement"], report["to_review"]) == (0.75, 1)
    assert report == researcher.get("quality/").json()
    assert "same first error   75.0%" in steplabel("quality", "--project", "maths").out
    assert "α 0.76" in words_on(researcher.page("quality/"))


def test_a_project_with_no_shared_traces_has_null_figures(researcher, steplabel):
    report = steplabel("quality", "--project", "maths", "--json").json

    assert (report["alpha"], report["first_error_agreement"], report["people"]) == (None, None, [])
    assert "needs an overlap of 2" in words_on(researcher.page("quality/"))
    assert steplabel("quality", "--project", "nowhere").status == 1


def test_imported_real_annotations_keep_their_agreement(real_data, steplabel):
    steplabel("import", real_data / "multi_annotator/duckai_step_labels.jsonl", "--project", "p")

    report = steplabel("quality", "--project", "p", "--json").json

    assert report["alpha"] == pytest.approx(0.67, abs=0.01)
    # The file repeats traces, which an import joins, so its 70 shared traces become fewer.
    assert report["traces_compared"] < 70
    assert report["first_error_interval"][0] < 0.658 < report["first_error_interval"][1]


def test_only_each_persons_latest_ordinary_opinion_is_a_vote(researcher):
    votes = [by("a", FIRST), by("a", SECOND), by("b", SECOND), by("partial", [1])]
    others = [by(purpose, FIRST, purpose=purpose) for purpose in ("ruling", "gold", "practice")]
    researcher.upload(annotated([*votes, *others, by("quitter", FIRST, finish="give_up")]))

    report = researcher.get("quality/").json()

    assert (report["alpha"], report["first_error_agreement"]) == (1, 1)
    assert report["findings"]["first_errors"] == {"1": 1}


def test_the_overview_says_where_and_what_the_errors_are(researcher, project):
    slip = by("a", SECOND, notes=[{"step": 2, "error_kind": "<b>Units"}])
    researcher.upload(annotated([slip], [slip], [by("a", SOUND)], [by("a", FIRST)]))
    project.traces.exclude(pk=project.traces.last().pk).update(outcome="right")

    page = researcher.page()

    assert "Step 1: 1. Step 2: 2." in page.text
    assert "&lt;b&gt;Units 2" in words_on(page)
    assert "67% of 3 labelled traces with a right answer had an error" in words_on(page)


def test_time_left_and_time_saved_come_from_the_measured_time(researcher, annotator, project):
    researcher.upload(numbered(132))
    annotator.label(SOUND, active_ms=45_000)
    annotator.label(SOUND, active_ms=75_000)
    audit = {"project": project, "max_error": 0.05, "audit_size": 100}
    done = Acceptance.objects.create(**audit, state="done", accepted=120)
    for trace in project.traces.order_by("-pk")[:120]:
        done.pool.create(trace=trace, is_accepted=True, ratings=SOUND, confidence=1)
    slots.recount_among(project.traces.values("pk"))
    Acceptance.objects.create(**audit, state="undone", accepted=999)

    words = words_on(researcher.page())

    assert "Time left 10 min of work, for 10 annotations That is about 5 days" in words
    assert "Seconds a step 20.0" in words
    assert "Accepted from the machine 120 at most 5.0%" in words
    assert "Human time saved 2.0 h" in words


def test_suggestions_that_sway_people_and_slow_them_down_are_shown_as_such(researcher):
    seen = [[by("a", SECOND, suggested_by=["judge"], active_ms=40_000)]] * 30
    blind = [[by("a", said, blind=True, active_ms=20_000)] for said in [SECOND, SOUND] * 20]
    judge = [{"source": "judge", "ratings": SECOND}]
    researcher.upload(annotated(*seen, *blind, suggestions=judge))

    words = words_on(researcher.page())

    assert "Judge 100% of 30 50% of 40 +50" in words
    assert "Human time saved −10 min Suggestions slow people down" in words


def test_people_are_compared_with_the_estimate_that_they_were_shown(researcher, annotator, project):
    records = numbered(40)
    researcher.upload([suggested([-1], record=each) for each in records[:20]])
    for _ in range(20):
        annotator.label(SECOND)
    blind = [each | {"annotations": [by("a", SECOND, blind=True)]} for each in records[20:]]
    # A better source then moves the estimate of every trace to the second step.
    researcher.upload([suggested([-1], SECOND, record=r) for r in [*records[:20], *blind]])
    refresh.run(project)

    assert "Combined estimate 0% of 20 100% of 20" in words_on(researcher.page())


def test_an_annotator_gets_only_their_own_figures(researcher, annotator, colleague):
    researcher.configure(overlap=2)
    researcher.upload(numbered(1))
    annotator.label(SECOND)
    colleague.label(SECOND)

    report = annotator.get("quality/").json()

    assert [(p["name"], p["first_error_agreement"]) for p in report["people"]] == [("annotator", 1)]
    assert (report["alpha"], report["findings"]) == (None, None)
    assert "Machine labels" not in annotator.page("?sources").text
    assert annotator.page("quality/").status_code == 403


def test_an_annotators_figures_do_not_tell_gold_from_other_work(researcher, annotator, project):
    researcher.configure(overlap=2, practice_traces=0, gold_share=0)
    researcher.upload([rated(SECOND, record=each) for each in numbered(12)])
    Gold.objects.create(project=project, trace=project.traces.last(), first_errors=[2])
    for _ in range(10):
        annotator.label(SECOND)
    run_what_is_due()
    annotator.label(SOUND)
    seen = []

    for purpose in ("", "gold"):
        project.annotations.filter(pk=project.annotations.last().pk).update(purpose=purpose)
        project.note_label_change()
        before = annotator.get("quality/").json()["people"]
        run_what_is_due()
        seen += [before, annotator.get("quality/").json()["people"]]

    assert seen == [seen[0]] * 4
    assert (seen[0][0]["annotations"], seen[0][0]["first_error_agreement"]) == (11, 1)


def test_a_large_project_shows_stored_figures_with_their_age(researcher, annotator, large):
    researcher.upload(numbered(3))
    annotator.label(SECOND)
    assert "The figures are being worked out" in words_on(researcher.page())

    run_what_is_due()
    Statistics.objects.update(computed_at=timezone.now() - timedelta(hours=3))
    annotator.label(SOUND)
    old = words_on(researcher.page())
    run_what_is_due()

    assert "Figures from 3 hours ago . Newer work" in old
    assert "1 with an error, 0 sound" in old
    assert "1 with an error, 1 sound" in words_on(researcher.page())
    assert (Job.objects.filter(kind=statistics.KIND).count(), researcher.jobs()) == (1, [])


def test_the_job_runs_only_after_a_change(researcher, project, django_assert_num_queries):
    assert not run_what_is_due()
    changes = [
        lambda: researcher.upload(annotated([by("a", SOUND)])),
        lambda: researcher.upload(annotated([], suggestions=[{"source": "m", "ratings": FIRST}])),
        lambda: Job.objects.create(project=project, state="done", ended_at=timezone.now()),
        project.note_label_change,
    ]

    for change in changes:
        change()
        assert run_what_is_due()
        with django_assert_num_queries(1):
            statistics.start_what_is_due()


def test_a_slow_run_earns_a_rest(researcher, project):
    researcher.upload(annotated([by("a", SOUND)]))
    run_what_is_due()
    Statistics.objects.update(seconds_taken=60)
    project.note_label_change()

    for minutes, is_started in [(9, False), (11, True)]:
        Job.objects.update(ended_at=timezone.now() - timedelta(minutes=minutes))
        statistics.start_what_is_due()
        assert tasks.drain("general") == is_started


def test_a_failure_shows_until_the_figures_are_worked_out(researcher, monkeypatch, steplabel):
    researcher.upload(annotated([by("a", SOUND)]))
    with monkeypatch.context() as broken:
        broken.setattr("annotate.jobs.lifecycle.MAX_FAILURES", 1)
        broken.setattr(statistics, "compute", lambda *_: 1 / 0)
        run_what_is_due()

    assert "An unexpected ZeroDivisionError" in words_on(researcher.page())
    assert not run_what_is_due()
    steplabel("quality", "--project", "maths")
    assert "ZeroDivisionError" not in words_on(researcher.page())


def test_rulings_show_which_of_two_people_to_believe(researcher, project):
    ruled = [
        [by("careful", truth), by("careless", wrong), by("judge", truth, purpose="ruling")]
        for truth, wrong in [(SECOND, SOUND), (SOUND, SECOND)] * 8
    ]
    researcher.upload(annotated(*ruled))
    assert skills.up_to_date(project) is None

    researcher.configure(resolution="dawid_skene")
    project.refresh_from_db()
    fit = skills.up_to_date(project)
    project.refresh_from_db()

    assert fit.chance_incorrect({"careful": True, "careless": False}) > 0.8
    assert fit.chance_incorrect({"careful": False, "careless": True}) < 0.2
    assert fit.chance_incorrect({"new": True}) > fit.chance_incorrect({"new": False})
    assert skills.stored(project) == fit


def test_a_gold_key_settles_only_the_steps_that_all_its_answers_share(researcher, project):
    researcher.upload(annotated(*[[by("a", SECOND, purpose="gold")]] * 2))
    for trace, key in zip(project.traces.order_by("pk"), ([2], [2, 3]), strict=True):
        Gold.objects.create(project=project, trace=trace, first_errors=key)

    skill = skills.fitted(project).people["a"]

    # Two sound steps and one incorrect, on top of 2 right votes and half a wrong one of each kind.
    assert (skill.votes, skill.catches, skill.false_alarms) == pytest.approx(
        (3, 3 / 3.5, 0.5 / 4.5)
    )
