"""Read a written number, and how precise it claims to be."""

import re
from fractions import Fraction

from inference.arithmetic.values import PI, UncheckableError, Value

MAX_DIGITS = 100

_NUMERAL = re.compile(r"([\d,]*)\.?(\d*)(?:\\overline\{(\d+)\})?(\.\.\.|…)?")


def numeral_value(text: str, *, may_be_rounded: bool) -> Value:
    """Read a number. A decimal such as 0.33 or 1.414 may stand for a longer one; 0.25 does not."""
    if text == "π":
        return PI
    whole, places, repeating, goes_on = _parts(text)
    step = Fraction(1, 10 ** len(places))
    value = int(whole + places or "0") * step
    if repeating:
        return Value(value + step * Fraction(int(repeating), 10 ** len(repeating) - 1))
    digits = places.rstrip("0")
    looks_rounded = len(digits) > 2 or (len(digits) == 2 and digits[-1] != "5")
    if goes_on or (may_be_rounded and looks_rounded and len(digits.lstrip("0") + whole) > 2):
        return Value(value, step)
    return Value(value)


def last_place(text: str, *, zeros_count: bool) -> Fraction:
    """Return the worth of the last digit: 1/100 for 2.50, and for 1200 either 1 or 100."""
    whole, places, repeating, _ = _parts(text)
    if repeating:
        return Fraction(0)
    if places or zeros_count:
        return Fraction(1, 10 ** len(places))
    return Fraction(10 ** (len(whole) - len(whole.rstrip("0") or "0")))


def numeral_text(text: str) -> str:
    if "overline" not in text:
        return text
    whole, places, repeating, _ = _parts(text)
    return f"{whole}.{places}{repeating * 3}..."


def _parts(text: str) -> tuple[str, str, str, str]:
    match = _NUMERAL.fullmatch(text)
    if not match or len(text) > MAX_DIGITS:
        raise UncheckableError
    whole, places, repeating, goes_on = match.groups("")
    return whole.replace(",", ""), places, repeating, goes_on
