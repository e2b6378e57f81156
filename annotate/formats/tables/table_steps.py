"""The shapes in which other people's tables hold a list of steps."""

from typing import Any

from annotate.errors import InvalidError
from annotate.formats import traces
from annotate.formats.records import Json
from annotate.formats.tables.columns import NUMBERED_STEP

_TEXT_KEYS = ("text", "content", "step_text", "step", "explanation", "reasoning", "description")
_RATING_KEYS = ("rating", "label", "correct", "is_correct")


def take_numbered_steps(fields: Json) -> list[str] | None:
    """Remove the columns `step_1`, `step_2` and so on, and return their texts."""
    found = sorted(filter(None, map(NUMBERED_STEP.fullmatch, fields)), key=lambda m: int(m[1]))
    texts = [traces.as_text(fields.pop(match[0])) for match in found]
    return [text for text in texts if text] or None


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
