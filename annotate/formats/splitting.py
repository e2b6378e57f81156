"""Cut a raw response into steps, losing no character."""

import re
from bisect import bisect_left
from itertools import pairwise
from typing import Literal, NamedTuple

from msgspec import Struct

from annotate.formats.records import Step
from annotate.formats.spans import spans

# A marked step longer than this is cut again at its blank lines: thinking that runs to pages
# often has a "Step 1" somewhere in it.
LONG_STEP = 2000

_MARK = r"(?:\#{1,6}[ \t]*)?(?:\*\*)?step[ \t]*\d+[ \t]*(?:[:.)\-–—]|\*\*|\r?$)"
_MARKER_AT_LINE_START = re.compile(rf"^[ \t]*{_MARK}", re.IGNORECASE | re.MULTILINE)
_MARKER_IN_LINE = re.compile(r"(?:\*\*)?\bStep \d+:")
_NUMBERED_LINE = re.compile(r"^(?:\*\*)?\d+[.)] ", re.MULTILINE)
_BLANK_LINE = re.compile(r"\n[^\S\n]*\n")
_LINE = re.compile(r"\n")
_HEADING = re.compile(r"\#{1,3} .*|\*\*[^*\n=]*\*\*:?|[-*_]{3,}|</?\w+>")
_ENDS_A_THOUGHT = re.compile(r"(?:[.!?。]|\$\$|\\\]|\\end\{.*\})\W*\Z")
_OPENS_DISPLAY_MATHS = re.compile(r"\s*(?:\$\$|\\\[|\\begin\{)")


Method = Literal["auto", "markers", "blank_lines", "lines", "sentences", "pattern"]


class SplitRule(Struct, frozen=True):
    method: Method = "auto"
    # With the method `pattern`, the regular expression at whose matches a step starts.
    pattern: str = ""


class Splitting(NamedTuple):
    """Steps, and the white space before each of them and after the last."""

    steps: list[Step]
    separators: list[str]


def split_response(response: str, rule: SplitRule) -> Splitting:
    """Cut at step markers, else blank lines, else lines; never in a formula or in code."""
    protected = [(span.start, span.end) for span in spans(response)]

    def places(pattern: re.Pattern[str]) -> list[int]:
        found = (match.start() for match in pattern.finditer(response))
        return [at for at in found if not _is_inside(at, protected)]

    blank_lines = places(_BLANK_LINE)
    markers, inline_markers = places(_MARKER_AT_LINE_START), places(_MARKER_IN_LINE)
    choices = [
        markers + _within_long_steps(blank_lines, markers, response) if len(markers) > 1 else [],
        blank_lines + _if_one_list(places(_NUMBERED_LINE), blank_lines, response),
        inline_markers if len(inline_markers) > 1 else [],
        places(_LINE),
    ]
    for cuts in filter(None, choices):
        if len((splitting := _cut(response, sorted(cuts))).steps) > 1:
            return splitting
    return _cut(response, [])


def _is_inside(at: int, ranges: list[tuple[int, int]]) -> bool:
    before = bisect_left(ranges, (at, 0))
    return before > 0 and at < ranges[before - 1][1]


def _within_long_steps(places: list[int], cuts: list[int], response: str) -> list[int]:
    long = [(a, b) for a, b in pairwise([0, *cuts, len(response)]) if b - a > LONG_STEP]
    return [at for at in places if _is_inside(at, long)]


def _if_one_list(items: list[int], blank_lines: list[int], response: str) -> list[int]:
    """Where most of a response is one numbered list, its items are the steps."""
    start, end = max(pairwise([0, *blank_lines, len(response)]), key=lambda p: p[1] - p[0])
    inside = [at for at in items if start <= at < end]
    return inside if len(inside) > 1 and end - inside[0] > len(response) / 2 else []


def _cut(response: str, cuts: list[int]) -> Splitting:
    steps, separators = [], []
    taken = 0
    for start, end in pairwise([0, *cuts, len(response)]):
        if end < len(response) and _only_leads_on(response, start, end):
            continue
        pending = response[taken:end]
        if step := pending.strip():
            space = pending[: len(pending) - len(pending.lstrip())]
            steps.append(Step(step, "reasoning"))
            separators.append(space)
            taken += len(space) + len(step)
    return Splitting(steps, [*separators, response[taken:]])


def _only_leads_on(response: str, start: int, end: int) -> bool:
    """A heading, or the words before a formula, say nothing that could be rated alone."""
    piece = response[start:end].strip()
    if not piece or _HEADING.fullmatch(piece):
        return True
    introduces = _OPENS_DISPLAY_MATHS.match(response, end) is not None
    return introduces and not _ENDS_A_THOUGHT.search(piece[-40:])
