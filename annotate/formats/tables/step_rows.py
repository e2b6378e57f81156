"""The format `csv`: a row a step, for a spreadsheet or a data frame."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, get_args

from annotate.errors import InvalidError
from annotate.formats import limits, native_format
from annotate.formats.files.raw import RawRecord
from annotate.formats.json_values import convert
from annotate.formats.native_format import check_marks
from annotate.formats.protocol import ReadContext, WriteOptions
from annotate.formats.records import Json, StepNote, TraceRecord, dropped_remarks
from annotate.formats.stated_outcomes import state_outcomes
from annotate.formats.tables.cells import (
    BYTE_ORDER_MARK,
    csv_line,
    unguarded,
    unguarded_cells,
    whole_number_or_text,
)
from annotate.formats.tables.columns import plain_name
from annotate.formats.tables.labels import rating_of
from annotate.formats.translation import with_labels
from annotate.formats.unread import unread_warnings
from inference.grading.quick import Verdict
from inference.text import storable_text

NAME = "csv"
COLUMNS = (
    *("trace_id", "id", "split", "problem", "answer", "step", "kind", "text"),
    *("rating", "mark", "label_source", "outcome", "comments"),
)
_TELLING_COLUMNS = frozenset({"problem", "step", "text"})
_ZERO_IS_NEUTRAL = "A 0 in `rating` was read as neutral. If it means incorrect, write -1."
_CHUNK = 1 << 16


def write(trace: TraceRecord, options: WriteOptions) -> list[Json]:
    if not trace.steps:
        options.count_dropped("records with no steps left out")
        return []
    _count_losses(trace, options)
    label, blank = trace.label, [None] * len(trace.steps)
    ratings, marks = label.ratings if label else blank, (label and label.marks) or blank
    comments = _comments(trace)
    return [
        {
            "trace_id": trace.trace_id,
            "id": trace.seen[0].id if trace.seen else None,
            "split": trace.split,
            "problem": trace.problem,
            "answer": trace.references.answer,
            "step": index + 1,
            "kind": step.kind,
            "text": step.text,
            "rating": ratings[index],
            "mark": marks[index],
            "label_source": label.source if label else None,
            "outcome": trace.outcome,
            "comments": "\n".join(comments.get(index + 1, ())),
        }
        for index, step in enumerate(trace.steps)
    ]


def _comments(trace: TraceRecord) -> dict[int, list[str]]:
    """By step. A comment on the whole trace goes with the first."""
    comments: dict[int, list[str]] = {}
    for annotation in trace.annotations:
        said = [(1, annotation.comment), *((n.step, n.comment) for n in annotation.notes)]
        for step, comment in said:
            if comment:
                at = min(step, len(trace.steps or ()))
                comments.setdefault(at, []).append(f"{annotation.annotator}: {comment}")
    return comments


def _count_losses(trace: TraceRecord, options: WriteOptions) -> None:
    for what, count in dropped_remarks(trace.annotations, kept=("comment", "checks")).items():
        options.count_dropped(what, count)
    options.count_dropped(
        "reference solutions left out", trace.references.reference_solution is not None
    )
    if len(trace.annotations) > 1:
        options.count_dropped("annotations that were merged into one label", len(trace.annotations))


def lines(rows: Iterable[Json]) -> Iterator[bytes]:
    yield BYTE_ORDER_MARK + csv_line(COLUMNS)
    chunk = bytearray()
    for row in rows:
        chunk += csv_line(row[name] for name in COLUMNS)
        if len(chunk) >= _CHUNK:
            yield bytes(chunk)
            chunk.clear()
    if chunk:
        yield bytes(chunk)


class StepRowGrouper:
    """Collects the consecutive rows of one trace."""

    def __init__(self) -> None:
        self.records: list[RawRecord] = []
        self._rows: list[dict[str, str]] = []
        self._size = 0
        self._header: tuple[str, ...] = ()
        self._names: dict[str, str] = {}
        self._has_text = True

    def matches(self, record: RawRecord) -> bool:
        if record.header is not self._header:
            plain = {name: plain_name(name) for name in record.header}
            names = set(plain.values())
            self._has_text = names >= _TELLING_COLUMNS
            is_labels = "step" in names and "problem" not in names and names & {"rating", "score"}
            is_ours = (self._has_text or is_labels) and not names.isdisjoint(("trace_id", "id"))
            self._header, self._names = record.header, plain if is_ours else {}
        return bool(self._names)

    def continues_with(self, record: RawRecord) -> bool:
        row = self._row(record)
        is_full = len(self._rows) > limits.MAX_STEPS or self._size > limits.MAX_RECORD_CHARACTERS
        key = "trace_id" if "trace_id" in self._names.values() else "id"
        if not self._has_text:
            keys = (key, "source", "annotator")
            return all(row.get(n) == self._rows[0].get(n) for n in keys) and not is_full
        is_same = record.fault or row[key] == self._rows[0].get(key)
        return bool(is_same) and row["step"].strip() != "1" and not is_full

    def add(self, record: RawRecord) -> None:
        row = self._row(record)
        # Every row repeats the problem. Keep one copy.
        if self._rows and record.cells and row.get("problem") == self._rows[0].get("problem"):
            first = self.records[0].cells or {}
            record.cells = {
                k: first[k] if first.get(k) == v else v for k, v in record.cells.items()
            }
            row.pop("problem", None)
        self.records.append(record)
        self._rows.append(row)
        self._size += sum(map(len, row.values()))

    def take(self) -> tuple[list[RawRecord], list[dict[str, str]]]:
        taken = self.records, self._rows
        self.records, self._rows, self._size = [], [], 0
        return taken

    def _row(self, record: RawRecord) -> dict[str, str]:
        # A file of rejected rows has guarded them once more.
        cells = unguarded_cells(record.cells or {})
        return {self._names.get(name, name): unguarded(cell) for name, cell in cells.items()}


def read(rows: Sequence[dict[str, str]], context: ReadContext) -> TraceRecord:
    rows = [{name: storable_text(cell) for name, cell in row.items()} for row in rows]
    for number, row in enumerate(rows, 1):
        if row["step"].strip().removesuffix(".0") != str(number):
            raise InvalidError(
                f"Step “{row['step'][:20]}” stands where step {number} of this trace should. "
                "Keep all of a trace's rows together, in order."
            )

    def first(name: str) -> str | None:
        return next((row[name] for row in rows if row.get(name)), None)

    # An export of ours may hold such a trace, and must import again.
    if "trace_id" not in rows[0] and not any(row["text"].strip() for row in rows):
        raise InvalidError("The column `text` is empty in every row of this trace.")
    extra = [name for name in rows[0] if name not in COLUMNS[:-1] and first(name)]
    native: Json = {name: first(name) for name in ("problem", "answer", "split")} | {
        "id": (name := first("id")) and whole_number_or_text(name),
        "steps": [{"text": row["text"], "kind": _word(row, "kind")} for row in rows],
        "meta": {storable_text(name): [row.get(name, "") for row in rows] for name in extra},
    }
    ratings = [rating_of(row.get("rating")) for row in rows]
    if all(rating is None for rating in ratings):
        trace = native_format.trace_from(native, context)
    else:
        source = {"label_source": said.strip().lower()} if (said := first("label_source")) else {}
        trace = with_labels(native | source, ratings, NAME, None, context)
    if 0 in ratings and -1 not in ratings and "trace_id" not in rows[0]:
        trace.warnings.append(_ZERO_IS_NEUTRAL)
    for annotation in trace.annotations:
        marks = [(number, _word(row, "mark")) for number, row in enumerate(rows, 1)]
        notes = [{"step": number, "mark": mark} for number, mark in marks if mark]
        annotation.notes = [convert(note, StepNote) for note in notes]
        check_marks(annotation, trace.steps or [])
    if "trace_id" in rows[0] and "outcome" not in context.mapping:
        trace.outcome = outcome if (outcome := first("outcome")) in get_args(Verdict) else None
    else:
        state_outcomes([trace], {name: first(name) for name in rows[0]}, context)
    longest = {name: max((row.get(name, "") for row in rows), key=len) for name in extra}
    trace.warnings += unread_warnings(longest, [trace])
    return trace


def _word(row: dict[str, str], name: str) -> Any:
    return row.get(name, "").strip().lower() or None
