"""Arrange a trace as a table: a row for each step, and a column for each opinion of it."""

from collections.abc import Mapping
from typing import NamedTuple

from annotate.formats.records import (
    AnnotationRecord,
    Rating,
    Step,
    StepNote,
    SuggestionRecord,
    TraceRecord,
)


class Cell(NamedTuple):
    rating: Rating | None
    score: float | None = None


class Column(NamedTuple):
    title: str
    role: str
    cells: list[Cell]


class Row(NamedTuple):
    step: Step
    cells: list[Cell]
    # By whom.
    notes: list[tuple[str, StepNote]]


class Table(NamedTuple):
    columns: list[Column]
    rows: list[Row]
    steps_left_out: int


def table_of(
    trace: TraceRecord, names: Mapping[str, str] | None = None, most: int | None = None
) -> Table:
    """`names` has what to show in place of pseudonyms."""
    steps, names = trace.steps or [], names or {}
    people = [(names.get(each.annotator, each.annotator), each) for each in trace.annotations]
    columns = [_by_person(name, each) for name, each in people]
    if trace.label and len(people) > 1:
        columns.insert(0, Column("Label", "resolved", list(map(Cell, trace.label.ratings))))
    columns += [_by_machine(each, len(steps)) for each in trace.suggestions]
    rows = [
        Row(step, [column.cells[at] for column in columns], [])
        for at, step in enumerate(steps[:most])
    ]
    for name, annotation in people:
        for note in annotation.notes:
            if note.step <= len(rows):
                rows[note.step - 1].notes.append((name, note))
    return Table(columns, rows, len(steps) - len(rows))


def _by_person(name: str, annotation: AnnotationRecord) -> Column:
    role = "assisted" if annotation.suggested_by else "blind" if annotation.blind else "person"
    return Column(name, role, list(map(Cell, annotation.ratings)))


def _by_machine(suggestion: SuggestionRecord, length: int) -> Column:
    ratings, scores = suggestion.ratings or [None] * length, suggestion.scores or [None] * length
    return Column(suggestion.source, "machine", list(map(Cell, ratings, scores)))
