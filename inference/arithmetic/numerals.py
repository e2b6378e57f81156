"""Read a written number, and how precise it claims to be."""

import re
from fractions import Fraction

from inference.arithmetic.values import PI, UncheckableError, Value

MAX_DIGITS = 100

_PADDED = re.compile(r"0\d")  # a time of day, or the last digits of something
_NUMERAL = re.compile(r"([\d,]*)\.?(\d*)(?:\\overline\{(\d+)\})?(\.\.\.|…)?")


def numeral_value(text: str, *, may_be_rounded: bool = False) -> Value:
    """Read a number. A decimal such as 0.33 or 1.414 may stand for a longer one; 0.25 does not."""
    if text == "π":
        return PI
    whole, places, repeating, goes_on = _parts(text)
    step = Fraction(1, 10 ** len(places))
    value = int(whole + places or "0") * step
    if repeating:
        return Value(value + step * Fraction(int(repeating), 10 ** len(repeating) - 1))
    if goes_on or (may_be_rounded and _looks_rounded(places)):
        return Value(value, step)
    return Value(value)


def last_place(text: str, *, is_estimate: bool) -> Fraction:
    """Return the worth of the last digit that counts: 1/100 for 2.50, and 100 for "about 1200"."""
    whole, places, repeating, _ = _parts(text)
    if is_estimate and not (places or repeating):
        return Fraction(10 ** (len(whole) - len(whole.rstrip("0") or "0")))
    return Fraction(0 if repeating else 1, 10 ** len(places))


def numeral_text(text: str) -> str:
    if "overline" not in text:
        return text
    whole, places, repeating, _ = _parts(text)
    return f"{whole}.{places}{repeating * 3}…"


def _looks_rounded(places: str) -> bool:
    digits = places.strip("0")  # 0.04 and 0.005 are rates, and 2.50 is a price
    return len(digits) > 1 and (digits[-1] != "5" or len(digits) > 3)


def _parts(text: str) -> tuple[str, str, str, str]:
    match = _NUMERAL.fullmatch(text)
    if not match or len(text) > MAX_DIGITS or _PADDED.match(text):
        raise UncheckableError
    whole, places, repeating, goes_on = match.groups("")
    return whole.replace(",", ""), places, repeating, goes_on
