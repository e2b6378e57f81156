"""At a limit of 30%, a first audit of 10 may hold no error, and a second needs 15 traces."""

import pytest

from annotate import tasks
from annotate.acceptance import audit
from annotate.models import Acceptance, Annotation, Job, PoolEntry, Project, Trace
from annotate.queue import slots
from tests.support.records import numbered

SOUND, WRONG_AT_2 = [1, 1, 1], [1, -1]
TERMS = ("--source", "prm-x", "--max-error", "0.3", "--audit", "10")


def scored(records, scores=(0.99, 0.99, 0.99), **suggestion):
    given = {"source": "prm-x", "scores": list(scores)} | suggestion
    return [record | {"suggestions": [given]} for record in records]


@pytest.fixture
def accept(steplabel):
    def run(*flags, status=0):
        result = steplabel("accept", "--project", "maths", "--json", *flags)
        assert result.status == status, result.err
        return result.json

    return run


@pytest.fixture
def pool(researcher):
    researcher.upload(scored(numbered(40)))


@pytest.fixture
def accepted(pool, accept, annotator):
    accept(*TERMS)
    label(annotator, 10)
    return accept(*TERMS)


def label(person, count, ratings=SOUND, **more):
    return [person.label(ratings, **more) for _ in range(count)]


def sampled():
    return PoolEntry.objects.filter(is_sampled=True)


def in_queue():
    return Trace.objects.filter(annotations_needed__gt=0).count()


def test_a_clean_audit_takes_the_rest_out_of_the_queue(pool, accept, annotator, researcher):
    started = accept(*TERMS)
    assert (started["state"], started["accepted"], started["pool"]) == ("auditing", 0, 40)

    label(annotator, 10)
    tasks.run_periodic_tasks()
    tasks.drain("ranking")

    assert annotator.next() is None
    blind = Annotation.objects.filter(blind=True).values_list("trace", flat=True)
    assert set(blind) == set(sampled().values_list("trace", flat=True))
    done = accept(*TERMS)
    assert (done["id"], done["state"], done["accepted"]) == (started["id"], "done", 30)
    assert done["estimated_error"] == pytest.approx(1 / 11)
    assert "at most 30% of the whole pool of 40 traces" in done["promise"]
    assert done["promise"].replace("'", "&#x27;") in researcher.page(f"accept/{done['id']}/").text
    sources = [each["label"]["source"] for each in researcher.export("traces")]
    assert (sources.count("human"), sources.count("machine")) == (10, 30)


def test_only_traces_surer_than_the_error_are_accepted(researcher, annotator, accept):
    records = numbered(40)
    researcher.upload(scored(records[:20]) + scored(records[20:], (0.6, 0.6, 0.6)))
    accept(*TERMS)
    every_fourth = list(Trace.objects.order_by("pk"))[::4]
    PoolEntry.objects.update(is_sampled=False)
    PoolEntry.objects.filter(trace__in=every_fourth).update(is_sampled=True)

    for _ in range(10):
        given = annotator.ask().json()
        is_last = given["trace"]["problem"] == "Problem 37"
        annotator.submit(given["assignment"], WRONG_AT_2 if is_last else SOUND)

    done = accept(*TERMS)
    assert (done["accepted"], in_queue()) == (15, 15)
    assert done["findings"]["threshold"] == pytest.approx(0.216)


def test_what_is_frozen_of_each_kind_of_suggestion(researcher, accept):
    one, two, three, four, five, *rest = numbered(12)
    thinking = five | {"steps": [{"text": text, "kind": "thinking"} for text in five["steps"]]}
    researcher.upload(
        [
            *scored([one, thinking], (0.9, 0.2, 0.7)),
            *scored([two], (0.9, None, 0.1)),
            three | {"suggestions": [{"source": "prm-x", "ratings": [1, 0, -1]}]},
            four,
            *scored(rest),
        ]
    )

    accept(*TERMS)

    assert list(PoolEntry.objects.order_by("trace").values_list("ratings", "confidence")[:5]) == [
        ([1, -1, None], pytest.approx(0.72)),
        ([1, -1, 1], pytest.approx(0.72)),
        (None, None),
        ([1, 0, -1], 1),
        (None, None),
    ]


def test_the_pool_leaves_out_what_people_have_labelled_or_hold(pool, accept, annotator, colleague):
    annotator.label(SOUND)
    annotator.label([], finish="give_up")
    accept(*TERMS, "--background")
    annotator.next()
    colleague.next()  # the one that was given up
    colleague.submit(colleague.next(), SOUND)

    assert accept(*TERMS)["pool"] == 37


def test_freezing_goes_on_where_it_failed(pool, accept, annotator, monkeypatch):
    monkeypatch.setattr(audit, "_BATCH", 7)
    with monkeypatch.context() as patch:
        patch.setattr(audit, "_draw_sample", lambda _: 1 / 0)
        assert "Preparing stopped" in accept(*TERMS, status=1)["message"]
    annotator.next()

    resumed = accept(*TERMS)

    assert (resumed["state"], resumed["pool"], sampled().count()) == ("auditing", 39, 10)


def test_a_reward_model_that_is_replaced_meanwhile_is_not_audited(pool, accept, project):
    run = project.suggestion_runs.get()
    version = project.versions.create(number=1, last_annotation_id=0, steps_labelled=0, run=run)
    Project.objects.update(model_in_use=version)
    accept(*TERMS, "--background")

    Project.objects.update(model_in_use=None)

    assert "Another reward model" in accept(*TERMS, status=1)["message"]
    assert "no longer in use" in accept(*TERMS, status=1)["detail"]


def test_cancelling_its_job_cancels_the_audit(pool, researcher):
    order = researcher.post("acceptances/", source="prm-x", max_error=0.3, audit=10).json()

    researcher.job(order["job"], "cancel")

    assert researcher.get(f"acceptances/{order['id']}/").json()["state"] == "cancelled"


def test_too_small_an_audit_ends_at_once_and_spends_nothing(pool, accept, researcher):
    small = accept("--source", "prm-x", "--max-error", "30%", "--audit", "9")

    assert (small["state"], small["accepted"], small["promise"]) == ("done", 0, None)
    assert "That takes 10 or more" in small["message"]
    assert not PoolEntry.objects.exists()
    assert "too small" in researcher.page(f"accept/{small['id']}/").text
    assert accept(*TERMS)["attempt"] == 1


def test_a_poor_source_gets_nothing_through_and_the_next_audit_is_stricter(pool, accept, annotator):
    accept(*TERMS)
    label(annotator, 10, WRONG_AT_2)

    done, second = accept(*TERMS), accept(*TERMS, "--again")

    assert (done["state"], done["accepted"], in_queue()) == ("done", 0, 30)
    assert "too poor" in done["message"]
    assert (second["attempt"], second["risk"]) == (2, pytest.approx(0.005))
    assert "That takes 15 or more" in second["message"]


@pytest.mark.parametrize("fate", ["skip", "give_up", "bad_problem", "finish", "archive", "hinted"])
def test_a_trace_with_no_blind_label_counts_as_wrong(pool, accept, annotator, fate):
    accept(*TERMS)
    label(annotator, 9)
    assert accept(*TERMS)["state"] == "auditing"

    if fate == "skip":
        annotator.act(annotator.next(), "skip")
    elif fate == "finish":
        accept("--finish")
    elif fate == "archive":
        last = sampled().get(trace__annotations_needed=1).trace_id
        Trace.objects.filter(pk=last).update(is_archived=True)
        slots.recount([last])
    elif fate == "hinted":
        Annotation.objects.filter(assignment=annotator.label(SOUND)).update(suggested_by=["prm-x"])
    else:
        annotator.label([], finish=fate)

    done = accept(*TERMS)
    assert (done["state"], done["accepted"], done["findings"]["unlabelled"]) == ("done", 0, 1)


def test_a_skipped_trace_waits_for_a_colleague(pool, accept, annotator, colleague):
    accept(*TERMS)
    colleague.label(SOUND)
    annotator.act(annotator.next(), "skip")
    label(annotator, 8)
    assert accept(*TERMS)["progress"] == {"labelled": 9, "awaited": 1, "tied": 0, "lost": 0}

    colleague.label(SOUND)

    assert accept(*TERMS)["accepted"] == 30


def test_a_tie_waits_for_review(pool, accept, annotator, colleague, researcher):
    researcher.configure(overlap=2)
    number = accept(*TERMS)["id"]
    label(annotator, 10)
    assert accept(*TERMS)["progress"]["awaited"] == 10
    label(colleague, 9)
    colleague.label(WRONG_AT_2)

    assert accept(*TERMS)["progress"] == {"labelled": 9, "awaited": 0, "tied": 1, "lost": 0}
    assert "A reviewer must rule on 1 trace" in researcher.page(f"accept/{number}/").text
    researcher.rule(researcher.post("review/next/").json()["trace_id"], SOUND)
    assert accept(*TERMS)["accepted"] == 30


def test_a_persons_label_wins(pool, accept, annotator, colleague, researcher):
    accept(*TERMS)
    label(annotator, 10)
    annotator.label(WRONG_AT_2)
    held = colleague.next()

    assert accept(*TERMS)["accepted"] == 29
    colleague.submit(held, WRONG_AT_2)

    labels = [each["label"] for each in researcher.export("traces")]
    assert [each["source"] for each in labels if -1 in each["ratings"]] == ["assisted"] * 2


@pytest.mark.parametrize(("labelled", "attempt"), [(0, 1), (1, 2)])
def test_a_cancelled_audit_spends_its_risk_once_begun(pool, accept, annotator, labelled, attempt):
    accept(*TERMS)
    label(annotator, labelled)

    assert accept("--cancel")["state"] == "cancelled"

    annotator.project.refresh_from_db()
    assert annotator.project.audit is None
    assert accept(*TERMS)["attempt"] == attempt


def test_the_rest_of_a_pool_is_left_to_people(researcher, annotator, accept):
    records = numbered(70)
    researcher.upload(scored(records[:38]) + records[38:50])
    accept(*TERMS)
    label(annotator, 10)
    assert accept(*TERMS)["accepted"]

    assert "undo it first" in accept(*TERMS, "--again", status=1)["detail"]
    researcher.upload(scored(records[50:]))
    fresh = accept(*TERMS, "--again")
    assert (fresh["pool"], fresh["attempt"]) == (20, 1)


def test_undoing_returns_the_traces_but_not_the_risk(accepted, accept, annotator, researcher):
    assert annotator.next() is None

    undone = accept("--undo")

    assert (undone["state"], undone["accepted"], in_queue()) == ("undone", 0, 30)
    assert sum(each["label"] is not None for each in researcher.export("traces")) == 10
    assert annotator.next()
    assert accept(*TERMS, "--estimate")["attempt"] == 2
    assert "no accepted labels" in accept("--undo", accepted["id"], status=1)["detail"]
    actions = researcher.project.events.filter(topic="labels").values_list("action", flat=True)
    assert {"audit_started", "accepted", "acceptance_undone"} <= set(actions)


def test_a_changed_audit_label_puts_the_acceptance_in_doubt(accepted, annotator, researcher):
    address = f"accept/{accepted['id']}/"
    assert not accepted["doubt"]

    annotator.act(Annotation.objects.first().assignment_id, "revise", ratings=WRONG_AT_2)

    page = researcher.page(address).text
    assert "no longer accept" in page
    assert "95% confidence" not in page
    assert researcher.send_form(f"{address}change/", action="undo").status_code == 302
    assert in_queue() == 30


def test_an_imported_acceptance_is_shown_and_can_be_undone(accepted, researcher, admin):
    elsewhere = admin.in_new_project("copy")
    elsewhere.upload(researcher.export_text("traces"))

    (copy,) = elsewhere.get("acceptances/").json()["acceptances"]

    assert (copy["is_imported"], copy["accepted"], copy["pool"]) == (True, 30, 40)
    assert "another project" in elsewhere.page(f"accept/{copy['id']}/").text
    assert elsewhere.post(f"acceptances/{copy['id']}/change/", action="undo").status_code == 200
    assert elsewhere.project.traces.filter(annotations_needed=1).count() == 30


def test_the_estimate_comes_from_blind_labels(researcher, annotator, accept):
    researcher.upload(scored(numbered(130)))
    annotator.label(SOUND)
    assert (
        "too few blind labels to estimate the saving: 0" in accept(*TERMS, "--estimate")["message"]
    )
    researcher.configure(blind_share=1)
    blind = label(annotator, 20, active_ms=36_000)

    estimate = researcher.get("acceptances/estimate/", source="prm-x", max_error=0.3, audit=10)

    assert estimate.json()["saving"] == {"traces": 99, "low": 99, "high": 99, "hours": 1.0}
    assert "about 99 traces" in researcher.page("accept/?percent=30&audit=10").text
    assert not Acceptance.objects.exists()
    Annotation.objects.filter(assignment=blind[0]).update(purpose="gold")
    Annotation.objects.filter(assignment=blind[1]).update(is_set_aside=True)
    assert accept(*TERMS, "--estimate")["blind_labels"] == 18


def test_the_page_starts_one_audit_however_often_it_is_sent(pool, researcher):
    form = {"source": "prm-x", "percent": 30, "audit": 10}

    addresses = {researcher.send_form("accept/", **form).url for _ in range(2)}

    (address,) = addresses
    assert "will then draw the sample" in researcher.browser.get(address).text
    assert "one audit at a time" in researcher.send_form("accept/", **form | {"audit": 11}).text
    assert (
        researcher.post("acceptances/", source="prm-x", max_error=0.3, audit=10).status_code == 200
    )
    assert researcher.post("acceptances/", source="prm-x", audit=99).status_code == 409


def test_sources_that_cannot_be_audited_are_refused(researcher, accept):
    assert "no source to audit" in researcher.page("accept/").text
    researcher.upload(scored(numbered(20), kind="similarity"))
    assert "similarities" in accept(*TERMS, status=1)["detail"]
    assert "no source “other”" in accept("--source", "other", status=1)["detail"]

    job = researcher.order("arithmetic").json()
    source = Job.objects.get(pk=job["id"]).result["source"]

    assert "still running" in accept("--source", source, status=1)["detail"]


@pytest.mark.parametrize(
    "terms", [{"max_error": 5}, {"max_error": 0}, {"audit": 0}, {"audit": 2**40}, {"size": 3}]
)
def test_bad_terms_are_refused(researcher, trace, terms):
    reply = researcher.post("acceptances/", source="prm-x", **terms)

    assert reply.status_code == 400
    assert next(iter(terms)) in reply.json()["detail"]
