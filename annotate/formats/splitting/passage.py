"""A stretch of text, and the places in it where a cut would break no formula or code."""

import re
from bisect import bisect_left
from itertools import pairwise

from inference.spans import spans

BLANK_LINE = re.compile(r"\n[^\S\n]*+\n")
LINE_END = re.compile(r"\n")

_HEADING = re.compile(r"\#{1,3} .*|\*\*[^*\n=]*\*\*:?|[-*_]{3,}|</?\w+>")
_ENDS_A_THOUGHT = re.compile(r"(?:[.!?。]|\$\$|\\\]|\\end\{.*\})\W*\Z")
_OPENS_DISPLAY_MATHS = re.compile(r"\s*(?:\$\$|\\\[|\\begin\{)")
_CLOSING_TAG = re.compile(r"\s*</\w+>")
_SENTENCE_END = re.compile(
    r"""[.!?]["'”’)]{0,2}(?:\*\*)?(?=[^\S\n]++[^\sa-z=+*/×<>.,;:)\-])
    | [。！？](?![。！？])[”’」』）]{0,2}""",
    re.VERBOSE,
)
# A full stop that ends no sentence: an abbreviation's, a list number's, or one of an ellipsis.
_FALSE_STOP = re.compile(
    r"""(?: \b(?:e\.g|i\.e|cf|vs|approx|resp|[Ee]qs?|[Ff]ig|Mrs?|Ms|Dr|Prof|St)
    | (?:^|\bStep)[ \t*\#]*\d{1,3} | \. )\.\**\Z""",
    re.VERBOSE | re.MULTILINE,
)


def is_inside(at: int, ranges: list[tuple[int, int]]) -> bool:
    before = bisect_left(ranges, (at, 0))
    return before > 0 and at < ranges[before - 1][1]


class Passage:
    """Each method returns places in order."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._unbreakable = [(span.start, span.end) for span in spans(text)]

    def starts_of(self, pattern: re.Pattern[str]) -> list[int]:
        found = (match.start() for match in pattern.finditer(self.text))
        return [at for at in found if not is_inside(at, self._unbreakable)]

    def sentence_ends(self) -> list[int]:
        """Return those within a line."""
        found = (match.end() for match in _SENTENCE_END.finditer(self.text))
        return [
            at
            for at in found
            if not is_inside(at, self._unbreakable)
            and not _FALSE_STOP.search(self.text, max(0, at - 16), at)
        ]

    def worthwhile(self, cuts: list[int]) -> list[int]:
        """Drop each cut that would leave a step with nothing in it to rate."""
        last = len(self.text.rstrip())
        return [
            end
            for start, end in pairwise([0, *sorted(cuts)])
            if end < last and not self._only_leads_on(start, end)
        ]

    def _only_leads_on(self, start: int, end: int) -> bool:
        """A heading, or the words before a formula, say nothing that could be rated alone."""
        piece = self.text[start:end].strip()
        if not piece or _HEADING.fullmatch(piece) or _CLOSING_TAG.match(self.text, end):
            return True
        introduces = _OPENS_DISPLAY_MATHS.match(self.text, end) is not None
        return introduces and not _ENDS_A_THOUGHT.search(piece[-40:])
