"""Scoring a pool again: from features that were stored, and the head of the queue first."""

import zipfile

import pytest

from annotate import tasks
from annotate.jobs.runner import JobRunner
from annotate.models import Job, Suggestion, Trace, TraceFeatures
from annotate.reward_models import rescore, stored_features
from inference.reward import features
from tests.support.records import from_lines, sums

WITH_TOOL = {
    "problem": "How far is it?",
    "steps": ["Look it up.", {"text": "8711 km", "kind": "observation"}, "8711 + 1 = 8713"],
}
WITH_IMAGE = {"problem": "What is shown?", "images": ["https://example.org/a.png"], "steps": ["A."]}
POOL = [*sums(5, start=100, labelled=False), WITH_TOOL, WITH_IMAGE]


@pytest.fixture
def train(steplabel, researcher):
    researcher.upload(sums(12), "split=train")
    researcher.upload(sums(4, start=12), "split=test")

    def run(seed):
        result = steplabel("train", "--project", "maths", "--preset", "quick", "--seed", seed)
        assert result.status == 0, result.err

    return run


@pytest.fixture
def parsed(monkeypatch):
    """The problems of the project's traces whose features are worked out from now on."""
    problems, check = [], features.false_calculations

    def noting(problem, steps):
        if problem.startswith(("Add to", "How far", "What is shown")):
            problems.append(problem)
        return check(problem, steps)

    monkeypatch.setattr(features, "false_calculations", noting)
    return problems


def test_a_new_version_reads_no_text_and_gives_the_scores_that_the_text_would(
    train, researcher, parsed, suggestions, steplabel, write
):
    researcher.upload(POOL)
    train(seed=1)
    assert len(parsed) == len(set(parsed)) == 16 + len(POOL)

    train(seed=2)

    assert len(parsed) == 16 + len(POOL)
    stored = suggestions()[16:]
    from_text = from_lines(steplabel("score", write(POOL), "--project", "maths").out)
    for [suggestion], expected in zip(stored, from_text, strict=True):
        assert suggestion["source"] == "prm:v2"
        assert suggestion["scores"] == pytest.approx(expected["scores"], abs=1e-4)
    assert stored[-2][0]["scores"][1] is None
    assert ["images" in each["evidence"]["summary"] for [each] in stored] == [False] * 6 + [True]


def test_a_trace_that_training_read_in_part_is_scored_whole(train, steplabel, suggestions):
    train(seed=1)

    assert steplabel("prelabel", "--project", "maths", "--method", "prm").status == 0

    assert [None in each["scores"] for [each] in suggestions()] == [False] * 16


def test_features_by_other_code_are_worked_out_again(train, researcher, parsed, monkeypatch):
    researcher.upload(POOL)
    train(seed=1)
    parsed.clear()
    monkeypatch.setattr(stored_features, "code_version", lambda: 7)

    train(seed=2)

    assert len(parsed) == 16 + len(POOL)
    assert list(TraceFeatures.objects.values_list("version", flat=True)) == [7] * len(parsed)


def test_an_undo_takes_them_away_and_a_backup_does_without(
    train, researcher, steplabel, suggestions, tmp_path
):
    researcher.upload(POOL[:3])
    undone = researcher.upload(POOL[2:])["import"]
    train(seed=1)
    train(seed=2)

    assert steplabel("import", "--project", "maths", "--undo", undone).status == 0
    assert TraceFeatures.objects.count() == Trace.objects.count() == 19
    steplabel("models", "--project", "maths", "--promote", 1)
    before = suggestions()
    steplabel("backup", tmp_path / "site.zip")
    assert steplabel("restore", tmp_path / "site.zip", "--overwrite").status == 0
    for number in (2, 1):
        steplabel("models", "--project", "maths", "--promote", number)

    assert suggestions() == before
    with zipfile.ZipFile(tmp_path / "site.zip") as backup:
        assert not any("features" in name for name in backup.namelist())


def test_the_head_of_the_queue_is_scored_before_the_rest_is_listed(
    train, researcher, admin, monkeypatch
):
    train(seed=1)
    researcher.upload(POOL)
    queue = Trace.objects.filter(annotations_needed__gt=0)
    last_first = list(queue.order_by("-pk").values_list("pk", flat=True))
    for rank, pk in enumerate(last_first):
        queue.filter(pk=pk).update(rank=rank)
    monkeypatch.setattr(rescore, "_HEAD", 3)
    monkeypatch.setattr(rescore, "_STEPS_AT_ONCE", 4)
    tasks.run_periodic_tasks()
    job, finish, progress = Job.objects.get(kind=rescore.KIND), JobRunner.finish, []

    def noting(runner, *arguments):
        scored = Suggestion.objects.filter(run__method="prm").values_list("trace", flat=True)
        progress.append(set(scored))
        finish(runner, *arguments)

    monkeypatch.setattr(JobRunner, "finish", noting)
    assert job.total == 3
    tasks.work_on(job)

    assert progress[0] < set(last_first[:3])
    assert set(last_first[:3]) in progress
    assert progress[-1] == set(last_first)
    ended = admin.job(job.pk)
    assert (ended["state"], ended["done"], ended["total"]) == ("done", 7, 7)
