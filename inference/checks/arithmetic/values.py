"""Rational arithmetic that carries its own uncertainty and refuses unbounded work."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

from inference.numerals import Numeral, parse_numeral

MAX_BITS = 8192
MAX_COUNT = 3000  # the largest n in n! and in "n choose k"
MAX_ROOT = 12
_ROOT_SCALE = 10**30


class UncheckableError(Exception):
    """The text is not arithmetic, has no real value, or would cost too much to work out."""


@dataclass(frozen=True, slots=True)
class Value:
    """A number within `error` of `centre`. Only roots, π and rounded decimals bring an error."""

    centre: Fraction
    error: Fraction = Fraction(0)

    def __post_init__(self) -> None:
        if _bits(self.centre) > MAX_BITS or (self.error and _bits(self.error) > MAX_BITS):
            raise UncheckableError

    def __neg__(self) -> "Value":
        return Value(-self.centre, self.error)

    def __add__(self, other: "Value") -> "Value":
        error = self.error + other.error if other.error else self.error
        return Value(self.centre + other.centre, error)

    def __sub__(self, other: "Value") -> "Value":
        return self + -other

    def __mul__(self, other: "Value") -> "Value":
        centre = self.centre * other.centre
        if not (self.error or other.error):
            return Value(centre)
        largest = (abs(self.centre) + self.error) * (abs(other.centre) + other.error)
        return Value(centre, largest - abs(centre))

    def __truediv__(self, other: "Value") -> "Value":
        size = abs(other.centre)
        if size <= other.error:
            raise UncheckableError
        if not (self.error or other.error):
            return Value(self.centre / other.centre)
        return self * Value(1 / other.centre, 1 / (size - other.error) - 1 / size)

    def __pow__(self, exponent: "Value") -> "Value":
        times, degree = exponent.centre.as_integer_ratio()
        if exponent.error or not (times or self.centre):
            raise UncheckableError
        base = self.root(degree)
        if abs(times) * (max(_bits(base.centre), _bits(base.error)) - 1) > MAX_BITS:
            raise UncheckableError
        centre = base.centre ** abs(times)
        power = Value(centre, (abs(base.centre) + base.error) ** abs(times) - abs(centre))
        return power if times >= 0 else exactly(1) / power

    def root(self, degree: int) -> "Value":
        if degree == 1:
            return self
        if self.centre < 0 and degree % 2:
            return -(-self).root(degree)
        if not 1 < degree <= MAX_ROOT or self.centre < self.error:
            raise UncheckableError
        root = _root(self.centre, degree)
        if not self.error:
            return root
        lowest = _root(self.centre - self.error, degree)
        return Value(root.centre, root.centre - lowest.centre + Fraction(2, _ROOT_SCALE))

    def whole(self) -> int:
        if self.error or self.centre.denominator != 1:
            raise UncheckableError
        return self.centre.numerator

    def rounded(self, direction: Callable[[Fraction], int]) -> "Value":
        low, high = direction(self.centre - self.error), direction(self.centre + self.error)
        return Value(Fraction(direction(self.centre)), Fraction(high - low))

    def meets(self, other: "Value") -> bool:
        if self.centre == other.centre:
            return True
        return abs(self.centre - other.centre) <= self.error + other.error


def exactly(number: int | Fraction) -> Value:
    return Value(Fraction(number))


def factorial(n: Value) -> Value:
    return exactly(math.factorial(_count(n)))


def binomial(n: Value, k: Value) -> Value:
    return exactly(math.comb(_count(n), _count(k)))


def _count(value: Value) -> int:
    if not 0 <= value.whole() <= MAX_COUNT:
        raise UncheckableError
    return value.whole()


def _bits(number: Fraction) -> int:
    top, bottom = number.as_integer_ratio()
    return (abs(top) | bottom).bit_length()


def _root(number: Fraction, degree: int) -> Value:
    top, bottom = number.as_integer_ratio()
    scaled = top * bottom ** (degree - 1) * _ROOT_SCALE**degree
    if scaled.bit_length() > MAX_BITS:
        raise UncheckableError
    root, step = _whole_root(scaled, degree), Fraction(1, bottom * _ROOT_SCALE)
    return Value(root * step, Fraction(0) if root**degree == scaled else step)


def _whole_root(number: int, degree: int) -> int:
    """Return the root rounded down, by Newton's method from above."""
    root = 1 << -(-number.bit_length() // degree)
    while root**degree > number:
        root = ((degree - 1) * root + number // root ** (degree - 1)) // degree
    return root


# The error takes in 3.14 and 22/7, which writers put for it without saying so.
PI = Value(Fraction("3.14159265358979323846"), Fraction("0.0016"))


# Written numbers, and how precise they claim to be


MAX_DIGITS = 100

_PADDED = re.compile(r"0\d")  # a time of day, or the last digits of something


@lru_cache(2**12)  # small numbers recur in any text
def numeral_value(text: str, *, may_be_rounded: bool = False) -> Value:
    """Read a number. A decimal such as 0.33 or 1.414 may stand for a longer one; 0.25 does not."""
    if text == "π":
        return PI
    if text.isdecimal() and text[0] != "0" and len(text) <= MAX_DIGITS:
        return exactly(int(text))
    numeral = _parse(text)
    is_rounded = numeral.has_ellipsis or (may_be_rounded and _looks_rounded(numeral.places))
    if is_rounded and not numeral.repeating:
        return Value(numeral.value, numeral.last_place)
    return Value(numeral.value)


def last_place(text: str, *, is_estimate: bool) -> Fraction:
    """Return the worth of the last digit that counts: 1/100 for 2.50, and 100 for "about 1200"."""
    whole, places, repeating, _ = numeral = _parse(text)
    if is_estimate and not (places or repeating):
        return Fraction(10 ** (len(whole) - len(whole.rstrip("0") or "0")))
    return Fraction(0) if repeating else numeral.last_place


def numeral_text(text: str) -> str:
    if "overline" not in text:
        return text
    whole, places, repeating, _ = _parse(text)
    return f"{whole}.{places}{repeating * 3}…"


def _looks_rounded(places: str) -> bool:
    digits = places.strip("0")  # 0.04 and 0.005 are rates, and 2.50 is a price
    return len(digits) > 1 and (digits[-1] != "5" or len(digits) > 3)


def _parse(text: str) -> Numeral:
    if len(text) <= MAX_DIGITS and not _PADDED.match(text):
        with suppress(ValueError):
            return parse_numeral(text)
    raise UncheckableError
