"""Arrange a trace and its hints step by step, for the labelling screen's template."""

from typing import NamedTuple

from annotate.formats.records import CONTEXT_KINDS, Rating
from annotate.labelling.hints import Hints
from annotate.labelling.showing import ShownTrace


class Remark(NamedTuple):
    """What one source says of one step."""

    title: str
    kind: str
    rating: Rating | None
    score: float | None
    note: str | None


class StepRow(NamedTuple):
    text: str
    kind: str
    is_context: bool
    alternatives: tuple[str, ...]
    suggested: Rating | None
    is_disputed: bool
    confidence: float | None
    remarks: list[Remark]


def step_rows(trace: ShownTrace, hints: Hints) -> list[StepRow]:
    return [
        StepRow(
            text,
            kind.replace("_", " "),
            kind in CONTEXT_KINDS,
            trace.alternatives[at],
            hints.prefilled[at] if hints.prefilled else None,
            at + 1 in hints.disputed,
            hints.confidence[at] if hints.confidence else None,
            _remarks(hints, at),
        )
        for at, (text, kind) in enumerate(zip(trace.steps, trace.kinds, strict=True))
    ]


def _remarks(hints: Hints, at: int) -> list[Remark]:
    return [
        Remark(hint.title, hint.kind, hint.ratings[at], hint.scores[at], hint.notes[at])
        for hint in hints.suggestions
        if hint.ratings[at] is not None or hint.scores[at] is not None or hint.notes[at]
    ]
