"""The text of a `tool_call` step: the agent's words, then each call as chat models write it."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

_CALL = re.compile(r"^<tool_call>\n(.*)\n</tool_call>$", re.MULTILINE)


class Call(NamedTuple):
    name: str
    # An object, or whatever the agent wrote in its place.
    arguments: Any


def call_text(words: str, calls: Sequence[Call]) -> str:
    written = (json.dumps(call._asdict(), ensure_ascii=False) for call in calls)
    blocks = "\n".join(f"<tool_call>\n{each}\n</tool_call>" for each in written)
    return f"{words}\n\n{blocks}" if words else blocks


def calls_in(text: str) -> tuple[str, list[Call]]:
    """Undo `call_text`. Whatever is not a well-formed call stays among the words."""
    calls = []

    def take(block: re.Match[str]) -> str:
        try:
            call = Call(**json.loads(block[1]))
            # An escape for half a surrogate pair reads as text that no page could hold.
            json.dumps(call, ensure_ascii=False).encode()
        except (ValueError, TypeError, RecursionError):
            return block[0]
        calls.append(call._replace(name=str(call.name)))
        return ""

    return _CALL.sub(take, text).strip(), calls


class Exchange(NamedTuple):
    """A call, with the indexes of its step and of its result."""

    call: Call
    step: int
    result: int | None = None


def exchanges(steps: Sequence[str], kinds: Sequence[str]) -> list[Exchange]:
    """Results follow their calls in order. Runs reuse call ids, so those could not pair them."""
    found: list[Exchange] = []
    waiting = 0
    for at, (text, kind) in enumerate(zip(steps, kinds, strict=True)):
        if kind == "observation" and waiting < len(found):
            found[waiting] = found[waiting]._replace(result=at)
            waiting += 1
        # Calls that got no result before the agent went on will never get one.
        if kind not in ("observation", "other") and not kind == kinds[at - 1] == "tool_call":
            waiting = len(found)
        if kind == "tool_call":
            found += [Exchange(call, at) for call in calls_in(text)[1]]
    return found
