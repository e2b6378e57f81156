"""The annotations and suggestions of a native record, checked against its steps."""

from collections.abc import Callable
from typing import Any, TypeVar

from msgspec import Struct

from annotate.errors import InvalidError
from annotate.formats.decoding import convert, in_utc
from annotate.formats.prm800k.origin import origin_of
from annotate.formats.ratings import (
    check_checks,
    check_one_note_a_step,
    checked_key,
    checked_ratings,
    first_unrated,
)
from annotate.formats.records import (
    AcceptedLabel,
    AnnotationRecord,
    GoldKey,
    Json,
    Step,
    StepNote,
    SuggestionRecord,
)

T = TypeVar("T")

UNNAMED_ANNOTATOR = "imported"
_ANNOTATION_FIELDS = frozenset(AnnotationRecord.__struct_fields__)


def read_each(
    field: str,
    entries: list[Json] | None,
    steps: list[Step] | None,
    read_entry: Callable[[Json, list[Step]], T],
) -> list[T]:
    if not entries:
        return []
    if steps is None:
        raise InvalidError(f"The record has `{field}` but no steps.")
    results = []
    for index, entry in enumerate(entries):
        try:
            results.append(read_entry(entry, steps))
        except InvalidError as error:
            raise InvalidError(f"{field}[{index}]: {error}") from None
    return results


def annotation_from(entry: Json, steps: list[Step]) -> AnnotationRecord:
    entry = _without_nulls(entry, AnnotationRecord)
    if not isinstance(entry.get("ratings"), list):
        raise InvalidError("Expected `ratings`, a list with one entry a step.")
    ratings = checked_ratings([*map(_number, entry["ratings"])], steps)
    finished = steps and first_unrated(ratings, steps, "first_error") is None
    name = entry.get("annotator", UNNAMED_ANNOTATOR)
    annotation = convert(
        {"finish": "complete" if finished else "partial"}
        | entry
        | {"ratings": ratings, "annotator": str(name) if type(name) is int else name},
        AnnotationRecord,
    )
    if annotation.notes:
        # One past the end is the step that someone gave up on.
        if any(note.step > len(steps) + 1 for note in annotation.notes):
            raise InvalidError(f"A note is on a step past the last, which is {len(steps)}.")
        check_one_note_a_step(annotation.notes)
        check_marks(annotation, steps)
    check_checks(annotation.checks, steps)
    # PRM800K has its own rule for what is finished. A damaged origin also fails here.
    if origin_of(annotation) is None and annotation.finish == "complete" and not finished:
        raise InvalidError("`finish` is complete, but a step before any error has no rating.")
    if annotation.purpose == "ruling" and annotation.finish not in ("complete", "bad_problem"):
        raise InvalidError("A ruling must be complete, or call the problem bad.")
    if not entry.keys() <= _ANNOTATION_FIELDS:
        unknown = {k: v for k, v in entry.items() if k not in _ANNOTATION_FIELDS}
        annotation.origin = annotation.origin | {"traces": unknown}
    annotation.superseded_at = in_utc(annotation.superseded_at)
    annotation.timestamp = in_utc(annotation.timestamp)
    return annotation


def is_gold_key(entry: Any) -> bool:
    """In other people's files `gold` is as often the reference answer."""
    return isinstance(entry, dict) and "first_errors" in entry


def gold_from(entry: Any, steps: list[Step] | None) -> GoldKey | None:
    if not is_gold_key(entry):
        return None
    try:
        return checked_key(convert(_without_nulls(entry, GoldKey), GoldKey), steps or [])
    except InvalidError as error:
        raise InvalidError(f"gold: {error}") from None


def accepted_from(entry: Any, steps: list[Step] | None) -> AcceptedLabel | None:
    if entry is None:
        return None
    try:
        accepted = convert(entry, AcceptedLabel)
        accepted.ratings = checked_ratings(accepted.ratings, steps or [])
        if not steps or first_unrated(accepted.ratings, steps, "first_error"):
            raise InvalidError("A step before any error has no rating.")
    except InvalidError as error:
        raise InvalidError(f"accepted: {error}") from None
    accepted.frozen_at = in_utc(accepted.frozen_at) or accepted.frozen_at
    return accepted


def check_marks(annotation: AnnotationRecord, steps: list[Step]) -> None:
    for note in annotation.notes:
        if note.mark and (note.step > len(steps) or not steps[note.step - 1].takes_rating):
            raise InvalidError(f"Step {note.step} takes no rating, and so no mark.")
        if note.mark == "corrected_later" and annotation.ratings[note.step - 1] != -1:
            raise InvalidError(f"Step {note.step} is marked corrected later, but is not rated -1.")


def _without_nulls(entry: Json, shape: type[Struct]) -> Json:
    """Parquet gives every entry of a list the fields that any of them has."""
    if None in entry.values():
        entry = {
            k: v for k, v in entry.items() if v is not None or k not in shape.__struct_fields__
        }
    if isinstance(notes := entry.get("notes"), list):
        tidied = [_without_nulls(n, StepNote) if isinstance(n, dict) else n for n in notes]
        return entry | {"notes": tidied}
    return entry


def suggestion_from(entry: Json, steps: list[Step]) -> SuggestionRecord:
    entry = {"kind": "correctness"} | _without_nulls(entry, SuggestionRecord)
    if isinstance(entry.get("ratings"), list):
        entry["ratings"] = [_number(value) for value in entry["ratings"]]
    if isinstance(entry.get("evidence"), str):
        entry["evidence"] = {"summary": entry["evidence"]}
    suggestion = convert(entry, SuggestionRecord)
    if suggestion.ratings is None and suggestion.scores is None:
        raise InvalidError("Expected `ratings`, `scores` or both.")
    if suggestion.ratings is not None:
        suggestion.ratings = checked_ratings(suggestion.ratings, steps)
    if (scores := suggestion.scores) is not None:
        if len(scores) != len(steps):
            raise InvalidError(f"There are {len(scores)} scores for {len(steps)} steps.")
        if suggestion.kind == "correctness" and not all(0 <= (s or 0) <= 1 for s in scores):
            raise InvalidError("Scores of correctness lie from 0 to 1. For others set `kind`.")
        if not all(abs(score or 0) < float("inf") for score in scores):
            raise InvalidError("A score is not a finite number.")
    if (notes := suggestion.evidence and suggestion.evidence.notes) and len(notes) != len(steps):
        raise InvalidError(f"The evidence has {len(notes)} notes for {len(steps)} steps.")
    check_checks(suggestion.evidence.checks if suggestion.evidence else (), steps)
    return suggestion


def _number(value: Any) -> Any:
    """Data frames write 1 as 1.0 in a list that has a null; people write it as "1"."""
    if type(value) in (float, str) and value in (1, 0, -1, "1", "0", "-1"):
        return int(value)
    return value
