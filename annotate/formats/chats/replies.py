"""A reply that a record keeps in a field of its own, beside the chat."""

from typing import Any

from annotate.formats.chats.parts import is_message, parts_of
from annotate.formats.protocol import Context
from annotate.formats.records import Json
from annotate.formats.tables.columns import REPLY_NAMES
from annotate.formats.translating import renamed


def with_reply(messages: list[Json], others: Json, context: Context) -> tuple[list[Json], Json]:
    """End the chat with the reply. Only one that is mapped takes the place of a last turn."""
    is_mapped = "response" in context.mapping
    name = next((name for name in REPLY_NAMES if _may_be_said(others.get(name))), None)
    said = [] if name is None else _as_messages(others[name])
    if any(part.kind == "reasoning" for part in parts_of(messages[-1])):
        if not is_mapped:
            return messages, others
        *messages, last = messages
        if not said or parts_of(last) != parts_of(said[-1]):
            # Labels that go by message were given to the chat as it was.
            if isinstance(others.get("step_labels"), dict):
                others = renamed(others, {"step_labels": "replaced_step_labels"})
            others = others | {"replaced_reply": last}
    # Preference data repeats the whole chat in each reply.
    is_whole = said and any(part.kind in ("system", "user_turn") for part in parts_of(said[0]))
    return said if is_whole else messages + said, {k: v for k, v in others.items() if k != name}


def _may_be_said(value: Any) -> bool:
    """A number in `generation` counts rounds."""
    return bool(value) and isinstance(value, str | list | dict)


def _as_messages(reply: Any) -> list[Json]:
    said = reply if isinstance(reply, list) else [reply]
    return [each if is_message(each) else {"role": "assistant", "content": each} for each in said]
