"""What the trace browser shows: a page of traces, and one trace's record and history.

A page reads no steps, so long traces list as fast as short ones.
"""

import sys
from collections import Counter
from datetime import datetime
from typing import Annotated, Any, NamedTuple

from django.db.models import Exists, F, OuterRef
from django.db.models.functions import Left
from msgspec import Meta, Struct

from annotate.annotation import hints
from annotate.annotation.feedback import OPENING_CHARACTERS
from annotate.errors import NotFoundError
from annotate.formats.ratings import lasting_error
from annotate.formats.records import Label, TraceRecord
from annotate.labels import resolution
from annotate.labels.stored import Resolved, Resolver
from annotate.models import (
    Annotation,
    Import,
    Project,
    ReviewCase,
    SourceRecord,
    Suggestion,
    Trace,
    TraceBatch,
    User,
)
from annotate.projects.progress import progress_of, standing_of
from annotate.traces.load import TraceLoader
from annotate.traces.search import Filter, Selection
from inference.labellers.registry import ABSTENTIONS

PAGE_SIZE = 50
_SEARCH_SECONDS, _COUNT_SECONDS = 2.0, 3.0


class PageQuery(Filter, kw_only=True):
    after: Annotated[int, Meta(ge=0, le=2**62, description="from the page before")] = 0


class TraceSummary(Struct):
    """`problem` is only its start, and `steps` counts those that take a rating."""

    trace_id: str
    id: str | int | None
    problem: str
    split: str
    steps: int
    outcome: str | None
    status: str
    label: Label | None
    first_error: int | None
    is_sound: bool
    annotations: int
    suggestions: int


class TracePage(Struct):
    """Ask again with `after` until it is null. A slow search may end a page early, even empty."""

    traces: list[TraceSummary]
    after: int | None


def page_of(selection: Selection, after: int = 0) -> TracePage:
    ids, resume_after = selection.first(PAGE_SIZE, _SEARCH_SECONDS, after)
    resolved = Resolver(selection.project).of(ids)
    seen = SourceRecord.objects.filter(trace__in=ids).order_by("-pk")
    own_ids = dict(seen.values_list("trace", "record_id"))
    made = Suggestion.objects.filter(trace__in=ids, abstention="")
    suggestions = Counter(made.values_list("trace", flat=True))
    traces = Trace.objects.filter(pk__in=ids).order_by("pk")
    described = traces.annotate(
        opening=Left("problem__text", OPENING_CHARACTERS),
        split=F("problem__split"),
        is_reported=Exists(standing_of(OuterRef("pk")).filter(reports_split=True)),
        has_case=Exists(ReviewCase.objects.filter(trace=OuterRef("pk"))),
    )
    rows = [
        _summary(each, own_ids.get(each.pk), resolved[each.pk], suggestions[each.pk])
        for each in described
    ]
    return TracePage(rows, resume_after)


def count(selection: Selection) -> tuple[int, bool]:
    """Return how many traces pass, and whether there was time to look at them all."""
    if not selection.conditions:
        return progress_of(selection.project).traces, True
    found = selection.first(sys.maxsize, _COUNT_SECONDS)
    return len(found.ids), found.resume_after is None


def find(project: Project, trace_id: str) -> Trace:
    trace = project.traces.filter(digest=trace_id).first()
    if trace is None:
        raise NotFoundError(f"This project has no trace {trace_id[:40]}.")
    return trace


def read_record(trace: Trace, reader: User) -> TraceRecord:
    """Return all that a reviewer may see of it, and record that they have seen its suggestions."""
    record = TraceLoader(trace.project).some_traces([trace.pk], with_suggestions=True)[trace.pk]
    hints.record_seen(reader, trace, record.suggestions)
    return record


def status_of(trace: Trace, resolved: Resolved, *, is_reported: bool, has_case: bool) -> str:
    if trace.is_archived:
        return "archived"
    if is_reported:
        return "bad_split"
    if resolved.gold:
        return "gold"
    if resolution.is_bad_problem(resolved.annotations):
        return "bad_problem"
    if has_case:
        return "in_review"
    if trace.annotations_needed:
        return "begun" if resolved.annotations else "unlabelled"
    return "labelled" if trace.rateable_steps else "empty"


def _summary(
    trace: Any, own_id: str | int | None, resolved: Resolved, suggestions: int
) -> TraceSummary:
    annotations, label = resolved.annotations, resolved.label
    return TraceSummary(
        trace_id=trace.digest,
        id=own_id,
        problem=trace.opening,
        split=trace.split,
        steps=trace.rateable_steps,
        outcome=trace.outcome or None,
        status=status_of(trace, resolved, is_reported=trace.is_reported, has_case=trace.has_case),
        label=label,
        first_error=lasting_error(label.ratings, label.marks) if label else None,
        is_sound=resolution.settled_error(label, annotations) == 0,
        annotations=len(annotations),
        suggestions=suggestions,
    )


class TraceHistory(NamedTuple):
    # Oldest first, each with who made it and when.
    annotations: list[tuple[Annotation, str, datetime]]
    # Who has it open, or skipped it.
    assignments: list[tuple[str, str]]
    # A source's title, and what it said of the whole trace.
    machines: list[tuple[str, str]]
    imports: list[Import]
    # Each batch that it was sent in, and the names of its people.
    batches: list[tuple[TraceBatch, list[str]]]


def history_of(trace: Trace) -> TraceHistory:
    annotations = trace.annotations.select_related("annotator__user").order_by("pk")
    handed_out = trace.assignments.filter(state__in=("open", "skipped"))
    suggestions = trace.suggestions.select_related("run").defer("transcripts").order_by("pk")
    files = {*trace.source_records.values_list("last_import"), *trace.entries.values_list("origin")}
    imports = Import.objects.filter(pk__in=[pk for (pk,) in files if pk])
    batches = TraceBatch.objects.filter(sent__trace=trace).prefetch_related("recipients__user")
    return TraceHistory(
        [(each, each.annotator.shown_name, each.made_at or each.stored_at) for each in annotations],
        [(a.annotator.shown_name, a.state) for a in handed_out.select_related("annotator__user")],
        [
            (
                each.run.title,
                f"Abstained: {ABSTENTIONS[each.abstention]}."
                if each.abstention
                else each.evidence.summary,
            )
            for each in suggestions
        ],
        list(imports.select_related("user").defer("report").order_by("pk")),
        [
            (b, sorted(each.user.username for each in b.recipients.all()))
            for b in batches.order_by("pk")
        ],
    )


def usernames_in(trace: Trace) -> dict[str, str]:
    """Return the username behind each pseudonym."""
    accounts = trace.annotations.filter(annotator__user__isnull=False)
    return dict(accounts.values_list("annotator__name", "annotator__user__username"))
