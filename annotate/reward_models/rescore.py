"""The scoring job: the model in use scores traces in batches, while people go on labelling."""

from collections.abc import Collection, Iterator, Sequence

import msgspec
from django.db.models import F, OuterRef, QuerySet, Subquery

from annotate import sql
from annotate.db import write_transaction
from annotate.jobs import lifecycle
from annotate.jobs.runner import JobRunner
from annotate.models import (
    Assignment,
    Batch,
    Job,
    ModelVersion,
    Project,
    Suggestion,
    Trace,
    User,
)
from annotate.prelabels import runs
from annotate.prelabels.job import ScoringTally
from annotate.prelabels.runs import CostEstimate, RunScope
from annotate.queue import ranking
from annotate.reward_models import model_files, registry, stored_features
from annotate.reward_models.training_data import as_stored_trace
from annotate.traces.load import load_traces, pages_of
from inference.evidence import Evidence
from inference.reward.encoding import token_batches
from inference.reward.features import compute_features
from inference.reward.loader import RewardModel
from inference.reward.protocol import RewardTrace, Scores, checked

KIND = "score"

_QUICK_TURN_SECONDS = 1.0
_POOL = RunScope(unlabelled_only=True)
_BATCH_QUICK, _BATCH_WITH_LANGUAGE_MODEL = 1000, 32
# A batch of long traces is scored and committed in parts.
_STEPS_AT_ONCE = 12_000
# So many traces are scored before the rest of the pool is even listed.
_HEAD = 2000
# No trace has this id. A batch that starts with it lists the pool, but for the ids that follow.
_LIST_THE_REST = 0


def estimate(project: Project, scope: RunScope) -> CostEstimate:
    version = registry.chosen(project)
    return CostEstimate(version.source, len(_unscored_in(version, scope)), 0, 0, 0)


def start(
    project: Project, scope: RunScope, user: User | None = None, *, in_foreground: bool = False
) -> Job:
    version = registry.chosen(project)
    ids, size = _unscored_in(version, scope), _batch_size(model_files.is_quick(version))
    with write_transaction():
        job = _new_job(version, len(ids), user, in_foreground)
        lifecycle.add(job, lifecycle.in_batches(ids, size))
        runs.record_start(job, version.source, scope)
    return job


def follow(project: Project, *, in_foreground: bool = False) -> Job | None:
    """Score the pool after a promotion or an import. Of several schedulers one does, once.

    This looks only at the head of the queue, so that it is quick however large the pool is.
    """
    project.refresh_from_db()
    version = project.model_in_use
    head, has_more = _head(project) if version else ([], False)
    ids = list(_unscored_among(version, head)) if version else []
    # Another request meanwhile voids what was read.
    unchanged = Project.objects.filter(pk=project.pk, scoring_requests=project.scoring_requests)
    with write_transaction():
        is_ours = unchanged.update(scoring_requests=0) and project.scoring_requests
        if not (version and (ids or has_more) and (is_ours or in_foreground)):
            return None
        batches = list(lifecycle.in_batches(ids, _batch_size(version.preset == "quick")))
        if has_more:
            batches.append([_LIST_THE_REST, *ids])
        return lifecycle.add(_new_job(version, len(ids), None, in_foreground), batches)


def work(runner: JobRunner, first: Batch) -> None:
    versions = ModelVersion.objects.select_related("project")
    version = versions.get(pk=runner.job.arguments["version_id"])
    model: RewardModel | None = None
    if version.preset == "quick":  # it loads at once, so it can give way often
        runner.turn_seconds = _QUICK_TURN_SECONDS
    batch: Batch | None = first
    while batch and version.project.model_in_use_id == version.pk:
        model = model or model_files.load_model(version)
        if batch.items[0] == _LIST_THE_REST:
            _list_the_rest(runner, batch, version, model)
        elif not _score_batch(runner, batch, version, model):
            break
        batch = runner.claim()
    if batch:
        lifecycle.end(runner.job, Job.State.CANCELLED, f"{version.name} is no longer in use.")


def _list_the_rest(
    runner: JobRunner, batch: Batch, version: ModelVersion, model: RewardModel
) -> None:
    ids = _unscored_in(version, _POOL, set(batch.items))
    size = _batch_size(model.score_features is not None)
    with runner.committing() as job:
        lifecycle.add_batches(job, lifecycle.in_batches(ids, size))
        Job.objects.filter(pk=job.pk).update(total=F("total") + len(ids))
        runner.finish(batch)


def _score_batch(
    runner: JobRunner, batch: Batch, version: ModelVersion, model: RewardModel
) -> bool:
    """Return whether the version is still in use."""
    # Another job may have done some of them.
    undone = _unscored_among(version, batch.items)
    ids, steps = batch.items, [undone.get(pk, 0) for pk in batch.items]
    for places in token_batches(steps, range(len(ids)), _STEPS_AT_ONCE):
        part = {ids[at] for at in places}
        scored = ScoredTraces(version, model, part & undone.keys())
        with runner.committing() as job:
            version.project.lock()
            if version.project.model_in_use_id != version.pk:
                return False
            scored.store()
            tally = msgspec.convert(job.result, ScoringTally)
            tally.traces = tally.suggested = job.done = job.done + len(part)
            tally.too_long += scored.too_long
            job.result = msgspec.to_builtins(tally)
            runner.finish(batch, part)
    return True


def _head(project: Project) -> tuple[list[int], bool]:
    """Return gold and the first of the queue, and whether the pool has more than these."""
    gold = project.gold.filter(trace__is_archived=False).order_by("pk")
    queue = project.traces.filter(annotations_needed__gt=0).order_by("rank")
    heads = (gold, queue.filter(rank__gte=ranking.LOWEST_RANK), queue.filter(ranking.IS_SENT))
    parts = [list(each.values_list("pk", flat=True)[:_HEAD]) for each in heads]
    return list(dict.fromkeys(pk for part in parts for pk in part)), _HEAD in map(len, parts)


def _suggestions_by(run_ids: Collection[int | None]) -> QuerySet[Suggestion]:
    """Adding 0 keeps the planner off the index of runs.

    A new run seems empty to it, so it would read the whole run for every batch.
    """
    return Suggestion.objects.alias(of=F("run") + 0).filter(of__in=[*filter(None, run_ids)])


def _unscored_among(version: ModelVersion, ids: Sequence[int]) -> dict[int, int]:
    """Return each one's number of rateable steps, in the order of `ids`."""
    steps = dict(Trace.objects.filter(pk__among=list(ids)).values_list("pk", "rateable_steps"))
    own = _suggestions_by([version.run_id]).filter(trace__among=list(ids))
    scored = set(own.values_list("trace", flat=True))
    return {pk: steps[pk] for pk in ids if pk in steps and pk not in scored}


def _unscored_in(
    version: ModelVersion, scope: RunScope, excluded: Collection[int] = ()
) -> Sequence[int]:
    own = _suggestions_by([version.run_id]).filter(trace=OuterRef("pk"))
    # One look-up a trace. Given NOT EXISTS, PostgreSQL may compare every trace with every score.
    traces = version.project.traces.alias(own=Subquery(own.values("pk")[:1])).filter(own=None)
    return runs.group_by_problem(version.project, traces, scope, excluded).ids


def _batch_size(is_quick: bool) -> int:
    return _BATCH_QUICK if is_quick else _BATCH_WITH_LANGUAGE_MODEL


def _new_job(version: ModelVersion, total: int, user: User | None, in_foreground: bool) -> Job:
    return Job(
        project_id=version.project_id,
        user=user,
        kind=KIND,
        title=f"Score with model {version.name}",
        # A language model needs the training worker's packages, and its GPU.
        queue=Job.Queue.GENERAL if version.preset == "quick" else Job.Queue.TRAINING,
        is_foreground=in_foreground,
        unit="trace",
        total=total,
        arguments={"version_id": version.pk},
        result=msgspec.to_builtins(ScoringTally(version.source)),
    )


def _loaded(ids: Collection[int]) -> Iterator[list[RewardTrace]]:
    for page in pages_of(sorted(ids)):
        yield [as_stored_trace(*each) for each in load_traces(page).items()]


class ScoredTraces:
    """A version's scores for some traces.

    The constructor does the slow work, so that `store` is a short transaction.
    """

    def __init__(self, version: ModelVersion, model: RewardModel, ids: Collection[int]) -> None:
        self._version, self.too_long = version, 0
        self._suggestions: dict[int | None, dict[str, object]] = {}
        self._new_features: dict[int, bytes] = {}
        if model.score_features is None:
            for traces in _loaded(ids):
                self._add(traces, model.scorer.score(traces))
            return
        stored = {pk: each for pk, each in stored_features.read(ids).items() if each.is_whole}
        traces = [each.outline for each in stored.values()]
        rows = [each.rows for each in stored.values()]
        self._add(traces, checked(traces, model.score_features(rows)))
        for traces in _loaded([pk for pk in ids if pk not in stored]):
            rows = compute_features(traces)
            self._new_features |= stored_features.pack(traces, rows)
            self._add(traces, checked(traces, model.score_features(rows)))

    def store(self) -> None:
        """The caller holds the project."""
        stored_features.write(self._new_features)
        version, asked = self._version, sorted(filter(None, self._suggestions))
        # An undo may have removed some, and another job may have scored some.
        sql.insert(Suggestion, [self._suggestions[pk] for pk in _unscored_among(version, asked)])
        # Scores that no one can have seen go, or the table would grow by the pool at each version.
        others = version.project.versions.exclude(pk=version.pk).values_list("run", flat=True)
        earlier = _suggestions_by(others).filter(trace__among=asked)
        handed_out = Assignment.objects.filter(trace__among=asked)
        if seen := set(handed_out.values_list("trace", flat=True)):
            earlier = earlier.exclude(trace__among=list(seen))
        sql.delete(earlier)

    def _add(self, traces: Sequence[RewardTrace], scored: Sequence[Scores]) -> None:
        for trace, scores in zip(traces, scored, strict=True):
            summary = "Each step's figure is its chance of being sound."
            if trace.has_images:
                summary += " This model reads text alone, and has not seen the trace's images."
            if self._version.check_result == ModelVersion.Check.UNCHECKED:
                summary += " This model is not yet checked."
            if scores.is_cut(trace):
                self.too_long += 1
                unread = trace.rateable[len(scores.sound)] + 1
                summary += (
                    f" The trace is too long for it, so it read nothing from step {unread} on."
                )
            self._suggestions[trace.key] = {
                "trace_id": trace.key,
                "run_id": self._version.run_id,
                "abstention": "",
                "scores": [score and round(score, 4) for score in scores.by_step(trace)],
                "raw_evidence": Evidence(summary),
            }
