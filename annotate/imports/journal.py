"""The journal: what each record said, before it was merged with what the project had.

Merging loses things. The first reference wins, and a repeated label is stored once. So that an
import can be undone, each record leaves an entry, and `replay.py` stores a problem's entries again.

An entry also reserves an id for each row that it could have made. Exports are in the order of ids,
so a trace that stays after an undo takes the place that its next record would have given it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import accumulate, pairwise, takewhile
from operator import attrgetter
from typing import Any, Literal

import msgspec
from django.db.models import Model, QuerySet
from django.utils import timezone
from msgspec import Raw, Struct
from msgspec.structs import replace

from annotate.formats.records import (
    AcceptedLabel,
    AnnotationRecord,
    GoldKey,
    References,
    SourceFields,
    Split,
    Step,
    SuggestionRecord,
    TraceRecord,
)
from annotate.imports.store import RowIds, StoredRecord
from annotate.models import (
    Annotation,
    Assignment,
    JournalEntry,
    PoolEntry,
    Problem,
    SourceRecord,
    Suggestion,
    Trace,
)
from annotate.sql import fetch_prepared, insert, reserve_ids
from annotate.traces import identity

Kind = JournalEntry.Kind

# How a label that names no annotator counts, on a trace that people have labelled already.
UnnamedLabels = Literal["history", "vote", "ruling"]
# What becomes of a reference that differs from the stored one.
OtherReferences = Literal["auto", "replace", "keep"]

# The kinds of entry that bring a trace, or a problem alone.
WHOLE = (Kind.RECORD, Kind.EARLIER, Kind.RESPLIT)
# An entry notes the last id in each of these, so that a replay knows what had been done by then.
WORK_TABLES: tuple[type[Model], ...] = (Annotation, Suggestion, Assignment, PoolEntry)
# In the order of the fields of `RowIds`.
RESERVING_TABLES: tuple[type[Model], ...] = (Problem, Trace, SourceRecord, Annotation, Suggestion)

_encode = msgspec.json.Encoder().encode
_alternatives_of, _agent_of = attrgetter("alternatives"), attrgetter("agent")


class Rules(Struct, frozen=True, omit_defaults=True):
    """The options of an import that decide how its records merge with what is stored."""

    unnamed_labels: UnnamedLabels = "history"
    other_references: OtherReferences = "auto"
    source: str | None = None


class Content(Struct, omit_defaults=True):
    """A record without its text. It is stored, so a field must keep its name and meaning."""

    references: References = References()
    final_answer: str | None = None
    separators: list[str] | None = None
    split: Split | None = None
    seen: list[SourceFields] = []
    annotations: list[AnnotationRecord] = []
    history: list[AnnotationRecord] = []
    suggestions: list[SuggestionRecord] = []
    outcome: str | None = None
    stated_outcome: str | None = None
    is_archived: bool = False
    gold: GoldKey | None = None
    accepted: AcceptedLabel | None = None
    format: str = ""
    # Of a split by a reviewer: the digest of the trace that was split.
    cut_from: str = ""
    # Of a correction: the references that it replaced.
    replaced: References | None = None


# These are the first fields of `Content`.
_OF_RECORD = tuple(takewhile(TraceRecord.__struct_fields__.__contains__, Content.__struct_fields__))
_content_of = attrgetter(*_OF_RECORD)


@dataclass
class Entry(StoredRecord):
    """Storing changes `record`. `content` is how it was before."""

    content: Raw = field(default_factory=Raw)
    kind: str = Kind.RECORD
    pk: int | None = None
    import_id: int | None = None
    stored_at: datetime = field(default_factory=timezone.now)
    last_ids: Sequence[int] = ()
    had_known_labels: bool = False
    # Nothing of it is stored, for it is a row of the project's own export.
    is_left_out: bool = False
    # The most rows that it could make in each of `RESERVING_TABLES`.
    sizes: Sequence[int] = ()

    def said(self) -> Content:
        return msgspec.json.decode(self.content, type=Content)


def entry_of(record: TraceRecord, **state: Any) -> Entry:
    if record.attaches_to:
        record = replace(record, references=References())  # they are the stored trace's
    content = Content(*_content_of(record))
    if not (record.format or record.references.answer):
        content.outcome = None  # it was graded by the problem's reference, which may change
    state["sizes"] = sizes_of(record)
    if record.attaches_to:
        state["kind"] = Kind.LABELS
        return Entry(record, "", record.trace_id, content=Raw(_encode(content)), **state)
    digests = identity.problem_digest(record), identity.trace_digest(record)
    return Entry(record, *digests, content=Raw(_encode(content)), **state)


def sizes_of(record: TraceRecord) -> tuple[int, ...]:
    annotations = len(record.annotations) + len(record.history)
    return 1, int(record.steps is not None), len(record.seen), annotations, len(record.suggestions)


def as_it_came(entry: Entry) -> TraceRecord:
    said = entry.said()
    return replace(entry.record, **{name: getattr(said, name) for name in _OF_RECORD})


def with_content(entry: Entry, content: Content) -> Entry:
    entry.content = Raw(_encode(content))
    return entry


def record_from(
    content: Content, problem: str, images: Sequence[str], steps: list[Step] | None
) -> TraceRecord:
    fields = {name: getattr(content, name) for name in _OF_RECORD}
    return TraceRecord(problem, steps, images=tuple(images), **fields)


def reserve(batch: Sequence[Entry]) -> None:
    """Give each entry an id for every row that it could make."""
    shares = []
    for at, table in enumerate(RESERVING_TABLES):
        ends = list(accumulate([each.sizes[at] for each in batch], initial=0))
        free = list(reserve_ids(table, ends[-1]))
        shares.append([free[start:end] for start, end in pairwise(ends)])
    for each, ids in zip(batch, map(RowIds, *shares), strict=True):
        each.ids = ids


def last_ids() -> list[int]:
    lasts = (f"(SELECT COALESCE(MAX(id), 0) FROM {table._meta.db_table})" for table in WORK_TABLES)
    return list(fetch_prepared(f"SELECT {', '.join(lasts)}", [])[0])


def write(batch: Sequence[Entry]) -> None:
    insert(JournalEntry, [_row(each) | {"id": each.pk} for each in batch if each.pk])
    insert(JournalEntry, [_row(each) for each in batch if not each.pk])


def _row(entry: Entry) -> dict[str, Any]:
    steps = entry.record.steps
    if entry.trace_id and steps is not None:
        says_more = any(map(_alternatives_of, steps)) or any(map(_agent_of, steps))
        steps = [replace(step, text="") for step in steps] if says_more else None
    return {
        "origin_id": entry.import_id,
        "problem_id": entry.problem_id,
        "trace_id": entry.trace_id or None,
        "kind": entry.kind,
        "stored_at": entry.stored_at,
        "had_known_labels": entry.had_known_labels,
        "row_ids": entry.ids,
        "last_ids": entry.last_ids,
        "steps": None if entry.kind == Kind.LABELS else steps,
        "content": entry.content,
    }


def read(rows: QuerySet[JournalEntry]) -> list[Entry]:
    """Return these entries in order, each with its record as it was before it was stored."""
    stored = list(rows.order_by("pk").values())
    problems = Problem.objects.only("digest", "text", "images").in_bulk(
        {row["problem_id"] for row in stored}
    )
    traces = Trace.objects.filter(pk__in={row["trace_id"] for row in stored})
    texts = {pk: rest for pk, *rest in traces.values_list("pk", "digest", "text__raw_steps")}
    entries = []
    for row in stored:
        problem, content = problems[row["problem_id"]], Raw(_encode(row["content"]))
        digest, whole = texts.get(row["trace_id"], (None, None))
        said = msgspec.json.decode(content, type=Content)
        record = record_from(said, problem.text, problem.images or (), _steps(row["steps"], whole))
        entry = Entry(
            record,
            problem.digest,
            digest or identity.trace_digest(record),
            msgspec.convert(row["row_ids"], RowIds),
            content=content,
            kind=row["kind"],
            pk=row["id"],
            import_id=row["origin_id"],
            stored_at=row["stored_at"],
            last_ids=row["last_ids"],
            had_known_labels=row["had_known_labels"],
        )
        entries.append(entry)
    return entries


def _steps(own: Any, of_trace: Any) -> list[Step] | None:
    """The trace's alternatives and agents may be another record's."""
    given = msgspec.convert(own, list[Step] | None)
    if of_trace is None:
        return given
    whole = msgspec.convert(of_trace, list[Step])
    if given is None:
        return [replace(step, alternatives=(), agent="") for step in whole]
    return [replace(step, text=each.text) for step, each in zip(given, whole, strict=True)]


def keep_reserved_ids() -> None:
    """Move the sequences past every reserved id. A restore leaves them at the last row."""
    highest = [0] * len(RESERVING_TABLES)
    for reserved in JournalEntry.objects.values_list("row_ids", flat=True).iterator():
        for at, ids in enumerate(reserved):
            highest[at] = max([highest[at], *ids])
    for table, last in zip(RESERVING_TABLES, highest, strict=True):
        while last and (missing := last - reserve_ids(table, 1)[0]) > 0:
            reserve_ids(table, min(missing, 100_000))
