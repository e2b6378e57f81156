"""Cut a raw response into steps, losing no character."""

import re
from bisect import bisect_right
from itertools import pairwise
from typing import NamedTuple

from annotate.formats.spans import spans

_MARK = r"(?:\#{1,6}[ \t]*)?(?:\*\*)?step[ \t]*\d+[ \t]*(?:[:.)\-–—]|\*\*|\r?$)"
_MARKER_AT_LINE_START = re.compile(rf"^[ \t]*{_MARK}", re.IGNORECASE | re.MULTILINE)
_BLANK_LINE = re.compile(r"\n[^\S\n]*\n")
_MARKER_IN_LINE = re.compile(r"(?:\*\*)?\bStep \d+:")
_LINE = re.compile(r"\n")
_HEADING_ALONE = re.compile(r"\s*(?:\#{1,3} [^\n]*|[-*_]{3,})\s*")

# In order of preference, each with the number of places it must match.
_CUTS = ((_MARKER_AT_LINE_START, 2), (_BLANK_LINE, 1), (_MARKER_IN_LINE, 2), (_LINE, 1))


class Splitting(NamedTuple):
    """Steps, and the white space before each of them and after the last."""

    steps: list[str]
    separators: list[str]


def split_response(response: str) -> Splitting:
    """Cut at step markers, else blank lines, else lines; never in a formula or in code."""
    protected = [(span.start, span.end) for span in spans(response)]
    starts = [start for start, _ in protected]

    def is_free(position: int) -> bool:
        before = bisect_right(starts, position - 1)
        return before == 0 or protected[before - 1][1] <= position

    for pattern, needed in _CUTS:
        cuts = [match.start() for match in pattern.finditer(response) if is_free(match.start())]
        if len(cuts) >= needed and len((splitting := _cut(response, cuts)).steps) > 1:
            return splitting
    return _cut(response, [])


def _cut(response: str, cuts: list[int]) -> Splitting:
    steps, separators = [], []
    taken = 0
    for start, end in pairwise([0, *cuts, len(response)]):
        piece = response[start:end]
        # A heading says nothing that could be rated, so it joins what follows.
        if end < len(response) and (not piece.strip() or _HEADING_ALONE.fullmatch(piece)):
            continue
        pending = response[taken:end]
        if step := pending.strip():
            space = pending[: len(pending) - len(pending.lstrip())]
            steps.append(step)
            separators.append(space)
            taken += len(space) + len(step)
    return Splitting(steps, [*separators, response[taken:]])
