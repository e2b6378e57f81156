"""Tell a model's thinking from its final response, whatever became of the tags."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from annotate.formats.records import StepKind
from annotate.formats.splitting.passage import is_inside
from inference.spans import spans

_NAME = r"(?:(?:seed:)?think|thinking|thoughts?|reasoning|scratchpad)"
_TAG = re.compile(
    rf"""(?P<opener> <{_NAME}> | \[THINK\] | ◁think▷ | <\|begin_of_thought\|>
        | (?:<\|start\|>assistant)?<\|channel\|>analysis<\|message\|> )
    | </{_NAME}> | \[/THINK\] | ◁/think▷ | <\|end_of_thought\|>
    | (?:<\|end\|>)?(?:<\|start\|>assistant)?<\|channel\|>final<\|message\|>""",
    re.IGNORECASE | re.VERBOSE,
)
_WORDS_BEFORE = re.compile(r"""(?:[\w,>] |["'“‘(])\Z""")
_WORDS_AFTER = re.compile(r""" [a-z]| ?</think|[.,"'”’)]""")

# A written-up solution may check itself, but it hardly ever hesitates.
_HESITATION = re.compile(
    r"""(?:^|[.!?]\ )(?: (?:(?:But|Oh|No),?\ w|W)ait(?:[,.!—…]|\ a\ (?:sec|min|mom)) | Hm+\b
        | Hold\ on\b | (?:Alternatively,|But|Or)\ (?:maybe|perhaps)\b )
    | (?:^|[。？！])(?:不过|但是?)?(?:等等|等一下|嗯|不对|慢着|哦)[，。,！…]""",
    re.MULTILINE | re.VERBOSE,
)
_MUSING_START = re.compile(r"\s*(?:(?:Okay|Alright|Hm+)[,.]|(?:嗯|好的?)[，,])")
_SHORTEST_MONOLOGUE = 1500
_HESITATIONS, _HESITATIONS_AFTER_MUSING_START = 8, 3
# Reasoning models end their thinking like this, and then write the solution up.
_SIGN_OFF = re.compile(
    r"^\*\*Final Answer\*\*\s++.{0,200}?\\boxed.*+(?:\n\\\]|\n\$\$)?", re.MULTILINE
)


class Part(NamedTuple):
    kind: StepKind
    start: int
    end: int


def parts_of(response: str) -> Iterator[Part]:
    """Yield the stretches of thinking and of response in order. Only tags lie between them."""
    at, is_open = 0, False
    for tag in _tags(response):
        is_thinking = is_open or not tag["opener"]
        yield Part("thinking" if is_thinking else "reasoning", at, tag.start())
        at, is_open = tag.end(), bool(tag["opener"])
    if is_open or (at == 0 and _is_monologue(response)):
        end = _end_of_thinking(response, at)
        yield Part("thinking", at, end)
        at = end
    yield Part("reasoning", at, len(response))


def _tags(text: str) -> list[re.Match[str]]:
    """Leave out tags that are only spoken of, unless nothing else would close the thinking."""
    found = list(_TAG.finditer(text))
    if not found:
        return []
    # A fence that is never closed runs to the end, and must not hide the tags after it.
    code = [
        (span.start, span.end)
        for span in spans(text)
        if span.end < len(text) or text.rstrip().endswith(("`", "~"))
    ]
    tags = [tag for tag in found if not is_inside(tag.start(), code) and not _is_mentioned(tag)]
    if tags and tags[-1]["opener"]:
        tags += [tag for tag in found if not tag["opener"] and tag.start() > tags[-1].start()][:1]
    return tags


def _is_mentioned(tag: re.Match[str]) -> bool:
    text, start = tag.string, tag.start()
    before = _WORDS_BEFORE.search(text, max(0, start - 2), start)
    if before is None or (tag["opener"] and before[0] == "> "):
        return False
    return _WORDS_AFTER.match(text, tag.end()) is not None


def _is_monologue(text: str) -> bool:
    if len(text) < _SHORTEST_MONOLOGUE:
        return False
    needed = _HESITATIONS_AFTER_MUSING_START if _MUSING_START.match(text) else _HESITATIONS
    return len(_HESITATION.findall(text)) >= needed


def _end_of_thinking(text: str, start: int) -> int:
    """With no closing tag, it ends at the first sign-off after the last hesitation, if any."""
    last_doubt = max((match.end() for match in _HESITATION.finditer(text, start)), default=start)
    sign_off = _SIGN_OFF.search(text, last_doubt)
    if sign_off is None:
        return len(text)
    unbreakable = [(span.start, span.end) for span in spans(text[start:])]
    return len(text) if is_inside(sign_off.end() - start, unbreakable) else sign_off.end()
