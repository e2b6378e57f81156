"""Compare answers that are words or option letters."""

import re

from inference.grading.numerals import NUMBER_NAMES
from inference.grading.verdicts import Verdict

_OPTION = re.compile(r"(?i:option |choice )?(?:\( ?([A-Ja-j]) ?\)|([A-J])(?:[.):]|$))(?: (.+))?")
_PHRASE = re.compile(r"[^\W\d_]+(?:(?:[,.]? |'|(?<=\w\w)-)[^\W\d_]+)*!?")
_WORD = re.compile(r"(?<![\\A-Za-z])(?!(?:and|or)\b)[A-Za-z]{4,}|\b(?:is|are|not?|of|the)\b")
_ENVIRONMENT = re.compile(r"\\(?:begin|end|operatorname)\{\w+\}")
_SYNONYMS = {"true": "yes", "false": "no"}
_LONGEST_NAME = 3


def read_option(text: str) -> tuple[str | None, str]:
    """Part "(B) 12" into its letter and the rest."""
    if (match := _OPTION.fullmatch(text)) and not _OPTION.fullmatch(match[3] or ""):
        rest = match[3] or ""
        if not re.match(r"(?:or|and)\b", rest):
            return (match[1] or match[2]).upper(), rest
    return None, text


def has_prose(text: str) -> bool:
    return bool(_WORD.search(_ENVIRONMENT.sub("", text)))


def grade_words(answer: str, reference: str) -> Verdict | None:
    """Return None unless both are words."""
    if not (_PHRASE.fullmatch(answer) and _PHRASE.fullmatch(reference)):
        return None
    given, expected = _words(answer), _words(reference)
    if given == expected:
        return "right"
    if sorted(given) == sorted(expected) and "," in answer + reference:
        return "unknown"  # A list, whose order may or may not matter.
    if len(answer) <= _LONGEST_NAME and sorted(answer) == sorted(reference):
        return None  # A product of variables.
    if len(given) == len(expected) > _LONGEST_NAME and len({*given} - {*expected}) <= 1:
        return "wrong"
    # A longer phrase may say the same in other words.
    is_rephrased = {*given} < {*expected} or {*expected} < {*given}
    is_long = max(len(given), len(expected)) > _LONGEST_NAME
    return "unknown" if is_rephrased or is_long else "wrong"


def _words(text: str) -> list[str]:
    words = re.findall(r"\w+", text.casefold())
    if len(words) > 1 and words[0] in ("a", "an", "the") and len(words[1]) > 1:
        del words[0]
    return [
        str(NUMBER_NAMES.get(word, _SYNONYMS.get(word, word))) for word in words if word != "and"
    ]
