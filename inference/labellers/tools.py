"""Flag faulty tool calls. One that passes may still be the wrong move, so it stays unrated."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from inference.evidence import Evidence
from inference.labellers.protocol import (
    NOTHING_FOUND,
    Finding,
    Labeller,
    LabellerTrace,
    NoSettings,
    Resources,
)
from inference.text import storable_text
from inference.tool_calls import (
    SCHEMA_ERRORS,
    Call,
    DeclaredTools,
    Exchange,
    declared_tools,
    exchanges,
)

_ERROR = re.compile(
    r"\s*(?:\[error\]|<(?:tool_use_)?error>|(?:error|exception|\w{1,40}(?-i:Error|Exception))[ ]?"
    r"(?:\d{3}[ ]?)?:"
    r"|error (?:executing|calling|while)\b|traceback \(most recent call last\))",
    re.IGNORECASE,
)
_NO_ERROR = ("none", "null", "false", "no", "ok", "0")
_LONGEST_QUOTE = 200


async def label(trace: LabellerTrace, settings: NoSettings, resources: Resources) -> Finding:
    made = exchanges(trace.steps, trace.kinds, trace.agents)
    declared = declared_tools(trace.meta)
    schemas = declared.schemas
    if not made:
        return Finding(abstention="no_calls")
    pairs = [(_arguments_of(each.call), schemas.get(each.call.name) or {}) for each in made]
    errors = (
        await resources.call(SCHEMA_ERRORS, pairs) if any(schemas.values()) else [None] * len(made)
    )
    if errors is None:
        return Finding(abstention="out_of_time")
    ratings, notes = {}, defaultdict(list)
    for each, earlier in _repeats(made, trace):
        ratings[each.step + 1] = 0
        notes[each.step + 1].append(f"It repeats step {earlier + 1}, and gets the same reply.")
    for each, schema_error in zip(made, errors, strict=True):
        reply = "" if each.result is None else trace.steps[each.result]
        if fault := _fault_of_call(each.call, declared, schema_error) or _fault_of_reply(
            each.call, reply
        ):
            ratings[each.step + 1] = -1
            notes[each.step + 1].append(storable_text(fault))
    if not ratings:
        return Finding(abstention=NOTHING_FOUND)
    unchecked = (
        "" if schemas else " The record lists no tools, so names and arguments go unchecked."
    )
    return Finding(
        ratings=trace.by_step(ratings),
        scores=trace.by_step({number: (rating + 1) / 2 for number, rating in ratings.items()}),
        evidence=Evidence(
            f"Checks the form of calls, not whether they were wise.{unchecked}",
            trace.by_step(
                {number: " ".join(dict.fromkeys(each)) for number, each in notes.items()}
            ),
        ),
    )


def _arguments_of(call: Call) -> Any:
    """Servers write no arguments in several ways."""
    return {} if call.arguments in (None, "") else call.arguments


def _fault_of_call(call: Call, declared: DeclaredTools, schema_error: str | None) -> str | None:
    if declared.is_whole and call.name not in declared.schemas:
        return f"There is no tool “{call.name[:_LONGEST_QUOTE]}”."
    if not schema_error:
        return None
    if not isinstance(_arguments_of(call), dict):
        return f"The arguments of {call.name} are not a JSON object."
    return f"The arguments do not fit {call.name}: {schema_error}."


def _fault_of_reply(call: Call, reply: str) -> str | None:
    if not (_ERROR.match(reply) or _is_error_object(reply)):
        return None
    return f"{call.name} replied: {' '.join(reply[:_LONGEST_QUOTE].split())}"


def _is_error_object(reply: str) -> bool:
    try:
        fields = json.loads(reply) if reply.lstrip().startswith("{") else {}
    except (ValueError, RecursionError):
        return False
    is_marked = fields.get("isError") is True or fields.get("status") == "error"
    error = fields.get("error")
    return is_marked or (bool(error) and str(error).lower() not in _NO_ERROR)


def _repeats(made: list[Exchange], trace: LabellerTrace) -> Iterator[tuple[Exchange, int]]:
    """A step is pointless if all its calls, and their replies, came since the user last spoke."""
    by_step = defaultdict(list)
    for each in made:
        by_step[each.step].append(each)
    seen: dict[str, int] = {}
    for at, kind in enumerate(trace.kinds):
        if kind == "user_turn":
            seen.clear()
        keys = [
            json.dumps([each.call, trace.steps[each.result]], sort_keys=True)
            for each in by_step[at]
            if each.result is not None
        ]
        if keys and len(keys) == len(by_step[at]) and all(key in seen for key in keys):
            yield by_step[at][0], seen[keys[0]]
        for key in keys:
            seen.setdefault(key, at)


LABELLER = Labeller(
    "Tool check",
    "Flags a tool call if the tool is unknown, its arguments do not fit, it returns an error, "
    "or it only repeats an earlier call. Needs no model.",
    "correctness",
    NoSettings,
    label,
    reads="meta",
    ignores_reference=True,
    abstentions={"no_calls": "no tool calls"},
)
