"""The numbers that a text mentions, and those that it works out."""

import re
from fractions import Fraction

_DIGITS = r"\d{1,3}(?:(?:,|\{,\})\d{3}){1,9}(?!\d)|\d{1,30}"
_NUMBER = re.compile(
    rf"""\\[dt]?frac\{{(?P<over>\d{{1,30}})\}}\{{(?P<under>[1-9]\d{{0,29}})\}}
    | (?<![\d.])(?P<plain>(?:{_DIGITS})(?:\.\d{{1,30}})?|\.\d{{1,30}})""",
    re.VERBOSE,
)
_AFTER_EQUALS = re.compile(r"(?:=|≈|\\approx|\\boxed\{)(?:[\s$€£*&-]|\\\$){0,8}")
# In "= 3 + 4 = 7" the 3 is not yet a result.
_GOES_ON = re.compile(
    r"[ \t]*(?:[-+*/×÷·x][ \t]*[\d($\\]|\^|\\(?:times|cdot|div|sqrt|frac|pi))|[a-z(]\b"
)


def numbers_in(text: str) -> frozenset[Fraction]:
    """Signs are ignored, for a minus is as often a subtraction."""
    return frozenset(map(_value, _NUMBER.finditer(text)))


def results_in(text: str) -> dict[Fraction, str]:
    """Return the values that calculations end on, each with the way it is written."""
    found = (_NUMBER.match(text, sign.end()) for sign in _AFTER_EQUALS.finditer(text))
    return {
        _value(number): number["plain"] or f"{number['over']}/{number['under']}"
        for number in found
        if number and not _GOES_ON.match(text, number.end())
    }


def _value(number: re.Match[str]) -> Fraction:
    if number["plain"]:
        return Fraction(re.sub(r"[{,}]", "", number["plain"]))
    return Fraction(int(number["over"]), int(number["under"]))
