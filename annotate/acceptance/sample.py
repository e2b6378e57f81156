"""What people have made of an audit's sample, and whether it still supports its acceptance."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import repeat
from typing import TYPE_CHECKING, Literal, NamedTuple

from django.db.models import Exists, F, Max, OuterRef, Q, QuerySet, Sum
from django.utils import timezone

from annotate import audit_log
from annotate.db import write_transaction
from annotate.formats.ratings import first_error
from annotate.formats.records import AnnotationRecord, Label, Ratings
from annotate.jobs.lifecycle import in_batches
from annotate.labels import resolution
from annotate.labels.stored import Resolver
from annotate.models import (
    Acceptance,
    Annotation,
    Assignment,
    PoolEntry,
    Project,
    ReviewCase,
    Trace,
)
from annotate.queue import queries, rebuild
from annotate.sql import fetch_prepared

if TYPE_CHECKING:
    from training.label_stats import audits, sequential

# A `lost` trace will get no blind label. Any but a `labelled` one counts as wrong.
SampleState = Literal["awaited", "tied", "lost", "labelled"]

_BATCH = 1000
# Checking a target counts the whole project. Past this size a job or an export does it, and no
# submission.
LARGE_POOL = 50_000
# It runs at every submission, and the ORM would take ten times as long.
_SUPPORTS_AN_ACCEPTANCE = """
    SELECT 1 FROM annotate_acceptance c
    JOIN annotate_poolentry e ON e.acceptance_id = c.id AND e.trace_id = %s AND e.is_sampled
    WHERE c.project_id = %s AND c.state = 'done' AND c.accepted > 0
      AND (c.target_mode = '' OR c.pool_size <= %s)
"""


class AuditedTrace(NamedTuple):
    confidence: float | None
    stage: SampleState
    # People's blind label, as it stands, has the first error that the source predicted.
    agrees: bool
    # Both cover the steps that either rated. `people` is None with no blind label.
    machine: Ratings
    people: Ratings | None
    turn: int | None
    drawn_from: float | None

    @property
    def is_wrong(self) -> bool:
        return not (self.agrees and self.stage == "labelled")


def entries_of(acceptance: Acceptance) -> QuerySet[PoolEntry]:
    return acceptance.pool.filter(is_sampled=True)


def awaited(acceptance: Acceptance) -> set[int]:
    """Return the traces that need a label, and that someone may yet give one."""
    needed = (
        entries_of(acceptance)
        .filter(trace__annotations_needed__gt=0)
        .values_list("trace", flat=True)
    )
    if not (ids := set(needed)):
        return ids
    over = Assignment.objects.filter(
        trace__in=needed, state__in=(Assignment.State.SKIPPED, Assignment.State.SUBMITTED)
    )
    gave_up = Annotation.objects.filter(assignment=OuterRef("pk"), finish="give_up")
    passed = over.filter(Q(state=Assignment.State.SKIPPED) | Exists(gave_up))
    had: defaultdict[int, set[int]] = defaultdict(set)
    for trace, person in over.filter(trace__in=passed.values("trace")).values_list(
        "trace", "annotator"
    ):
        had[trace].add(person)
    everyone = queries.active_annotators(acceptance.project) if had else set()
    return ids - {trace for trace, people in had.items() if people >= everyone}


def awaiting_review(acceptance: Acceptance) -> QuerySet[ReviewCase]:
    """The audit waits for a reviewer to settle a tie, or to decide on a paused person's work."""
    reasons = (ReviewCase.Reason.TIE, ReviewCase.Reason.PAUSED)
    sampled = entries_of(acceptance).values("trace")
    return ReviewCase.objects.filter(
        trace__in=sampled, reason__in=reasons, trace__is_archived=False
    )


def read(acceptance: Acceptance) -> list[AuditedTrace]:
    """Return the sample, in the order in which it was chosen."""
    resolver, to_come = Resolver(acceptance.project), awaited(acceptance)
    entries = entries_of(acceptance).select_related("trace").order_by("turn")
    rows = {entry.trace_id: entry for entry in entries}
    sample, in_review = [], set(awaiting_review(acceptance).values_list("trace", flat=True))
    for ids in in_batches(list(rows), _BATCH):
        for pk, resolved in resolver.of(ids).items():
            entry, unaided = rows[pk], list(filter(_is_unaided, resolved.annotations))
            label = resolver.resolve(unaided)
            truth = resolution.settled_error(label, unaided)
            stage: SampleState = "lost" if truth is None else "labelled"
            if pk in in_review:
                stage = "tied"
            elif entry.trace.is_archived or resolved.gold or entry.trace.annotations_needed:
                stage = "awaited" if pk in to_come else "lost"
            elif _is_tied(resolver, resolved.annotations):
                stage = "tied"
            agrees = entry.ratings is not None and truth == (first_error(entry.ratings) or 0)
            machine, people = _side_by_side(entry.ratings, None if truth is None else label)
            sample.append(
                AuditedTrace(
                    entry.confidence, stage, agrees, machine, people, entry.turn, entry.drawn_from
                )
            )
    return sample


def _side_by_side(machine: Ratings | None, label: Label | None) -> tuple[Ratings, Ratings | None]:
    pairs = zip(machine or (), label.ratings if label else repeat(None), strict=False)
    rated = [pair for pair in pairs if pair != (None, None)]
    return [ours for ours, _ in rated], [theirs for _, theirs in rated] if label else None


def as_drawn(audited: Sequence[AuditedTrace], mode: str) -> "sequential.Sample":
    import numpy as np

    from training import target
    from training.label_stats import sequential

    def loss(each: AuditedTrace) -> float:
        if each.people is None:
            return math.nan
        if mode == Project.Mode.EVERY_STEP:
            return target.loss_of(each.machine, each.people, mode)
        return not each.agrees

    return sequential.Sample(
        np.array([target.size_of(len(each.machine), mode) for each in audited], float),
        np.array([loss(each) for each in audited], float),
        np.array([each.drawn_from for each in audited], float),
    )


def size_of(traces: QuerySet[Trace], mode: str) -> int:
    """Return what a target counts of these traces: their steps, or their first errors."""
    if mode == Project.Mode.EVERY_STEP:
        return int(traces.aggregate(steps=Sum("rateable_steps", default=0))["steps"])
    return traces.filter(rateable_steps__gt=0).count()


def project_size(project: Project, mode: str) -> int:
    """Leave out what will have no label, and the traces under another project's promise."""
    faulted = project.annotations.filter(finish="bad_problem", superseded_at=None)
    imported = PoolEntry.objects.filter(
        acceptance__in=list(project.acceptances.filter(is_imported=True, accepted__gt=0))
    )
    traces = project.traces.filter(is_archived=False, gold=None)
    traces = traces.exclude(pk__in=faulted.values("trace"))
    traces = traces.exclude(pk__in=imported.values("trace"))
    if mode != Project.Mode.EVERY_STEP:
        return size_of(traces, mode)
    # Labels that were imported, or made in the other mode, may stop at the first error.
    finished = project.annotations.filter(
        trace__in=traces, superseded_at=None, finish="complete", purpose__in=("", "ruling")
    )
    short = finished.filter(rated_steps__lt=F("trace__rateable_steps")).values("trace")
    unrated = short.annotate(steps=Max(F("trace__rateable_steps") - F("rated_steps")))
    return size_of(traces, mode) - sum(unrated.values_list("steps", flat=True))


def accepted_by_target(project: Project) -> QuerySet[Acceptance]:
    """Return the acceptances that the project's target began, and whose labels are in use."""
    standing = project.acceptances.filter(
        state=Acceptance.State.DONE, accepted__gt=0, withdrawn_at=None, is_imported=False
    )
    return standing.exclude(target_mode="").order_by("pk")


def error_spent(project: Project, besides: Acceptance | None = None) -> float:
    """Return the bound on the loss in the labels that a target has accepted."""
    from training.label_stats import audits

    return sum(
        _as_it_stands(each).upper_bound(audits.risk_of(each.attempt))
        for each in accepted_by_target(project)
        if each != besides
    )


def budget_left(
    project: Project, max_error: float, mode: str, besides: Acceptance | None = None
) -> float:
    return max_error * project_size(project, mode) - error_spent(project, besides)


def _as_it_stands(acceptance: Acceptance) -> "sequential.Sample":
    return as_drawn(read(acceptance), acceptance.target_mode)


def is_begun(acceptance: Acceptance) -> bool:
    """Whether anything is known of how the audit would end. Work that was set aside was seen."""
    sampled = entries_of(acceptance).values("trace")
    since = Annotation.objects.filter(trace__in=sampled, stored_at__gte=acceptance.frozen_at)
    # Whoever has read a trace of it knows how that one would go.
    read = Assignment.objects.filter(trace__in=sampled, expires_at__gte=acceptance.frozen_at)
    return since.exists() or read.exists() or len(awaited(acceptance)) < sampled.count()


def verdict_on(
    acceptance: Acceptance, sample: list[AuditedTrace], wrong: list[bool]
) -> "audits.Verdict":
    from training.label_stats import audits

    confidences = [math.nan if each.confidence is None else each.confidence for each in sample]
    risk = audits.risk_of(acceptance.attempt)
    return audits.judge(confidences, wrong, acceptance.max_error, risk)


def recheck(project: Project) -> None:
    """Withdraw the labels of an acceptance that has fallen into doubt, or bring them back.

    Call it outside a transaction, when labels of a sample may have changed.
    """
    done = project.acceptances.filter(state=Acceptance.State.DONE, accepted__gt=0)
    # Where a target's acceptances together pass its limit, the latest gives way.
    for acceptance in done.filter(is_imported=False).order_by("-pk"):
        if _is_supported(acceptance) != acceptance.is_in_doubt:
            continue
        with write_transaction():
            project.lock()
            acceptance.refresh_from_db()
            acceptance.project = project
            is_done = acceptance.state == Acceptance.State.DONE
            if is_done and _is_supported(acceptance) == acceptance.is_in_doubt:
                _set_in_doubt(acceptance, not acceptance.is_in_doubt)


def recheck_after(annotation: Annotation) -> None:
    given = [annotation.trace_id, annotation.project_id, LARGE_POOL]
    if fetch_prepared(_SUPPORTS_AN_ACCEPTANCE, given):
        recheck(annotation.project)


def under_audit(trace_id: int | OuterRef) -> QuerySet[PoolEntry]:
    """A reviewer who saw what the source says of such a trace could tilt its audit."""
    return PoolEntry.objects.filter(
        trace=trace_id, is_sampled=True, acceptance__state=Acceptance.State.AUDITING
    )


def _is_supported(acceptance: Acceptance) -> bool:
    """Whether the sample's labels, as they stand, would accept all that it did."""
    from training.label_stats import audits

    if mode := acceptance.target_mode:
        budget = budget_left(acceptance.project, acceptance.max_error, mode, besides=acceptance)
        return _as_it_stands(acceptance).refutes(budget, audits.risk_of(acceptance.attempt))
    least: float = acceptance.result["least_accepted_confidence"]
    audited = read(acceptance)
    return least > verdict_on(acceptance, audited, [not each.agrees for each in audited]).threshold


def _set_in_doubt(acceptance: Acceptance, is_in_doubt: bool) -> None:
    project = acceptance.project
    acceptance.withdrawn_at = timezone.now() if is_in_doubt else None
    acceptance.save(update_fields=["withdrawn_at"])
    rebuild.request(project, recount=True)
    project.note_label_change()
    project.request_scoring()
    action, said = (
        ("acceptance_in_doubt", "no longer supports its labels, so their traces are in the queue")
        if is_in_doubt
        else ("acceptance_supported", "supports its labels again, so they are back in use")
    )
    summary = f"The audit of {acceptance.source} {said}."
    audit_log.record(project, "labels", action, summary, automatic=True, acceptance=acceptance.pk)


def _is_unaided(annotation: AnnotationRecord) -> bool:
    return annotation.purpose == "ruling" or not annotation.suggested_by


def _first_error(resolver: Resolver, annotations: list[AnnotationRecord]) -> int | None:
    return resolution.settled_error(resolver.resolve(annotations), annotations)


def _is_tied(resolver: Resolver, annotations: list[AnnotationRecord]) -> bool:
    finishes = [each.finish for each in resolution.deciding(annotations)]
    is_sound_problem = finishes.count("complete") > max(1, finishes.count("bad_problem"))
    return is_sound_problem and _first_error(resolver, annotations) is None
