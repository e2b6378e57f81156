"""Sending traces to named people biases no measurement, and starves no random draw or audit."""

import random

import pytest

from annotate.acceptance import verdicts
from annotate.combined import inputs
from annotate.models import Acceptance, Annotation, PoolEntry, Project, SiteSettings, Trace
from annotate.quality import blind_labels
from annotate.reward_models.training_data import take_snapshot
from tests.support.batches import of_subjects, send, why_idle, work
from tests.support.team import team_with_target
from training.config import TrainingSettings

TERMS = ("--source", "judge", "--max-error", "0.3", "--audit", "10")


@pytest.fixture
def expert(hire):
    return hire("expert")


@pytest.fixture
def fill(researcher):
    """Import traces of these subjects, chemistry first, with a judge that finds them all sound."""
    random.seed(0)
    SiteSettings.objects.update_or_create(pk=1, defaults={"draw_key": "00" * 32})
    judged = {"suggestions": [{"source": "judge", "scores": [0.99] * 3}], "split": "train"}
    return lambda **counts: researcher.upload([each | judged for each in of_subjects(**counts)])


@pytest.fixture
def audit(steplabel):
    return lambda: steplabel("accept", "--project", "maths", "--json", *TERMS).json


def numbers_of(traces):
    return {int(text.split()[1]) for text in traces.values_list("problem__text", flat=True)}


def measured():
    return numbers_of(blind_labels.measured_traces(Project.objects.get()))


def test_a_batch_has_only_its_own_share_of_what_is_measured(fill, researcher, expert):
    researcher.configure(blind_share=0.5)
    fill(chemistry=80, algebra=720)
    send(researcher, expert)

    labelled = work(expert, 120)

    blind = numbers_of(Trace.objects.filter(annotations__blind=True))
    learnt = numbers_of(Trace.objects.filter(pk__in=inputs.labelled_traces(Project.objects.get())))
    shares = [
        sum(n <= 80 for n in each) / len(each) for each in (labelled, blind, measured(), learnt)
    ]
    # A tenth of the project is chemistry. Half of all draws are blind, and so measured.
    assert min(shares[:2]) > 0.3
    assert 0 < shares[2] < 0.2
    assert shares[3] < 0.28
    assert 45 < len(measured()) < 75


def test_a_reward_model_learns_from_a_batch_but_is_measured_on_a_fair_sample(
    fill, researcher, expert
):
    def chemistry_in(split):
        examples = take_snapshot(Project.objects.get(), TrainingSettings()).examples.values()
        numbers = [int(e.trace.problem.split()[1]) for e in examples if e.split == split]
        return sum(n <= 80 for n in numbers), len(numbers)

    researcher.configure(blind_share=0.01)
    records = of_subjects(chemistry=80, algebra=320)
    researcher.upload([r | {"split": ("train", "test")[n % 2]} for n, r in enumerate(records)])
    send(researcher, expert)

    work(expert, 80)

    # A fifth of the project is chemistry.
    assert chemistry_in("train")[0] > 15
    sent, tested = chemistry_in("test")
    assert tested > 30
    assert 0 < sent / tested < 0.3

    work(expert)
    assert chemistry_in("test") == (40, 200)


@pytest.mark.parametrize("overlap", [1, 2])
def test_in_the_end_the_whole_blind_set_counts(fill, researcher, expert, annotator, overlap):
    researcher.configure(blind_share=0.5, overlap=overlap)
    fill(chemistry=12, algebra=12)
    send(researcher, expert)

    work(expert)
    work(annotator)

    blind_set = Trace.objects.filter(draw__lt="8")
    assert why_idle(expert) == "finished"
    assert measured() == numbers_of(blind_set)
    assert not Annotation.objects.filter(trace__in=blind_set, blind=False).exists()
    assert not Annotation.objects.exclude(trace__in=blind_set).filter(suggested_by=None).exists()


def test_a_few_blind_draws_wait_for_the_named_people(fill, researcher, expert, annotator):
    researcher.configure(blind_share=0.5)
    fill(chemistry=20, algebra=20)
    send(researcher, expert)

    assert sorted(work(annotator)) == list(range(21, 41))

    before = measured()
    [first] = work(expert, 1)
    assert measured() == before | {first}


def test_absent_people_cannot_keep_their_subject_out_of_the_sample(
    fill, researcher, expert, annotator
):
    researcher.configure(blind_share=1)
    fill(chemistry=400, algebra=400)
    send(researcher, expert)

    work(annotator, 120)

    # Of about 60 draws of chemistry, 20 wait for the expert.
    assert 28 < sum(number <= 400 for number in measured()) < 55
    assert 45 < sum(number > 400 for number in measured()) < 75


def test_someone_with_no_work_does_not_draw_from_a_batch(fill, researcher, expert, annotator):
    researcher.configure(blind_share=1)
    fill(chemistry=60)
    send(researcher, expert)

    assert {why_idle(annotator) for _ in range(40)} == {"sent_to_others"}


def test_an_audit_samples_sent_traces_and_accepts_none_of_them(
    fill, researcher, expert, annotator, audit
):
    fill(chemistry=30, algebra=30)
    send(researcher, expert)
    assert audit()["pool"] == 60
    sample = numbers_of(Trace.objects.filter(pool_entries__is_sampled=True))

    assert {*work(expert, 5), *work(annotator, 5)} == sample

    assert audit()["accepted"] == len(set(range(31, 61)) - sample)
    assert why_idle(annotator) == "sent_to_others"
    assert set(work(expert)) == set(range(1, 31)) - sample


def test_traces_that_are_sent_as_an_audit_ends_are_not_accepted(
    fill, researcher, expert, annotator, audit, monkeypatch
):
    fill(chemistry=20, algebra=20)
    audit()
    sample, mark = set(work(annotator, 10)), verdicts.mark_accepted

    def mark_and_then_send(*given):
        mark(*given)
        send(researcher, expert)

    monkeypatch.setattr(verdicts, "mark_accepted", mark_and_then_send)

    assert audit()["accepted"] == len(set(range(21, 41)) - sample)
    assert set(work(expert)) == set(range(1, 21)) - sample


def test_accepted_traces_are_left_out_until_their_acceptance_is_undone(
    fill, researcher, expert, annotator, audit
):
    fill(chemistry=40)
    audit()
    work(annotator, 10)
    assert audit()["accepted"] == 30

    assert send(researcher, expert, dry_run=True)["left_out"] == {"accepted": 30, "labelled": 10}
    verdicts.undo(Acceptance.objects.get())
    assert send(researcher, expert)["sent"] == 30


def test_an_acceptance_does_not_bring_a_batchs_labels_into_the_sample(
    fill, researcher, expert, annotator, audit
):
    researcher.configure(blind_share=0.5)
    fill(chemistry=12, algebra=200)
    send(researcher, expert)
    work(expert, 20)
    audit()
    work(annotator, 10)
    assert audit()["accepted"] > 150
    before = measured()
    assert numbers_of(Trace.objects.filter(annotations__blind=True)) > before

    work(annotator)
    work(expert)

    assert measured() == before


def test_a_target_starts_at_random_and_leaves_sent_traces_to_their_people(
    researcher, annotator, expert, monkeypatch
):
    team = team_with_target(researcher, annotator, monkeypatch)
    team.add(170)
    chosen = set(Trace.objects.order_by("pk").values_list("digest", flat=True)[:20])
    report = send(researcher, expert, where={"trace": sorted(chosen)})
    assert "random start comes first" in report["notes"][0]

    start = team.label(30, expert)
    assert not any(each["hints"] for each in start)
    assert sum(each["trace"]["id"] in chosen for each in start) < 10
    team.tick()
    while team.label(15):
        team.tick()

    assert team.accepted()
    assert not PoolEntry.objects.filter(trace__digest__in=chosen).exists()
    assert (team.stage, why_idle(annotator)) == ("labelling", "sent_to_others")
    assert {each["trace"]["id"] for each in start + team.label(20, expert)} >= chosen
    assert team.stage == "done"


def test_sending_during_a_targets_audit_warns_and_is_named_as_the_cause(
    researcher, annotator, expert, hire, monkeypatch
):
    team = team_with_target(researcher, annotator, monkeypatch)
    team.add(170)
    team.work_until("auditing")
    people = (researcher, hire("checker", "reviewer"))
    assert len({each.page().context["time_left"].annotations for each in people}) == 1

    notes = send(researcher, expert, subject="", dry_run=True)["notes"]
    assert any("can never accept a trace that is sent now" in note for note in notes)
    send(researcher, expert, subject="")
    team.label(2)
    team.tick()

    page = researcher.page(f"accept/{Acceptance.objects.get().pk}/").text
    assert "went to named people" in page
    assert "found more errors" not in page
