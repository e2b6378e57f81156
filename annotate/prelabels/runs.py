"""Choose the traces for a pre-label run, say what it will cost, and start it."""

from array import array
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import Annotated

import msgspec
from django.db.models import Exists, Max, OuterRef, QuerySet
from msgspec import Meta, Struct, field

from annotate import audit_log
from annotate.db import write_transaction
from annotate.errors import InvalidError
from annotate.jobs import lifecycle
from annotate.models import (
    AutomaticRun,
    Batch,
    Job,
    Project,
    SuggestionRun,
    Trace,
    User,
)
from annotate.prelabels import config, proof, sources
from annotate.prelabels.config import RunConfig
from annotate.prelabels.job import KIND, PrelabelArguments, PrelabelResult, new_seed_offset
from annotate.prelabels.loader import LabellerInputLoader
from annotate.prelabels.suggestions import abstentions, stale_trace_ids
from annotate.projects import settings as project_settings
from annotate.quality import blind_labels
from annotate.traces.search import Filter, Selection
from annotate.words import pluralize

_SLOW_BATCH, _QUICK_BATCH = 20, 500
_MEASURED_FOR_ESTIMATE = 100

# The largest limit or budget that any page, route or command takes.
MAX_COUNT = 10**15
Positive = Annotated[int, Meta(ge=1, le=MAX_COUNT)]


class RunScope(Struct, forbid_unknown_fields=True, kw_only=True):
    limit: Positive | None = None
    unlabelled_only: bool = False
    # Only the traces that sources are measured on.
    labelled_only: bool = False
    # Also the traces that the source abstained on, with new replies. Failed ones are always done.
    retry: bool = False
    # Go on even if most replies are cut off, unreadable or refused.
    force: bool = False
    token_budget: Positive | None = None
    # Go on to the traces of later imports, each with the same budget.
    automatic: bool = False
    where: Filter = field(default_factory=Filter)

    def __post_init__(self) -> None:
        if self.labelled_only and (self.unlabelled_only or self.automatic):
            raise InvalidError(
                "A run on the labelled traces only can neither leave them out nor be automatic."
            )


class CostEstimate(Struct):
    """`traces` are those that the source has not seen. Stored samples make the cost lower."""

    source: str
    traces: int
    requests: int
    likely_tokens: int
    most_tokens: int

    def summary(self) -> str:
        if not self.traces:
            return f"{self.source} has no traces left to do."
        count = f"{pluralize(self.traces, 'trace')} for {self.source}"
        if not self.requests:
            return f"{count}. It asks no model anything, and costs no tokens."
        return (
            f"{count}: about {roughly(self.likely_tokens)} tokens in "
            f"{pluralize(self.requests, 'request')}, "
            f"or {roughly(self.most_tokens)} if every reply runs to its limit."
        )


class TracesByProblem:
    """Trace ids with each problem's together. In arrays, for lists take 200 bytes a trace."""

    def __init__(self, rows: Iterable[tuple[int, int]]) -> None:
        """Take ids of traces and their problems. A problem stands where its first trace did."""
        import numpy as np  # slow to import, and most commands plan nothing

        ids, problems = array("q"), array("q")
        for trace, problem in rows:
            ids.append(trace)
            problems.append(problem)
        keys = np.asarray(problems)
        keys -= min(problems, default=0)
        first_places = np.full(keys.max(initial=0) + 1, len(ids), np.int32)
        np.minimum.at(first_places, keys, np.arange(len(ids), dtype=np.int32))
        places = first_places[keys]
        del keys, problems, first_places
        np.asarray(ids)[:] = np.asarray(ids)[places.argsort(kind="stable")]
        places.sort()
        self.ids: Sequence[int] = ids
        self._is_last = np.diff(places, append=np.int32(-1)).astype(bool)

    def __iter__(self) -> Iterator[Sequence[int]]:
        start = 0
        for end, is_last in enumerate(self._is_last, 1):
            if is_last:
                yield self.ids[start:end]
                start = end


@dataclass
class RunPlan:
    project: Project
    config: RunConfig
    scope: RunScope
    after_trace_id: int = 0
    in_foreground: bool = False
    by_scheduler: bool = False

    @cached_property
    def run(self) -> SuggestionRun | None:
        return config.existing_run(self.project, self.config)

    @cached_property
    def last_trace_id(self) -> int:
        """The newest trace that the plan covers. An automatic run takes over after it."""
        return self.project.traces.aggregate(last=Max("pk"))["last"] or 0

    @cached_property
    def trace_ids(self) -> Sequence[int]:
        covered = self.project.traces.filter(pk__lte=self.last_trace_id)
        traces = covered.filter(pk__gt=self.after_trace_id)
        if self.after_trace_id and self.config.labeller.reads == "tree" and not self.config.spec:
            # An earlier trace may have had too few siblings until now.
            traces = covered.filter(problem__in=traces.values("problem"))
        excluded = self._already_queued()
        if self.run:
            done = self.run.suggestions.all()
            if self.scope.retry:
                done = done.exclude(Exists(abstentions(self.run).filter(pk=OuterRef("pk"))))
            if stale := set(stale_trace_ids(self.run)):
                excluded |= set(done.values_list("trace", flat=True)) - stale
            else:
                traces = traces.exclude(Exists(done.filter(trace=OuterRef("pk"))))
        return group_by_problem(self.project, traces, self.scope, excluded).ids

    def estimate(self) -> CostEstimate:
        ids, cost_of = self.trace_ids, self.config.labeller.cost
        name = (
            self.run.name
            if self.run
            else config.free_name(self.project, self.config.method, self.config.model)
        )
        if not (ids and cost_of and self.config.spec):
            return CostEstimate(name, len(ids), 0, 0, 0)
        pages = LabellerInputLoader(self.config).pages(
            ids[:: len(ids) // _MEASURED_FOR_ESTIMATE + 1]
        )
        measured = (trace for page in pages for trace in page.values())
        settings = self.config.typed_settings
        costs = [msgspec.structs.astuple(cost_of(trace, settings)) for trace in measured]
        totals = (sum(column) * len(ids) // len(costs) for column in zip(*costs, strict=True))
        return CostEstimate(name, len(ids), *totals)

    def start(self, user: User | None = None) -> Job:
        ids = self.trace_ids
        if self.scope.labelled_only and not blind_labels.counting(self.project).exists():
            raise InvalidError("No trace has a label that was made without suggestions yet.")
        if self.config.spec and self.run and not (ids or self.scope.automatic or self.scope.retry):
            self._refuse_if_all_abstained(self.run)
        with write_transaction():
            run = config.get_or_create_run(self.project, self.config)
            self._hide_while_on_trial(run)
            if self.scope.automatic:
                self.make_automatic()
            job = self.new_job(KIND, run.title, ids, run)
            job.user, job.is_foreground = user, self.in_foreground
            is_slow = self.config.spec or self.config.labeller.runs_code
            in_batches = proof.in_batches if self.config.spec else lifecycle.in_batches
            lifecycle.add(job, in_batches(ids, _SLOW_BATCH if is_slow else _QUICK_BATCH))
            record_start(job, run.name, self.scope)
        return job

    def start_confirmed(
        self, user: User, confirmed_count: int | None, judge_prompt: str | None = None
    ) -> Job:
        """Start a run whose cost the user has seen.

        An edited prompt becomes the project's, unless the run is only to measure it.
        """
        if self.config.spec:
            check_not_grown(len(self.trace_ids), confirmed_count, "traces")
        job = self.start(user)
        if judge_prompt is not None and not self.scope.labelled_only:
            project_settings.change(self.project, {"judge_prompt": judge_prompt})
        return job

    def start_again(self, run: SuggestionRun, ids: Sequence[int]) -> None:
        """Replace the run's stale suggestions for these traces."""
        self.run = run
        queued = self._already_queued()
        if ids := [pk for pk in ids if pk not in queued]:
            job = self.new_job(KIND, f"{run.title}, again", ids, run)
            lifecycle.add(job, lifecycle.in_batches(ids, _QUICK_BATCH))

    def make_automatic(self, after_trace_id: int | None = None) -> None:
        """Have the scheduler start this run on later traces: by default, those yet to arrive."""
        last = self.last_trace_id if after_trace_id is None else after_trace_id
        if self.scope.where:
            raise InvalidError("An automatic run does all later traces, so it takes no filter.")
        if self.config.spec and not self.config.server_id:
            raise InvalidError("An automatic run needs a model server that an admin has added.")
        with write_transaction():
            automatic, _ = AutomaticRun.objects.update_or_create(
                run=config.get_or_create_run(self.project, self.config),
                defaults={
                    "server_id": self.config.server_id,
                    "token_budget": self.scope.token_budget,
                    "last_trace_id": last,
                },
            )
            # The scheduler may have dealt with their import before this run was automatic.
            if self.project.traces.filter(pk__gt=last).exists():
                AutomaticRun.objects.filter(pk=automatic.pk).update(is_due=True)

    def new_job(self, kind: str, title: str, ids: Sequence[int], run: SuggestionRun | None) -> Job:
        arguments = PrelabelArguments(
            self.config, run.pk if run else None, self.scope.labelled_only
        )
        if self.scope.retry:
            arguments.seed_offset = new_seed_offset()
        job = Job(
            project=self.project,
            kind=kind,
            title=title,
            unit="trace",
            total=len(ids),
            token_budget=self.scope.token_budget,
            arguments=msgspec.to_builtins(arguments),
            result=msgspec.to_builtins(PrelabelResult(run.name if run else "")),
        )
        if self.config.spec:
            config.use_model(job, self.config.spec, self.config.server_id)
        if self.scope.force:
            job.proof = ""
        return job

    def _refuse_if_all_abstained(self, run: SuggestionRun) -> None:
        """A job with nothing to do would look like success."""
        if abstentions(run).exists() and not run.suggestions.filter(abstention="").exists():
            raise InvalidError(
                f"{run.name} has abstained on every trace that it has seen. Change its settings, "
                "or do those traces again with --retry, or with the button on its job's page."
            )

    def _hide_while_on_trial(self, run: SuggestionRun) -> None:
        """A source is hidden for as long as it has been run only to measure it.

        The combined estimate would otherwise learn to rely on it, and not find it in the queue.
        """
        jobs = self.project.jobs.filter(kind=KIND, arguments__run_id=run.pk)
        earlier = {each.get("labelled_only") for each in jobs.values_list("arguments", flat=True)}
        if self.scope.labelled_only and self.run is None and not earlier:
            self.project.suggestion_runs.filter(pk=run.pk).update(is_shown=False)
        elif not self.scope.labelled_only and earlier == {True}:
            sources.change(self.project, run.pk, shown=True)

    def _already_queued(self) -> set[int]:
        """Return the traces that this run's queued jobs will do.

        A command in the foreground gets none. There may be no worker, so it does them itself.
        """
        if self.run is None or self.in_foreground:
            return set()
        active = self.project.jobs.filter(state=Job.State.ACTIVE, is_foreground=False)
        if not (self.config.spec or self.by_scheduler):
            # Whoever waits for a free check must not be told "done" while the site's own is queued.
            active = active.exclude(user=None)
        batches = Batch.objects.filter(job__in=active.filter(arguments__run_id=self.run.pk))
        return {item for items in batches.values_list("items", flat=True) for item in items}


def check_not_grown(count: int, confirmed_count: int | None, noun: str) -> None:
    """No job may be larger than the estimate that its user agreed to."""
    if confirmed_count is not None and count > confirmed_count:
        raise InvalidError(f"More {noun} have come in. Check the new cost first.")


def record_start(job: Job, source: str, scope: RunScope) -> None:
    later = ", and those of later imports" if scope.automatic else ""
    summary = f"Started pre-labelling {pluralize(job.total, 'trace')} by {source}{later}."
    audit_log.record(
        job.project, "models", "prelabelling_started", summary, job=job.pk, scope=scope
    )


def group_by_problem(
    project: Project, traces: QuerySet[Trace], scope: RunScope, excluded: Collection[int] = ()
) -> TracesByProblem:
    """Return ids in the order that people will meet them, but with each problem's together."""
    # Gold must look like any other trace, so no run leaves it out.
    gold = traces.filter(gold__isnull=False, is_archived=False).order_by("pk")
    parts = [gold, traces.filter(annotations_needed__gt=0).order_by("rank")]
    if not scope.unlabelled_only:
        parts.append(
            traces.filter(
                annotations_needed=0, rateable_steps__gt=0, is_archived=False, gold=None
            ).order_by("pk")
        )
    if scope.labelled_only:
        # The sample is chosen first, so that every source gets the same one.
        most_measured = min(scope.limit or MAX_COUNT, blind_labels.MOST_TRACES)
        measured = blind_labels.measured_traces(project)[: None if scope.where else most_measured]
        parts = [traces.filter(pk__in=measured.values("pk")).order_by("digest")]
    most = scope.limit + len(excluded) if scope.limit and not scope.where else None
    rows: Iterable[tuple[int, int]] = chain.from_iterable(
        part.values_list("pk", "problem")[:most].iterator() for part in parts
    )
    if scope.where:
        chosen = set(Selection(project, scope.where).ids())
        rows = (row for row in rows if row[0] in chosen)
    return TracesByProblem(islice((row for row in rows if row[0] not in excluded), scope.limit))


def roughly(tokens: int) -> str:
    return f"{round(tokens, 2 - len(str(tokens))):,}"
