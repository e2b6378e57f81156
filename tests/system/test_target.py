"""Projects that are labelled to a target error, from the import to the export."""

import io
import zipfile

import pytest

from annotate.acceptance import sample
from annotate.models import Acceptance, Annotation, PoolEntry, Trace
from tests.support.team import team_with_target
from training.target import loss_of


@pytest.fixture
def team(researcher, annotator, monkeypatch):
    return team_with_target(researcher, annotator, monkeypatch)


@pytest.fixture
def auditing(team):
    team.add(150)
    team.work_until("auditing")
    return team


@pytest.fixture
def finished(auditing):
    auditing.work_until("done")
    return auditing


@pytest.mark.parametrize("mode", ["every_step", "first_error"])
def test_one_number_takes_a_project_to_its_end(team, mode, annotator, researcher):
    researcher.configure(mode=mode)
    team.add(250)

    start = team.label(30)
    team.tick()
    team.work_until("done")

    assert not any(given["hints"].get("suggestions") for given in start)
    assert team.stages[0] == "learning"
    assert "auditing" in team.stages
    assert annotator.next() is None
    assert "The work is finished" in annotator.page("label/").text
    accepted = team.accepted()
    assert researcher.summary()["auto_label"]["accepted"] == len(accepted) > 60
    assert {row["accepted"]["source"] for row in accepted} == {"combined"}
    wrong = sum(loss_of(r["label"]["ratings"], team.truth_of(r["problem"]), mode) for r in accepted)
    assert wrong <= 0.15 * (sum(map(len, team.truth)) if mode == "every_step" else 250)


def test_people_go_on_while_no_worker_runs(auditing):
    left = auditing.researcher.summary()["left"]

    assert len(auditing.label(left)) == left
    auditing.tick()

    assert auditing.researcher.summary()["auto_label"] == {"stage": "done", "accepted": 0}


def test_a_trace_that_was_in_hand_during_the_audit_is_never_accepted(auditing, colleague):
    given = colleague.ask().json()
    auditing.label(1)
    auditing.tick()
    colleague.act(given["assignment"], "skip")

    auditing.work_until("done")

    assert given["trace"]["id"] not in {row["trace_id"] for row in auditing.accepted()}


def test_when_the_sources_prove_wrong_people_label_the_rest(auditing):
    for row in Trace.objects.filter(annotations_needed__gt=0).values_list("problem__text"):
        ratings = auditing.truth_of(row[0])
        ratings[:] = [1 if rating == -1 else -1 for rating in ratings]

    auditing.work_until("done")

    assert auditing.acceptances()[-1]["message"].startswith("Nothing was accepted.")
    wrong = sum(
        loss_of(row["label"]["ratings"], auditing.truth_of(row["problem"]), "every_step")
        for row in auditing.accepted()
    )
    assert wrong <= 0.15 * sum(map(len, auditing.truth))


def test_a_later_import_gets_an_audit_that_shares_the_risk(finished):
    before = len(finished.accepted())

    finished.add(150, seed=1)
    assert finished.stage != "done"
    finished.work_until("done")

    assert len(finished.accepted()) > before + 40
    assert [each["risk"] for each in finished.acceptances()] == pytest.approx([0.005, 0.04])


def test_a_lower_target_resumes_the_same_audit(finished, researcher):
    before = len(finished.accepted())

    researcher.configure(target_error=0.08)
    assert finished.accepted() == []
    finished.tick()
    assert finished.stage == "auditing"
    finished.work_until("done")

    [acceptance] = finished.acceptances()
    assert (acceptance["max_error"], acceptance["attempt"]) == (0.08, 1)
    assert 0 < len(finished.accepted()) < before


def test_revised_labels_of_the_audit_take_the_accepted_ones_out_of_use(finished, annotator):
    sampled = PoolEntry.objects.filter(is_sampled=True).values("trace")
    for each in list(Annotation.objects.filter(trace__in=sampled)):
        flipped = [1 if rating == -1 else -1 for rating in each.ratings]
        reply = annotator.act(each.assignment_id, "revise", ratings=flipped)
        assert reply.status_code == 201, reply.content

    assert finished.accepted() == []
    assert annotator.next() is not None


def test_undoing_returns_the_traces_and_turns_the_target_off(finished, steplabel, researcher):
    accepted = len(finished.accepted())

    assert steplabel("accept", "--project", "maths", "--undo").status == 0
    finished.tick()

    summary = researcher.summary()
    assert (summary["auto_label"], summary["left"]) == ({"stage": "off", "accepted": 0}, accepted)


def test_exports_carry_the_promise_and_what_it_misses(finished, researcher, admin):
    reply = researcher.api.get("/api/v1/projects/maths/exports/huggingface/")
    card = zipfile.ZipFile(io.BytesIO(b"".join(reply.streaming_content))).read("README.md").decode()
    elsewhere = admin.in_new_project("copy")
    elsewhere.upload(researcher.export("traces"))

    assert "at most 15% of the steps of the finished project differ" in card
    assert "of the project's incorrect steps" in card
    assert "Of the neutral steps in accepted traces" in card
    [acceptance] = finished.acceptances()
    assert "It misses" in researcher.page(f"accept/{acceptance['id']}/").text
    [imported] = elsewhere.get("acceptances/").json()["acceptances"]
    assert "15% of the steps of the project that they came from" in imported["promise"]


def test_one_promise_covers_the_project(finished, researcher, steplabel):
    by_hand = steplabel("accept", "--project", "maths", "--source", "a")
    other_mode = steplabel("project", "maths", "--set", "mode=first_error")

    assert "audits and accepts by itself" in by_hand.err
    assert "accepted labels in the other mode. Undo it before" in other_mode.err
    assert Acceptance.objects.count() == 1
    assert researcher.summary()["settings"]["mode"] == "every_step"


def test_a_target_that_was_mistyped_can_be_set_back(finished, researcher):
    before = len(finished.accepted())

    researcher.configure(target_error=0.001)
    finished.tick()
    assert finished.accepted() == []
    researcher.configure(target_error=0.15)
    finished.tick()

    assert (finished.stage, len(finished.accepted())) == ("done", before)


def test_a_queued_draw_that_is_archived_keeps_no_others_in_the_sample(auditing, researcher):
    last = PoolEntry.objects.filter(is_sampled=True).latest("turn")
    Trace.objects.filter(pk=last.trace_id).update(is_archived=True, annotations_needed=0)

    auditing.label(2)
    auditing.tick()

    assert Acceptance.objects.get().last_turn == 2


def test_one_person_who_works_ahead_of_an_overlap_can_finish_the_audit(team, researcher):
    researcher.configure(overlap=2, overlap_share=0.3)
    team.add(250)

    while team.label(15):
        team.tick()

    assert len(team.accepted()) > 100


def test_steps_that_people_left_unrated_allow_no_error(team, researcher, project):
    cut_short = {"problem": "P", "steps": ["a", "b", "c"], "ratings": [-1], "label_source": "human"}
    researcher.configure(mode="first_error")
    researcher.upload([cut_short, {"problem": "Q", "steps": ["a", "b"]}])

    assert sample.project_size(project, "every_step") == 3
