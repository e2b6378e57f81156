"""The labels that a source can fairly be measured by: made without it, and never learnt by it.

They are people's first submissions on blind traces, and imported annotations that name no
suggestion. Where a trace has several, they are resolved into one label.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from django.db.models import Exists, OuterRef, Q, QuerySet

from annotate.acceptance import sample
from annotate.formats.records import AnnotationRecord, Finish, Ratings
from annotate.labels import resolution
from annotate.labels.stored import ANNOTATION_COLUMNS, Resolver, as_record
from annotate.models import (
    Annotation,
    Annotator,
    PoolEntry,
    Project,
    Suggestion,
    SuggestionRun,
    Trace,
)

# A source is measured on this many traces at most, so that pages stay quick.
MOST_TRACES = 5000
_PAGE = 1000

# A revision may not be blind, because its author can have seen suggestions since.
_BLIND = Q(blind=True, assignment__isnull=False, revision=1, purpose="")
_UNASSISTED = Q(superseded_at=None, suggested_by__isnull=True)
_IMPORTED = _UNASSISTED & Q(digest__isnull=False, purpose__in=("", "ruling"))


class BlindLabel(NamedTuple):
    # Of the earliest annotation that it comes from.
    id: int
    finish: Finish
    ratings: Ratings
    first_error: int | None
    active_ms: int | None
    problem_id: int
    split: str


def current_runs(project: Project) -> list[SuggestionRun]:
    """Return the project's sources, less the reward models that are no longer in use."""
    replaced = project.versions.exclude(pk=project.model_in_use_id or 0).exclude(run=None)
    current = project.suggestion_runs.exclude(pk__in=replaced.values("run"))
    return list(current.defer("settings").order_by("pk"))


def counting(project: Project) -> QuerySet[Annotation]:
    """Return the annotations that put a trace among those that sources are measured on."""
    # An acceptance leaves people only the hard traces of its pool, which are no fair sample.
    left_over = PoolEntry.objects.filter(
        trace=OuterRef("trace"),
        acceptance__in=list(project.acceptances.filter(accepted__gt=0, withdrawn_at=None)),
        is_sampled=False,
    )
    # A target audits only the easy ones.
    audited = PoolEntry.objects.filter(
        trace=OuterRef("trace"),
        acceptance__in=list(project.acceptances.exclude(target_mode="")),
        is_sampled=True,
    )
    fair = _in_use(project).filter(_BLIND | _IMPORTED, trace__is_archived=False)
    fair = fair.filter(~Exists(left_over), ~Exists(audited))
    if project.has_batches:
        fair = fair.filter(trace__undrawn=None)
    # What a source says of an audit's sample is hidden until the audit ends.
    hidden = Exists(sample.under_audit(OuterRef("trace")))
    return fair.filter(~hidden, finish__in=("complete", "bad_problem"))


def measured_traces(project: Project) -> QuerySet[Trace]:
    """Return the traces to run a source on in order to measure it, in a fixed random order."""
    return project.traces.filter(pk__in=counting(project).values("trace")).order_by("digest")


def beside_suggestions(
    project: Project,
    runs: Sequence[SuggestionRun],
    finishes: Collection[Finish],
    *,
    in_common: bool = False,
) -> Iterator[tuple[BlindLabel, Suggestion]]:
    """Pair the labels with the runs' suggestions. `in_common` draws among traces that all have."""
    if not runs:
        return
    chosen = _chosen_traces(project, runs, in_common)
    ids, by_id = sorted(set().union(*chosen.values())), {run.pk: run for run in runs}
    trained = project.versions.filter(run__in=by_id, origin__isnull=True)
    learnt_until = dict(trained.values_list("run", "last_annotation_id"))
    for start in range(0, len(ids), _PAGE):
        labels = _labels_of(project, ids[start : start + _PAGE])
        finished = [pk for pk, label in labels.items() if label.finish in finishes]
        rows = Suggestion.objects.filter(trace__in=finished, run__in=by_id).order_by("trace", "run")
        for row in rows.defer("transcripts", "raw_evidence"):
            row.run, label = by_id[row.run_id], labels[row.trace_id]
            # A reward model learns from the train split, and is calibrated on validation.
            is_learnt = label.split != "test" and label.id <= learnt_until.get(row.run_id, 0)
            if row.trace_id in chosen[row.run_id] and not is_learnt:
                yield label, row


def _in_use(project: Project) -> QuerySet[Annotation]:
    stopped = project.annotators.filter(stage__in=Annotator.STOPPED)
    return project.annotations.filter(is_set_aside=False).exclude(annotator__in=stopped)


def _chosen_traces(
    project: Project, runs: Sequence[SuggestionRun], in_common: bool
) -> dict[int, set[int]]:
    """Return the traces to measure each run on: all the labelled ones, or a random sample."""
    traces = counting(project).values_list("trace", flat=True).distinct()
    if len(labelled := set(traces[: MOST_TRACES + 1])) <= MOST_TRACES:
        return {run.pk: labelled for run in runs}
    chosen: dict[int, set[int]] = {}
    for group in [runs] if in_common else [[run] for run in runs]:
        seen = [Exists(run.suggestions.filter(trace=OuterRef("trace"))) for run in group]
        # Digests are in no order. The latest would not do, for files are often sorted by label.
        drawn = set(traces.filter(*seen).order_by("trace__digest")[:MOST_TRACES])
        chosen |= {run.pk: drawn for run in group}
    return chosen


def _labels_of(project: Project, trace_ids: Collection[int]) -> dict[int, BlindLabel]:
    """A tie about the first error gives no label, until a ruling that saw no suggestion."""
    fair = _BLIND | _IMPORTED | (_UNASSISTED & Q(purpose="ruling"))
    stored = _in_use(project).filter(fair, trace__in=trace_ids).order_by("trace", "pk")
    said: dict[int, list[AnnotationRecord]] = defaultdict(list)
    earliest = {}
    for row in stored.values(*ANNOTATION_COLUMNS, "trace__problem", "trace__problem__split"):
        said[row["trace_id"]].append(as_record(row))
        if row["trace_id"] not in earliest:
            earliest[row["trace_id"]] = (
                row["pk"],
                row["trace__problem"],
                row["trace__problem__split"],
            )
    resolver, labels = Resolver(project), {}
    for trace_id, annotations in said.items():
        (pk, problem, split), active_ms = earliest[trace_id], annotations[0].active_ms
        label = resolver.resolve(annotations)
        if label and (error := resolution.settled_error(label, annotations)) is not None:
            found = BlindLabel(
                pk, "complete", label.ratings, error or None, active_ms, problem, split
            )
            labels[trace_id] = found
        elif label is None and resolution.is_bad_problem(annotations):
            nothing: Ratings = [None] * len(annotations[0].ratings)
            labels[trace_id] = BlindLabel(
                pk, "bad_problem", nothing, None, active_ms, problem, split
            )
    return labels
