"""Put the parts of a chat's messages together as steps."""

from collections.abc import Iterator
from itertools import groupby

from annotate.formats.chats.parts import Part
from annotate.formats.records import Step, StepKind
from annotate.formats.splitting import SplitRule, split_response
from inference.tool_calls import call_text

_OPEN, _CLOSE = "<think>", "</think>"
_SAID = ("reasoning", "tool_call")


def steps_of_run(parts: list[Part], rule: SplitRule) -> list[Step]:
    """Return thinking in sections, and all that the assistant says and calls at once as a step."""
    kinds = [part.kind for part in parts]
    if kinds.count("reasoning") == 1 and not {"tool_call", "observation", "user_turn"} & set(kinds):
        return [step for part in parts for step in _split(part, rule)]
    parted = [each for part in in_call_order(parts) for each in _thinking_apart(part)]
    steps = []
    for is_said, run in groupby(parted, key=lambda part: part.kind in _SAID):
        if not is_said:
            steps += [step for part in run for step in _split(part, rule)]
        elif (step := _as_one(list(run))).text.strip():
            steps.append(step)
    return steps


def steps_by_message(messages: list[list[Part]]) -> tuple[list[Step], dict[int, int]]:
    """Return a step for each of the assistant's messages, and its index by the message's."""
    ordered = in_call_order([part for parts in messages for part in parts])
    results = (part for part in ordered if part.kind == "observation")
    steps: list[Step] = []
    places = {}
    for index, parts in enumerate(messages):
        if own := [part for part in parts if part.takes_rating]:
            places[index] = len(steps)
            steps.append(_as_one(own))
        context = [next(results) if p.kind == "observation" else p for p in parts]
        steps += [Step(part.text, part.kind) for part in context if not part.takes_rating]
    return steps, places


def in_call_order(parts: list[Part]) -> Iterator[Part]:
    """Results answer the calls just before them. Ids come round again, so they only sort those."""
    places: dict[str, int] = {}
    for is_result, run in groupby(parts, key=lambda part: part.kind == "observation"):
        group = list(run)
        if not is_result:
            ids = [part.call_id for part in group if part.call]
            places = {name: n for n, name in enumerate(ids)} if len(set(ids)) == len(ids) else {}
        elif all(part.call_id in places for part in group):
            group.sort(key=lambda part: places[part.call_id])
        yield from group


def _thinking_apart(part: Part) -> list[Part]:
    thought, closed, rest = part.text.partition(_CLOSE)
    if part.kind != "reasoning" or not closed or not thought.lstrip().startswith(_OPEN):
        return [part]
    return [Part("thinking", thought.lstrip().removeprefix(_OPEN)), Part("reasoning", rest.strip())]


def _split(part: Part, rule: SplitRule) -> list[Step]:
    if part.kind == "reasoning":
        return split_response(part.text, rule).steps
    if part.kind == "thinking":
        sections = split_response(_tagged(part), rule).steps if part.text.strip() else []
        return [Step(section.text, "thinking") for section in sections]
    return [Step(part.text, part.kind)]


def _as_one(parts: list[Part]) -> Step:
    words = "\n\n".join(_tagged(part) for part in parts if part.text.strip())
    calls = [part.call for part in parts if part.call]
    kind: StepKind = "tool_call" if any(part.kind == "tool_call" for part in parts) else "reasoning"
    return Step(call_text(words, calls) if calls else words, kind)


def _tagged(part: Part) -> str:
    is_bare = part.kind == "thinking" and not part.text.lstrip().startswith(_OPEN)
    return f"{_OPEN}{part.text}{_CLOSE}" if is_bare else part.text
