"""The ways to cut a passage that need no pattern from the user."""

import re
from collections.abc import Callable
from itertools import pairwise

from annotate.formats.splitting.passage import BLANK_LINE, LINE_END, Passage, is_inside
from annotate.formats.splitting.rules import Method

# A marked step longer than this is cut again at its blank lines: a text that runs to pages
# often has a "Step 1" somewhere in it.
_LONG_STEP = 2000

_MARK = r"""(?:\#{1,6}[ \t]*)?(?:\*\*)?
    (?: step[ \t]*+\d++[ \t]*+(?:[:.)\-–—]|\*\*|\r?$)
    | 步骤[ \t]*+[\d一二三四五六七八九十]++ | 第[\d一二三四五六七八九十]++步 )"""
_MARKER_AT_LINE_START = re.compile(rf"^[ \t]*+{_MARK}", re.IGNORECASE | re.MULTILINE | re.VERBOSE)
_MARKER_IN_LINE = re.compile(r"(?:\*\*)?\bStep \d+:")
_NUMBERED_LINE = re.compile(r"^(?:\*\*)?\d+[.)] ", re.MULTILINE)


def _automatic(passage: Passage) -> list[int]:
    """Cut at step markers, else blank lines, else lines."""
    length = len(passage.text)
    blank_lines = passage.starts_of(BLANK_LINE)
    markers, inline_markers = map(passage.starts_of, (_MARKER_AT_LINE_START, _MARKER_IN_LINE))
    choices = [
        markers + _within_long_steps(blank_lines, markers, length) if len(markers) > 1 else [],
        blank_lines + _if_one_list(passage.starts_of(_NUMBERED_LINE), blank_lines, length),
        inline_markers if len(inline_markers) > 1 else [],
        passage.starts_of(LINE_END),
    ]
    return next(filter(None, map(passage.worthwhile, choices)), [])


def _at_markers(passage: Passage) -> list[int]:
    choices = map(passage.starts_of, (_MARKER_AT_LINE_START, _MARKER_IN_LINE, _NUMBERED_LINE))
    # A lone marker may be the first of several on one line, so the others get their turn.
    found = list(filter(None, choices))
    return next((cuts for cuts in found if len(cuts) > 1), found[0] if found else [])


def _at_sentences(passage: Passage) -> list[int]:
    return passage.worthwhile(passage.starts_of(LINE_END) + passage.sentence_ends())


def _within_long_steps(places: list[int], cuts: list[int], length: int) -> list[int]:
    long = [(a, b) for a, b in pairwise([0, *cuts, length]) if b - a > _LONG_STEP]
    return [at for at in places if is_inside(at, long)]


def _if_one_list(items: list[int], blank_lines: list[int], length: int) -> list[int]:
    """Where most of a response is one numbered list, its items are the steps."""
    start, end = max(pairwise([0, *blank_lines, length]), key=lambda p: p[1] - p[0])
    inside = [at for at in items if start <= at < end]
    return inside if len(inside) > 1 and end - inside[0] > length / 2 else []


METHODS: dict[Method, Callable[[Passage], list[int]]] = {
    "auto": _automatic,
    "markers": _at_markers,
    "blank_lines": lambda passage: passage.starts_of(BLANK_LINE),
    "lines": lambda passage: passage.starts_of(LINE_END),
    "sentences": _at_sentences,
}
