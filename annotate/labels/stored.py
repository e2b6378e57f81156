"""Read what is stored of traces' labels. This reads no trace's text."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import msgspec
from django.db.models import BooleanField, ExpressionWrapper, Q

from annotate import sql
from annotate.formats.ratings import notes_that_fit
from annotate.formats.records import (
    AcceptedLabel,
    AnnotationRecord,
    GoldKey,
    Label,
    References,
    StepNote,
)
from annotate.labels import resolution, skills
from annotate.models import Annotation, Gold, PoolEntry, Project
from inference.evidence import Check

ANNOTATION_COLUMNS: tuple[str, ...] = (
    "pk",
    "trace_id",
    "annotator__name",
    "digest",
    "ratings",
    "finish",
    "notes",
    "checks",
    "comment",
    "mode",
    "guidelines_version",
    "active_ms",
    "made_at",
    "stored_at",
    "superseded_at",
    "origin",
    "references",
    "suggested_by",
    "blind",
    "purpose",
    "is_set_aside",
)
# After the trace's id, in the order of `AcceptedLabel`'s fields.
_ACCEPTED_COLUMNS: tuple[str, ...] = (
    "trace_id",
    "acceptance__source",
    "ratings",
    "confidence",
    "acceptance__max_error",
    "acceptance__pool_size",
    "acceptance__audit_size",
    "acceptance__frozen_at",
    "in_doubt",
    "acceptance__target_mode",
)
_STANDING = """
    SELECT {columns}, who.name FROM annotate_annotation a
    JOIN annotate_annotator who ON who.id = a.annotator_id
    WHERE a.trace_id IN ({ids}) AND a.superseded_at IS NULL ORDER BY a.trace_id, a.id
"""


class Resolved(NamedTuple):
    annotations: list[AnnotationRecord]
    label: Label | None
    accepted: AcceptedLabel | None
    gold: GoldKey | None


class Resolver:
    """Resolves labels by one project's rule."""

    def __init__(self, project: Project) -> None:
        self.skills = skills.stored(project)

    def resolve(
        self, annotations: Sequence[AnnotationRecord], accepted: AcceptedLabel | None = None
    ) -> Label | None:
        return resolution.resolve(annotations, self.skills, accepted)

    def of(self, trace_ids: Collection[int]) -> dict[int, Resolved]:
        standing = standing_by_trace(trace_ids)
        accepted, gold = accepted_by_trace(trace_ids), gold_by_trace(trace_ids)
        return {
            pk: Resolved(
                standing[pk],
                self.resolve(standing[pk], accepted.get(pk)),
                accepted.get(pk),
                gold.get(pk),
            )
            for pk in trace_ids
        }


def accepted_by_trace(trace_ids: Collection[int]) -> dict[int, AcceptedLabel]:
    entries = PoolEntry.objects.filter(PoolEntry.ACCEPTED, trace__among=trace_ids)
    rows = entries.annotate(
        in_doubt=ExpressionWrapper(Q(acceptance__withdrawn_at__isnull=False), BooleanField())
    ).values_list(*_ACCEPTED_COLUMNS)
    return {pk: AcceptedLabel(*fields) for pk, *fields in rows}


def gold_by_trace(trace_ids: Collection[int]) -> dict[int, GoldKey]:
    return {each.pk: each.key for each in Gold.objects.filter(trace__among=trace_ids)}


def standing_by_trace(trace_ids: Collection[int]) -> dict[int, list[AnnotationRecord]]:
    """Return them by trace, oldest first."""
    found = defaultdict(list)
    for stored, name in sql.fetch_among(_STANDING, trace_ids, a=Annotation):
        found[stored.trace_id].append(as_record(vars(stored) | {"annotator__name": name}))
    return found


def held_on(trace_id: int) -> list[AnnotationRecord]:
    """Return the opinions and rulings on a trace that await a reviewer's decision."""
    held = Annotation.objects.filter(trace=trace_id, is_held=True, purpose__in=("", "ruling"))
    return [as_record(row) for row in held.order_by("pk").values(*ANNOTATION_COLUMNS)]


def as_record(row: Any) -> AnnotationRecord:
    notes = msgspec.convert(row["notes"], list[StepNote]) if row["notes"] else []
    # An imported annotation says what its file said.
    if notes and row["digest"] is None:
        notes = notes_that_fit(notes, row["ratings"])
    return AnnotationRecord(
        annotator=row["annotator__name"],
        ratings=row["ratings"],
        finish=row["finish"],
        notes=notes,
        comment=row["comment"],
        mode=row["mode"] or None,
        guidelines_version=row["guidelines_version"],
        active_ms=row["active_ms"],
        timestamp=row["made_at"],
        superseded_at=row["superseded_at"],
        origin=row["origin"] or {},
        references=row["references"] and References(**row["references"]),
        suggested_by=row["suggested_by"] or [],
        blind=row["blind"],
        purpose=row["purpose"],
        set_aside=row["is_set_aside"],
        checks=msgspec.convert(row["checks"], list[Check]) if row["checks"] else [],
    )
