"""Which traces await a ruling and why, and which of a trace's rulings is the current one.

The `ReviewCase` rows are derived from the labels, so they cannot drift.
"""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from django.db.models import Exists, OuterRef, QuerySet
from django.db.models.functions import Coalesce
from django.utils import timezone

from annotate.acceptance import sample
from annotate.db import write_transaction
from annotate.formats.records import AnnotationRecord, Label
from annotate.jobs.lifecycle import in_batches
from annotate.labels import resolution
from annotate.labels.stored import Resolver, standing_by_trace
from annotate.models import (
    Annotation,
    Annotator,
    Assignment,
    Project,
    ReviewCase,
    Suggestion,
    Trace,
)
from annotate.models.suggestions import COMBINED
from annotate.queue import draws, queries
from annotate.sql import fetch_among, fetch_prepared

Reason = ReviewCase.Reason

# Most steps are sound, so the estimate must be far surer to dispute an error than to claim one.
SURELY_INCORRECT, SURELY_SOUND = 0.05, 0.99
_PAGE = 500
# A null for each other annotation, and the combined scores. The ORM would take ten times as long.
_OTHER_OPINIONS = f"""
    SELECT NULL FROM annotate_annotation WHERE trace_id = %(trace)s AND id <> %(own)s
    UNION ALL
    SELECT CAST(s.scores AS TEXT) FROM annotate_suggestion s
    JOIN annotate_suggestionrun r ON r.id = s.run_id
    WHERE s.trace_id = %(trace)s AND s.scores IS NOT NULL AND r.method = '{COMBINED}'
"""
# Of each trace that is not gold: whether work on it is held, and its combined scores.
_FACTS = f"""
    SELECT t.id, t.draw, t.annotations_needed, EXISTS (
        SELECT 1 FROM annotate_annotation a WHERE a.trace_id = t.id AND a.is_held
          AND a.purpose IN ('', 'ruling') AND a.finish <> 'give_up'
    ), (
        SELECT CAST(s.scores AS TEXT) FROM annotate_suggestion s
        JOIN annotate_suggestionrun r ON r.id = s.run_id
        WHERE s.trace_id = t.id AND r.method = '{COMBINED}' LIMIT 1
    ) FROM annotate_trace t
    WHERE t.id IN ({{ids}}) AND NOT EXISTS (SELECT 1 FROM annotate_gold g WHERE g.trace_id = t.id)
"""
_STORED = "SELECT trace_id, reason, rank, detail FROM annotate_reviewcase WHERE trace_id IN ({ids})"
_BATCH = 1000


class Dispute(NamedTuple):
    # The estimate's chance that people's rating is right.
    chance: float
    step: int
    source: str


class _Case(NamedTuple):
    trace_id: int
    reason: str
    rank: float
    detail: str


def queued(project: Project) -> QuerySet[ReviewCase]:
    return project.cases.filter(trace__is_archived=False)


def waiting(project: Project) -> int:
    return queued(project).values("trace").distinct().count()


def refresh(project: Project, trace_ids: Collection[int]) -> None:
    """Bring these traces' cases up to date. Where nothing has changed, nothing is locked."""
    for page in in_batches(sorted(trace_ids), _PAGE):
        if changed := {case.trace_id for case in _derive(project, page) ^ _stored(page)}:
            with write_transaction():
                Project(pk=project.pk).lock()
                list(Trace.objects.select_for_update(no_key=True).filter(pk__in=changed).only("pk"))
                refresh_locked(project, changed)


def refresh_locked(project: Project, trace_ids: Collection[int]) -> None:
    """Like `refresh`, for a caller who has locked the traces."""
    derived, stored = _derive(project, trace_ids), _stored(trace_ids)
    for reason in {case.reason for case in stored - derived}:
        gone = [case.trace_id for case in stored - derived if case.reason == reason]
        ReviewCase.objects.filter(trace__in=gone, reason=reason).delete()
    ReviewCase.objects.bulk_create(
        ReviewCase(project=project, **case._asdict()) for case in derived - stored
    )


def after_submission(assignment: Assignment, annotation: Annotation) -> None:
    """Refresh the trace's cases, unless a quick check shows that it can have none."""
    project, pk = annotation.project, assignment.trace_id
    if (
        annotation.finish == "bad_problem"
        or any(note.get("flagged") for note in annotation.notes)
        or draws.is_spot_checked(project, assignment.trace.draw)
        or _may_be_contested(annotation)
    ):
        refresh_locked(project, [pk])


def refresh_work_of(annotator: Annotator) -> None:
    refresh(annotator.project, set(annotator.annotations.values_list("trace", flat=True)))


def disputing_estimates(trace_ids: Collection[int]) -> QuerySet[Suggestion]:
    """Return the combined estimates. They are out of fold, and have scores only if calibrated."""
    scored = Suggestion.objects.filter(trace__in=trace_ids, scores__isnull=False)
    shown = scored.filter(run__method=COMBINED, run__is_shown=True)
    return shown.exclude(Exists(sample.under_audit(OuterRef("trace"))))


def disputes(label: Label, source: str, scores: Sequence[float | None]) -> Iterator[Dispute]:
    """Ratings after the first error are left alone, as models are not taught them."""
    for step, (rating, score) in enumerate(zip(label.ratings, scores, strict=True), 1):
        if rating == -1:
            if score is not None and score >= SURELY_SOUND:
                yield Dispute(1 - score, step, source)
            return
        if rating is not None and score is not None and score <= SURELY_INCORRECT:
            yield Dispute(score, step, source)


def _may_be_contested(annotation: Annotation) -> bool:
    rows = fetch_prepared(_OTHER_OPINIONS, {"trace": annotation.trace_id, "own": annotation.pk})
    others = [row[0] for row in rows]
    label = Label(annotation.ratings, "human")
    return None in others or any(any(disputes(label, "", json.loads(each))) for each in others)


def _stored(trace_ids: Collection[int]) -> set[_Case]:
    return {_Case(*row) for row in fetch_among(_STORED, trace_ids)}


def _disputed(labels: dict[int, Label]) -> Iterator[_Case]:
    if not labels:  # the query is slow to build, even for none
        return
    rows = disputing_estimates(labels).values_list("trace", "run__name", "scores")
    for pk, source, scores in rows:
        if worst := min(disputes(labels[pk], source, scores), default=None):
            rank = _rank(Reason.DISPUTED) + round(worst.chance, 4)
            yield _Case(pk, Reason.DISPUTED.value, rank, worst.source)


def _derive(project: Project, trace_ids: Collection[int]) -> set[_Case]:
    standing, resolver = standing_by_trace(trace_ids), Resolver(project)
    found: set[_Case] = set()
    doubted: dict[int, Label] = {}
    for pk, draw, needed, is_held, scores in fetch_among(_FACTS, trace_ids):
        annotations = standing[pk]
        if not (annotations or is_held) or resolution.ruling_in(annotations):
            continue
        label = resolver.resolve(annotations)
        reasons = set(_reported(annotations)) | ({Reason.PAUSED} if is_held else set())
        differences = set(_differences(annotations, label))
        if not needed or (differences and project.extra_opinion and _all_have_had(project, pk)):
            reasons |= differences
        if label and not needed:
            if draws.is_spot_checked(project, draw):
                reasons.add(Reason.SPOT_CHECK)
            if scores and any(disputes(label, "", json.loads(scores))):
                doubted[pk] = label
        found.update(_Case(pk, reason.value, _rank(reason), "") for reason in reasons)
    return found.union(_disputed(doubted))


def _all_have_had(project: Project, trace_id: int) -> bool:
    """In a small team there may be no one left to give an extra opinion."""
    over = (Assignment.State.SUBMITTED, Assignment.State.SKIPPED)
    had = Assignment.objects.filter(trace=trace_id, state__in=over)
    people = set(had.values_list("annotator", flat=True))
    return bool(people) and people >= queries.active_annotators(project)


def _reported(annotations: list[AnnotationRecord]) -> Iterator[Reason]:
    """Yield the reasons that need not wait for the other opinions."""
    if any(note.flagged for each in annotations if not each.purpose for note in each.notes):
        yield Reason.FLAG
    if any(each.finish == "bad_problem" for each in resolution.opinions(annotations)):
        yield Reason.BAD_PROBLEM


def _differences(annotations: list[AnnotationRecord], label: Label | None) -> Iterator[Reason]:
    finished = [each for each in resolution.opinions(annotations) if each.finish == "complete"]
    if label and finished and resolution.settled_error(label, annotations) is None:
        yield Reason.TIE
    elif len({resolution.error_of(each) for each in finished}) > 1:
        yield Reason.DISAGREEMENT if label else Reason.TIE


def _rank(reason: Reason) -> float:
    return Reason.values.index(reason)


def keep_latest_rulings(trace_ids: Iterable[int]) -> None:
    """Supersede all but each trace's latest ruling that is neither held nor set aside.

    Call it, with the traces locked, when rulings are imported, set aside or restored.

    It compares them in Python: with stale statistics PostgreSQL takes seconds over the self-join.
    """
    for ids in in_batches(sorted(set(trace_ids)), _BATCH):
        live = Annotation.objects.filter(trace__in=ids, purpose="ruling", is_set_aside=False)
        in_order = live.order_by(Coalesce("made_at", "stored_at"), "pk")
        rows = in_order.values_list("pk", "trace", "superseded_at", "annotator__stage")
        rulings = [row for row in rows if row[3] not in Annotator.STOPPED]
        latest = set({trace: pk for pk, trace, *_ in rulings}.values())
        standing = {pk for pk, _, superseded_at, _ in rulings if superseded_at is None}
        Annotation.objects.filter(pk__in=standing - latest).update(superseded_at=timezone.now())
        Annotation.objects.filter(pk__in=latest - standing).update(superseded_at=None)


def current_rulings() -> QuerySet[Annotation]:
    return Annotation.objects.filter(purpose="ruling", superseded_at=None).order_by("pk")
