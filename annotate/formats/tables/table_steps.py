"""The shapes in which other people's tables hold a list of steps."""

from itertools import pairwise
from typing import Any

from annotate.errors import InvalidError
from annotate.formats import traces
from annotate.formats.records import Json
from annotate.formats.tables.columns import NUMBERED_STEP

_TEXT_KEYS = ("text", "content", "step_text", "step", "explanation", "reasoning", "description")
_RATING_KEYS = ("rating", "label", "correct", "is_correct")


def take_numbered_steps(fields: Json) -> list[str] | None:
    """Remove the columns `step_1`, `step_2` and so on, and return their texts."""
    texts = [traces.as_text(fields.pop(name)) for name in _numbered(fields)]
    return [text for text in texts if text] or None


def check_no_gap(fields: Json) -> None:
    """Labels may count the columns or the steps, and after an empty cell these differ."""
    for name, following in pairwise(_numbered(fields)):
        if fields[name] in (None, "") and fields[following] not in (None, ""):
            raise InvalidError(
                f"`{name}` is empty but `{following}` is not, so the labels could land on the "
                "wrong steps. Fill the cell, or close the gap and count the labels again."
            )


def _numbered(fields: Json) -> list[str]:
    found = filter(None, map(NUMBERED_STEP.fullmatch, fields))
    return [match[0] for match in sorted(found, key=lambda match: int(match[1]))]


def as_our_steps(steps: list[Any]) -> tuple[list[Any], Json]:
    """Return the texts of steps that are someone else's objects, and their other keys as lists."""
    if traces.are_our_steps(steps) or not all(isinstance(step, dict) for step in steps):
        return steps, {}
    key = next((k for k in _TEXT_KEYS if all(isinstance(s.get(k), str) for s in steps)), None)
    if key is None:
        raise InvalidError("Each step is an object, but it has no `text` or `content`.")
    others = [{k: v for k, v in step.items() if k != key} for step in steps]
    beside: Json = {"step_fields": others} if any(others) else {}
    if rated := next((k for k in _RATING_KEYS if k in steps[0]), None):
        beside["step_labels"] = [step.get(rated) for step in steps]
    return [step[key] for step in steps], beside
