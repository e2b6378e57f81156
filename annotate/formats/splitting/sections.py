"""Group the paragraphs of long thinking into sections that a person can rate."""

import re
from bisect import bisect_left, bisect_right
from itertools import pairwise
from math import log2

from annotate.formats.splitting.passage import BLANK_LINE, LINE_END, Passage

# Thinking with no more paragraphs than this keeps them, unless one of them is a wall of text.
_FEW_PARAGRAPHS, _WALL = 20, 3000
# Sections grow with the thinking, so that there are about this many, within a readable length.
_SECTIONS, _SHORTEST_AIM, _LONGEST_AIM = 26, 400, 1300

_TURN = re.compile(
    r"""\s*+(?: (?:(?:but|oh|no|okay|ok),?\ )?(?:wait|hold\ on|actually)\b | alternatively\b | hm+\b
    | (?:(?:but|now|so|okay),?\ )?let(?:\ me|['’]s|\ us)\ (?:just\ |also\ )?
      (?:(?:double|cross)[-\ ]?check|check|verify|confirm|make\ sure|test|try|think|step\ back
        |go\ back|start\ over|re-?(?:check|consider|think|examine|visit|calculate|compute|cap))
    | another\ (?:way|approach|idea|thought|method) | on\ second\ thought | just\ to\ (?:be|make)
    | to\ (?:verify|confirm|double) | (?:or\ |but\ )?(?:maybe|perhaps)\b | \*\*final\ answer
    | (?:不过|但是?)?(?:等等|等一下|慢着|不对|或者|或许|也许|嗯|哦|换[个一]|另一[种个]
      |(?:让我们?|我)?再?(?:检查|验证|确认|想想|重新)) )""",
    re.IGNORECASE | re.VERBOSE,
)
_MOVES_ON = re.compile(
    r"""\s*+(?: (?:now|next|okay|ok|alright|but|however|first|second|third|finally|similarly|let
        |suppose|consider|case|step)\b | \#+[ ]
    | 现在|接下来|首先|其次|最后|不过|但是|然而|假设|好 )""",
    re.IGNORECASE | re.VERBOSE,
)
_CARRIES_ON = re.compile(
    r"\s*+(?:[a-z\d=+\-(\\$]|(?:So|Thus|Therefore|Hence|Then|Which|And)\b|所以|因此|于是|那么|即)"
)
# What a cut costs, in the same unit as a section of twice or half the length aimed at.
_AT_LINE, _AT_SENTENCE, _AFTER_COLON = 1.5, 2.5, 3.0
_OPENINGS = ((_TURN, 0.0), (_MOVES_ON, 1.0), (_CARRIES_ON, 3.0))
_PLAIN_OPENING = 1.8


def section_cuts(passage: Passage) -> list[int]:
    text = passage.text
    paragraphs = passage.worthwhile(passage.starts_of(BLANK_LINE))
    lines = passage.worthwhile(passage.starts_of(LINE_END))
    natural = paragraphs or lines
    longest = max(end - start for start, end in pairwise([0, *natural, len(text)]))
    if len(natural) < _FEW_PARAGRAPHS and longest <= _WALL:
        return natural
    breaks = (
        dict.fromkeys(passage.sentence_ends(), _AT_SENTENCE)
        | dict.fromkeys(lines, _AT_LINE)
        | dict.fromkeys(natural, 0.0)
    )
    costs = {at: cost + _cost_of_wording(text, at) for at, cost in breaks.items()}
    aim = min(max(len(text) // _SECTIONS, _SHORTEST_AIM), _LONGEST_AIM)
    return _cheapest_cuts(costs, len(text), aim)


def _cost_of_wording(text: str, at: int) -> float:
    opening = next((cost for words, cost in _OPENINGS if words.match(text, at)), _PLAIN_OPENING)
    leads_in = text[max(0, at - 4) : at].rstrip().endswith((":", "：", ","))
    return opening + _AFTER_COLON * leads_in


def _cheapest_cuts(costs: dict[int, float], length: int, aim: int) -> list[int]:
    """End each section at the best place within reach, or failing that at the next one."""
    least, most = aim // 3, aim * 2
    places = sorted(at for at in costs if at <= length - least)
    cuts: list[int] = []
    start = 0
    while length - start > aim * 1.5:
        first = bisect_left(places, start + least)
        within_reach = places[first : max(bisect_right(places, start + most), first + 1)]
        if not within_reach:
            break
        _, start = min((costs[at] + log2((at - start) / aim) ** 2, at) for at in within_reach)
        cuts.append(start)
    return cuts
