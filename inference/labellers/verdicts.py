"""Read a judge's verdicts: one for each step, in order, or none at all."""

import json
import re
from typing import Literal, NamedTuple

from inference.labellers.protocol import RATING_NAMES

_RATINGS = {name: rating for rating, name in RATING_NAMES.items()}
_LINE = re.compile(
    r"^[\W_]{0,12}step[ _]?(\d{1,6})[^\w\n]{1,12}(correct|neutral|incorrect)"
    # Not "correct calculation, but…", "correct? No", or our own example of the form.
    r"(?!, neutral or)(?=[*_ \t\r]*+(?:$|[-–—:;,.(]|(?:because|since|as)\b))(.*)",
    re.IGNORECASE | re.MULTILINE,
)
_HEADING = re.compile(r"^[^\w\n]{0,12}(?:final )?verdicts[^\w\n]{0,12}$", re.I | re.MULTILINE)
_JSON_LIST = re.compile(r'"verdicts"\s*:\s*(\[[^\[\]]*\])')
_LONGEST_REASON = 400


class Verdict(NamedTuple):
    rating: Literal[1, 0, -1]
    reason: str


def read_verdicts(text: str, steps: list[int]) -> dict[int, Verdict] | None:
    """Return the verdicts by step number. Too few, too many or misnumbered is None."""
    answer = _HEADING.split(text.rpartition("</think>")[2])[-1]
    lines = _LINE.findall(answer)
    # A judge may try out verdicts as it reasons. Its last list is what counts.
    starts = [at for at, line in enumerate(lines) if int(line[0]) == steps[0]]
    given = lines[starts[-1] if len(starts) > 1 else 0 :] or _from_json(answer, steps)
    if [int(number) for number, _, _ in given] != steps:
        return None
    return {
        int(number): Verdict(_RATINGS[word.lower()], _reason(rest)) for number, word, rest in given
    }


def _from_json(answer: str, steps: list[int]) -> list[tuple[int, str, str]]:
    """A project's own prompt may have asked for JSON."""
    try:
        words = [str(word).lower() for word in json.loads(_JSON_LIST.findall(answer)[-1])]
    except (IndexError, ValueError, RecursionError):
        return []
    if len(words) != len(steps) or not set(words) <= set(_RATINGS):
        return []
    return [(number, word, "") for number, word in zip(steps, words, strict=True)]


def _reason(rest: str) -> str:
    reason = re.sub(r"^(?:[\s*.,:;–—]|-(?!\d))+", "", rest).strip()
    return reason if len(reason) <= _LONGEST_REASON else f"{reason[:_LONGEST_REASON]}…"
