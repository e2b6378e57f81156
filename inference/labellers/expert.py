"""Score how like the reference solution each step is. Similarity is not truth, so none is rated."""

import asyncio
import re
from collections import Counter
from difflib import SequenceMatcher
from typing import NamedTuple

from inference.evidence import Evidence
from inference.labellers.protocol import Finding, Labeller, LabellerTrace, NoSettings, Resources
from inference.text import spans

_SUMMARY = "Similarity to the reference solution. A wrong step can be very like a right one."
_WORTH_QUOTING, _LONGEST_QUOTE = 0.25, 600


_TOKEN = re.compile(r"\d+(?:\.\d+)?|[^\W\d_]+|[-+*/=<>^]")
_BREAK = re.compile(r"\n+|(?<=[.!?])[ ]+(?=[A-Z])")
# GSM8K repeats each calculation in these brackets.
_CALCULATOR = re.compile(r"<<[^<>]{0,200}>>")
_MOST_PARTS_A_STEP = 3
# These keep the work on one trace to seconds.
_MOST_PARTS, _MOST_TOKENS = 200, 600


async def label(trace: LabellerTrace, settings: NoSettings, resources: Resources) -> Finding:
    steps = [trace.steps[number - 1] for number in trace.positions]
    if not (found := await asyncio.to_thread(_align, steps, trace.reference_solution or "")):
        return Finding(abstention="no_solution")
    matches = dict(zip(trace.positions, found, strict=True))
    notes = {
        number: f"The reference has: {match.passage}"
        for number, match in matches.items()
        if match.similarity >= _WORTH_QUOTING and len(match.passage) <= _LONGEST_QUOTE
    }
    return Finding(
        scores=trace.by_step({number: match.similarity for number, match in matches.items()}),
        evidence=Evidence(_SUMMARY, trace.by_step(notes)),
    )


class _Match(NamedTuple):
    passage: str
    similarity: float


def _align(steps: list[str], reference: str) -> list[_Match]:
    """Match each step with the part of the reference that it is most like, keeping the order."""
    parts = _parts(reference)[:_MOST_PARTS]
    if not (parts and steps):
        return []
    # By the part that they start at.
    passages = [
        [" ".join(parts[start : start + n + 1]) for n in range(_MOST_PARTS_A_STEP)]
        for start in range(len(parts))
    ]
    bags = {text: Counter(_tokens(text)) for each in passages for text in each}
    # For each start: the best total of the steps so far that goes no further, and its choices.
    best: list[tuple[float, tuple[str, ...]]] = [(0, ())] * len(parts)
    for step in steps:
        bag = Counter(_tokens(step))
        overlaps = {text: _overlap(bag, other) for text, other in bags.items()}
        for start, (total, chosen) in enumerate(best):
            nearest = max(passages[start], key=overlaps.__getitem__)
            best[start] = (total + overlaps[nearest], (*chosen, nearest))
            if start and best[start - 1][0] >= best[start][0]:
                best[start] = best[start - 1]
    pairs = zip(steps, best[-1][1], strict=True)
    return [_Match(passage, _similarity(step, passage)) for step, passage in pairs]


def _parts(reference: str) -> list[str]:
    """Cut at line and sentence ends, but not inside a formula."""
    text = _CALCULATOR.sub("", reference)
    inside = {at for span in spans(text) for at in range(span.start, span.end)}
    cuts = [0, *(cut.end() for cut in _BREAK.finditer(text) if cut.start() not in inside)]
    pieces = (text[start:end].strip() for start, end in zip(cuts, [*cuts[1:], None], strict=True))
    return list(filter(_tokens, pieces))


def _tokens(text: str) -> list[str]:
    return _TOKEN.findall(_CALCULATOR.sub("", text).lower())[:_MOST_TOKENS]


def _overlap(one: Counter[str], other: Counter[str]) -> float:
    """An upper bound on the similarity, and far quicker."""
    return 2 * (one & other).total() / (one.total() + other.total())


def _similarity(step: str, passage: str) -> float:
    """Twice the tokens that match, in order, over all tokens."""
    return SequenceMatcher(None, _tokens(step), _tokens(passage), autojunk=False).ratio()


LABELLER = Labeller(
    "Expert match",
    "Matches each step to the reference solution, and shows how similar they are. "
    "It rates nothing, and needs no model.",
    "similarity",
    NoSettings,
    label,
    reveals_reference=True,
    abstentions={"no_solution": "no reference solution"},
)
