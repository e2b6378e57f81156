"""The job that makes a version's best-of-N report, from its project's unseen problems."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
from django.conf import settings
from django.db.models import QuerySet, Sum

from annotate import storage
from annotate.accounts.access import require_admin
from annotate.db import write_transaction
from annotate.errors import InvalidError
from annotate.jobs import lifecycle
from annotate.jobs.runner import JobRunner
from annotate.models import Batch, Job, ModelVersion, Problem, Project, SourceRecord, Trace, User
from annotate.reward_models import (
    hard_negatives,
    model_files,
    rerank,
    stored_features,
    training_data,
)
from annotate.reward_models.progress import JobProgress, TrainResult
from annotate.reward_models.rerank import Candidate, Reranking, Rewards
from annotate.traces.load import PAGE, load_traces, pages_of, row_pages
from annotate.words import pluralize
from inference.grading.grader import Grader
from inference.reward.loader import ModelSource, load, release_memory
from training import run
from training.config import TrainingSettings
from training.data import DataSplits
from training.errors import TrainingError
from training.splits import problem_digest
from training.task import Progress

KIND = "rerank"
MAX_TRACES, MAX_SAMPLES = 8000, 64
_TOO_FEW = (
    "It needs several traces of a problem, graded against a reference answer. "
    "Import them, or make them with a model."
)


def has_candidates(project: Project) -> bool:
    return _with_several(project).exists()


def is_costly(version: ModelVersion) -> bool:
    """Its outcome model takes as long to train as it did."""
    return version.preset in ("lora", "full")


def report_of(version: ModelVersion) -> Reranking | None:
    return msgspec.convert(version.best_of_n, Reranking | None)


def jobs_of(version: ModelVersion) -> QuerySet[Job]:
    own = version.project.jobs.filter(kind=KIND, arguments__version_id=version.pk)
    return own.order_by("-pk")


def start(version: ModelVersion, user: User | None, *, in_foreground: bool = False) -> Job:
    if not has_candidates(version.project):
        raise InvalidError(f"This project has nothing to choose among. {_TOO_FEW}")
    job = Job(project=version.project, user=user, kind=KIND, queue=Job.Queue.TRAINING)
    job.title, job.is_foreground = f"Best-of-N with model {version.name}", in_foreground
    job.arguments = {"version_id": version.pk}
    with write_transaction():
        version.project.lock()
        waiting = jobs_of(version).filter(state=Job.State.ACTIVE, is_foreground=False).first()
        return waiting if waiting and not in_foreground else lifecycle.add(job)


def ask_for(version: ModelVersion, user: User) -> Job:
    if is_costly(version):
        require_admin(user)
    return start(version, user)


def follow(version: ModelVersion) -> None:
    """Report on a new version unasked, unless that would take a second long training run."""
    if not is_costly(version):
        with suppress(InvalidError):
            start(version, None)


def work(runner: JobRunner, whole: Batch) -> None:
    versions, on_progress = ModelVersion.objects.select_related("project"), JobProgress(runner)
    version = versions.get(pk=runner.job.arguments["version_id"])
    on_progress(Progress("Reading the traces"))
    with Grader() as grader:
        report = _measured(version, grader, on_progress)
    with runner.committing() as job:
        versions.filter(pk=version.pk).update(best_of_n=msgspec.to_builtins(report))
        curves = report.curves
        message = (
            f"Compared on {pluralize(curves.problems, 'problem')}." if curves else report.notes[0]
        )
        job.result = msgspec.to_builtins(TrainResult(message, version.number))
        Job.objects.filter(pk=job.pk).update(unit="")
        runner.finish(whole)


def _measured(version: ModelVersion, grader: Grader, on_progress: JobProgress) -> Reranking:
    with storage.models().open(model_files.snapshot_of(version)) as file:
        data = training_data.load_snapshot(version.project, file, grader)
    model = model_files.load_model(version)
    how, problems = model.aggregation, _unseen(version.project, _seen_problem_test(version, data))
    if not problems:
        seen = f"{version.name} has learnt from every problem that could count."
        return Reranking(how, None, [f"{seen} {_TOO_FEW}"])
    process, outcome = rerank.rewards_by(model, problems, on_progress), None
    del model
    release_memory()
    notes = process.notes
    try:
        outcome = _by_outcome_model(version, data, problems, on_progress)
    except TrainingError as error:
        notes.append(f"There is no outcome model to compare with. {error}")
    return Reranking(how, rerank.compare_methods(problems, process, outcome, grader), notes)


def _seen_problem_test(version: ModelVersion, data: DataSplits) -> Callable[[str], bool]:
    """Validation problems count as known, for they have calibrated it."""
    known = [] if version.origin else [*data.train, *data.validation]
    digests = {problem_digest(each.trace.problem) for each in known}
    trained_on = model_files.trained_on(version)
    return lambda problem: problem_digest(problem) in digests or trained_on.knows(problem)


def _graded(project: Project) -> QuerySet[Trace]:
    return project.traces.filter(is_archived=False, rateable_steps__gt=0).exclude(outcome="")


def _with_several(project: Project) -> QuerySet[Problem]:
    counts = _graded(project).values("problem").annotate(samples=Sum("source_records__count"))
    return project.problems.filter(pk__in=counts.filter(samples__gt=1).values("problem"))


def _unseen(project: Project, knows: Callable[[str], bool]) -> list[list[Candidate]]:
    """Digests are in no order, so where there are too many the first ones are a fair sample."""
    rows = _with_several(project).order_by("digest").values_list("pk", "text")
    unseen = (pk for pk, text in rows.iterator() if not knows(text))
    ids = iter(list(islice(unseen, MAX_TRACES // 2)))
    problems: list[list[Candidate]] = []
    remaining = MAX_TRACES
    while remaining > 0 and (some := list(islice(ids, PAGE // 8))):
        problems += (loaded := _candidates(project, some))
        remaining -= sum(map(len, loaded))
    return problems


def _candidates(project: Project, problem_ids: Collection[int]) -> list[list[Candidate]]:
    copies: dict[int, Counter[int]] = defaultdict(Counter)
    seen = SourceRecord.objects.filter(trace__in=_graded(project).filter(problem__in=problem_ids))
    for page in row_pages(seen, ("problem", "trace", "meta", "count"), ("meta",)):
        for row in (each for each in page if hard_negatives.PICKED_BY not in each["meta"]):
            copies[row["problem"]][row["trace"]] += row["count"]
    return [_drawn(each) for each in copies.values() if each.total() > 1]


def _drawn(copies: Counter[int]) -> list[Candidate]:
    ids = sorted(copies)
    kept = rerank.drawn_copies([copies[pk] for pk in ids], MAX_SAMPLES, str(ids[0]))
    times = {ids[at]: count for at, count in kept.items()}
    return [
        Candidate.of(record, record.outcome == "right", times[pk])
        for page in pages_of(list(times))
        for pk, record in load_traces(page).items()
    ]


def _by_outcome_model(
    version: ModelVersion,
    data: DataSplits,
    problems: list[list[Candidate]],
    on_progress: JobProgress,
) -> Rewards:
    """Train a model like the version on the same traces, but on outcomes in place of ratings."""
    if version.origin:
        raise TrainingError("This one was not trained here.")
    if not version.settings["alpha"]:
        raise TrainingError("This is one itself.")
    outcome_settings = replace(
        msgspec.convert(version.settings, TrainingSettings), alpha=0.0, beta=1.0
    )
    data = replace(data, train=[each for each in data.train if each.outcome is not None])
    (scratch := Path(settings.HOME, "cache")).mkdir(exist_ok=True)
    with TemporaryDirectory(prefix="outcome-model-", dir=scratch) as folder:
        cache, with_store = model_files.states_cache(), partial(stored_features.reader_for, version)
        run.train(data, outcome_settings, Path(folder), on_progress, cache, with_store)
        model = load(ModelSource(folder, cache=cache))
        return rerank.rewards_by(model, problems, on_progress)
