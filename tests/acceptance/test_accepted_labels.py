"""What becomes of accepted machine labels: in exports, in training, and against people's."""

import io
import zipfile

import pytest

from annotate.models import PoolEntry
from annotate.reward_models import training_data
from tests.support.records import numbered, suggested
from training.config import TrainingSettings

SOUND = [1, 1, 1]
TERMS = ("--project", "maths", "--source", "my-prm", "--max-error", 0.3, "--audit", 10, "--json")


@pytest.fixture
def accepted(admin, annotator, steplabel, transactional_db):
    """People have audited 10 traces, and the other 20 have the machine's label."""
    scores = [{"source": "my-prm", "scores": [0.99, 0.98, 0.97]}]
    admin.upload([each | {"suggestions": scores, "split": "train"} for each in numbered(30)])
    assert steplabel("accept", *TERMS).json["state"] == "auditing"
    for _ in range(10):
        assert not annotator.ask().json()["hints"]
        annotator.label(SOUND)
    assert steplabel("accept", *TERMS).json["accepted"] == 20


def count_of(person):
    return sum(each["accepted"] for each in person.get("acceptances/").json()["acceptances"])


def card_of(person):
    folder = b"".join(person.get("exports/huggingface/").streaming_content)
    return zipfile.ZipFile(io.BytesIO(folder)).read("README.md").decode()


def test_every_exported_label_names_its_source(admin, accepted):
    for name in ("prm800k", "stepwise", "processbench", "math_shepherd", "rlhflow"):
        sources = [row["label_source"] for row in admin.export(name)]
        assert sorted(sources) == ["human"] * 10 + ["machine"] * 20, name
    assert len(admin.export("stepwise", "blind_only=true")) == 10
    assert len(admin.find(source="machine")) == 20


def test_an_export_can_hold_peoples_labels_alone(admin, accepted):
    for name in ("prm800k", "stepwise", "processbench"):
        rows = admin.export(name, "people_only=true&label_source=true")
        assert [row["label_source"] for row in rows] == ["human"] * 10, name
    assert sum(bool(row.get("label")) for row in admin.export("traces", "people_only=true")) == 10


def test_the_card_states_the_promise_while_the_audit_supports_it(admin, accepted):
    promise = "With 95% confidence, at most 30% of the whole pool of 30 traces"
    assert promise in card_of(admin)
    assert "Among the accepted traces alone" in card_of(admin)

    admin.rule(admin.find(source="human")[0]["trace_id"], [-1])

    assert promise not in card_of(admin)
    assert "no longer supports" in admin.page().text


def test_an_acceptance_in_doubt_returns_its_traces_until_its_sample_is_mended(admin, accepted):
    earlier, sampled = admin.export_text("traces"), admin.find(source="human")[0]["trace_id"]

    admin.rule(sampled, [-1])
    admin.upload(earlier)

    assert (admin.summary()["left"], len(admin.export("stepwise")), count_of(admin)) == (20, 10, 0)
    assert len(training_data.take_snapshot(admin.project, TrainingSettings()).examples) == 10
    losses = admin.get("exports/csv/report/").json()["losses"]
    assert losses["accepted labels left out, as their audit no longer supports them"] == 20
    copy = admin.in_new_project("copy")
    copy.upload(admin.export_text("traces"))
    assert (copy.summary()["left"], len(copy.export("stepwise"))) == (20, 10)

    admin.rule(sampled, SOUND)

    assert (admin.summary()["left"], len(admin.export("stepwise")), count_of(admin)) == (0, 30, 20)


def test_every_count_of_accepted_labels_follows_rulings_gold_and_the_archive(admin, accepted):
    ruled, made_gold, archived = (each["trace_id"] for each in admin.find(source="machine")[:3])

    admin.rule(ruled, [-1]), admin.mark_gold(made_gold, None)
    admin.post("traces/actions/", action="archive", where={"trace": [archived]})

    exported = [row["label_source"] for row in admin.export("stepwise")].count("machine")
    assert exported == count_of(admin) == admin.page().context["accepted"].labels == 17


def test_a_ruling_that_starts_from_an_accepted_label_is_assisted(admin, accepted):
    ruled, made_gold = (each["trace_id"] for each in admin.find(source="machine")[:2])
    pages = [admin.page(f"review/{ruled}/"), admin.page(f"gold/{made_gold}/")]

    admin.rule(ruled, SOUND), admin.mark_gold(made_gold, None)

    assert all("suggested by my-prm" in page.text for page in pages)
    assert {each["trace_id"] for each in admin.find(source="assisted")} == {ruled, made_gold}


def test_no_one_can_pick_out_and_mend_an_audits_misses(
    admin, annotator, steplabel, transactional_db
):
    scores = [{"source": "my-prm", "scores": [0.99, 0.98, 0.97]}]
    admin.upload([each | {"suggestions": scores} for each in numbered(30)])
    steplabel("accept", *TERMS)
    trace_id = annotator.ask().json()["trace"]["id"]
    annotator.label([-1])

    assert admin.find(disagrees=True) == []
    assert admin.get(f"traces/{trace_id}/").json()["suggestions"] == []
    assert admin.cases() == {}
    assert admin.rule(trace_id, SOUND).status_code == 409


def test_exports_leave_out_the_samples_suggestions_until_the_audit_ends(
    admin, steplabel, transactional_db
):
    admin.upload([suggested(SOUND, record=each) for each in numbered(30)])
    steplabel("accept", *TERMS, "--source", "machine-1")

    assert sum(bool(each["suggestions"]) for each in admin.export("traces")) == 20
    assert len(admin.export("stepwise", "machine_labels=machine-1")) == 20
    assert list(admin.get("exports/traces/report/").json()["losses"].values()) == [10]
    steplabel("accept", "--project", "maths", "--cancel")
    assert all(each["suggestions"] for each in admin.export("traces"))


def test_the_hard_traces_that_an_acceptance_leaves_do_not_measure_its_source(
    admin, annotator, steplabel, transactional_db
):
    admin.upload([suggested(SOUND, record=each) for each in numbered(30)])
    steplabel("accept", *TERMS, "--source", "machine-1")
    PoolEntry.objects.filter(pk=PoolEntry.objects.filter(is_sampled=False)[0].pk).update(
        confidence=None
    )
    for _ in range(10):
        annotator.label(SOUND)
    assert count_of(admin) == 19
    admin.configure(blind_share=1)

    annotator.label([-1])

    against_blind = admin.sources()["machine-1"]["against_blind"]
    assert [against_blind[n]["of"] for n in ("sound_traces_passed", "first_errors_found")] == [
        10,
        0,
    ]


def test_reading_the_sample_spends_the_risk(admin, steplabel, transactional_db):
    scores = [{"source": "my-prm", "scores": [0.99, 0.98, 0.97]}]
    admin.upload([each | {"suggestions": scores} for each in numbered(30)])
    steplabel("accept", *TERMS), admin.next()

    assert "risk is spent" in steplabel("accept", "--project", "maths", "--cancel").out


def test_a_persons_label_wins_and_an_export_keeps_the_rest_a_machines(admin, accepted):
    admin.rule(admin.find(source="machine")[0]["trace_id"], [-1])
    exported, copy = admin.export_text("traces"), admin.in_new_project("copy")

    copy.upload(exported)

    assert len(admin.find(source="machine")) == 19
    assert copy.export_text("traces") == exported
    assert copy.summary()["left"] == 0


def test_training_takes_them_as_a_machines(admin, accepted):
    examples = training_data.take_snapshot(
        admin.project, TrainingSettings("quick")
    ).examples.values()

    assert sorted(each.is_machine for each in examples) == [False] * 10 + [True] * 20
