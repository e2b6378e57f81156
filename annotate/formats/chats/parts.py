"""Take a message of any dialect apart: words, thoughts, calls, results and all else."""

import hashlib
import json
import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

from annotate.errors import InvalidError
from annotate.formats.decoding import parse_json
from annotate.formats.records import CONTEXT_KINDS, Json, StepKind
from inference.tool_calls import Call

LONGEST_BASE64 = 10_000
LEFT_OUT = "characters of base64 left out"
_BASE64 = re.compile(rf"(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{{{LONGEST_BASE64 + 1},}}={{0,2}}")
_ROLES: dict[StepKind, tuple[str, ...]] = {
    "user_turn": ("user", "human"),
    "reasoning": ("assistant", "gpt", "model", "ai", "bot", "chatgpt", "agent"),
    "system": ("system", "developer"),
    "tool_call": ("function_call", "tool_call"),
    "observation": ("tool", "function", "observation", "ipython", "function_response"),
}
_KIND_OF_ROLE = {role: kind for kind, roles in _ROLES.items() for role in roles}
_TEXT_TYPES = ("text", "input_text", "output_text", "summary_text", "reasoning_text", "refusal")
_THOUGHT_FIELDS = ("reasoning_content", "reasoning", "thinking")


class Part(NamedTuple):
    kind: StepKind
    text: str = ""
    call: Call | None = None
    # Of a call, or of the call that a result answers. Ids are not always unique.
    call_id: str = ""

    @property
    def takes_rating(self) -> bool:
        return self.kind not in CONTEXT_KINDS


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and ("role" in value or ("from" in value and "value" in value))


def parts_of(message: Json) -> list[Part]:
    if not is_message(message):
        # OpenAI's Responses list calls, results and thoughts beside the messages.
        return list(_block(message, "reasoning"))
    role = str(message.get("role") or message.get("from")).strip().lower()
    content = _first(message, "content", "value", "text")
    kind = _KIND_OF_ROLE.get(role)
    if kind is None:
        return [Part("other", _as_json(message))]
    if kind == "observation":
        return [_result(message, content)]
    if kind == "tool_call":
        return list(_written_calls(content))
    parts = []
    if kind == "reasoning" and (thought := _first(message, *_THOUGHT_FIELDS)):
        parts.append(Part("thinking", _text(thought)))
    blocks = _listed(content or message.get("refusal"))
    parts += _words_joined([part for block in blocks for part in _block(block, kind)], kind)
    calls = _listed(message.get("tool_calls") or message.get("function_call"))
    parts += [part for call in calls for part in _written_calls(call)]
    # Saying nothing is a move too, which may have a label.
    return parts or ([Part(kind)] if kind == "reasoning" else [])


def _block(block: Any, words: StepKind) -> Iterator[Part]:
    if not isinstance(block, dict):
        yield Part(words, _text(block))
        return
    name = str(block.get("type"))
    if _is_text(block):
        yield Part(words, _text(block))
    elif name in _THOUGHT_FIELDS:
        thought = _first(block, "thinking", "text", "value", "content", "summary")
        yield Part("thinking", _text(thought))
    elif name.endswith(("tool_use", "tool_call", "function_call")):
        yield from _written_calls(block.get("value") or block)
    elif name.endswith(("tool_result", "call_output")):
        yield _result(block, _first(block, "content", "output", "value"))
    else:
        yield Part("other", _as_json(block))


def _words_joined(parts: list[Part], words: StepKind) -> Iterator[Part]:
    # A model's text is cut into blocks even in mid-sentence, at each citation.
    joint = "" if words == "reasoning" else "\n\n"
    for kind, run in groupby(parts, key=lambda part: part.kind):
        same = list(run)
        yield from [Part(kind, joint.join(part.text for part in same))] if kind == words else same


def _written_calls(written: Any) -> Iterator[Part]:
    for entry in _listed(_decoded(written)):
        fields = entry if isinstance(entry, dict) else {}
        named = inner if isinstance(inner := fields.get("function"), dict) else fields
        if isinstance(name := named.get("name"), str):
            arguments = _decoded(_first(named, "arguments", "input", "args", "parameters"))
            call = Call(name, {} if arguments is None else arguments)
            yield Part("tool_call", call=call, call_id=str(_first(fields, "call_id", "id")))
        else:
            yield Part("tool_call", _text(entry))


def _result(holder: Json, content: Any) -> Part:
    text = _text(content)
    call_id = str(_first(holder, "tool_call_id", "tool_use_id", "call_id"))
    return Part("observation", f"[error] {text}" if holder.get("is_error") else text, None, call_id)


def _is_text(block: Json) -> bool:
    return block.get("type", "text") in _TEXT_TYPES and isinstance(_words(block), str)


def _words(block: Json) -> Any:
    return _first(block, "text", "value", "refusal")


def _text(content: Any) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, dict) and "type" in content and _is_text(content):
        return str(_words(content))
    if isinstance(content, list) and all(isinstance(b, dict) and "type" in b for b in content):
        return "\n\n".join(map(_text, content))
    return _as_json(content)


def _as_json(value: Any) -> str:
    """The digest keeps apart two chats that differ only in a picture."""

    def summary(data: re.Match[str]) -> str:
        digest = hashlib.sha256(data[0].encode()).hexdigest()[:16]
        return f"[{len(data[0]):,} {LEFT_OUT}, SHA-256 {digest}]"

    return _BASE64.sub(summary, json.dumps(value, ensure_ascii=False))


def _decoded(value: Any) -> Any:
    try:
        return parse_json(value) if isinstance(value, str) else value
    except InvalidError:
        return value


def _first(fields: Json, *names: str) -> Any:
    return next((fields[name] for name in names if fields.get(name) is not None), None)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
