"""Read and compare plain numbers, exactly."""

import re
from fractions import Fraction

from inference.grading.verdicts import Verdict

GROUPED = r"[1-9]\d{0,2}(?:,\d{3})+"
_DECIMAL = rf"(?:(?:{GROUPED}|[1-9]\d{{0,2}}(?: \d{{3}})+|\d+)(?:\.\d*)?|\.\d+)"
_SCALES = {"hundred": 10**2, "thousand": 10**3, "million": 10**6, "billion": 10**9}
_NAMES = "zero one two three four five six seven eight nine ten eleven twelve"
NUMBER_NAMES = {name: value for value, name in enumerate(_NAMES.split())}

_SCIENTIFIC = re.compile(
    rf"({_DECIMAL})(?:[eE]([-+]?\d{{1,3}})| ?\\(?:times|cdot) ?10\^\{{(-?\d{{1,3}})\}})?"
    rf"(?: ({'|'.join(_SCALES)}))?"
)
_FRACTION = re.compile(
    rf"(?:(\d+) )?({_DECIMAL}) ?/ ?(-?{_DECIMAL})"
    rf"|(\d+)? ?\\frac\{{(-?{_DECIMAL})\}}\{{(-?{_DECIMAL})\}}"
)
# 3,5 and 1.234,5 and 1.234, as much of the world writes 3.5, 1234.5 and 1234.
_CONTINENTAL = re.compile(
    r"(?<![\d,.(\[])(?:[1-9]\d{0,2}(?:\.\d{3})+(?:,\d+)?|\d+,\d+)(?![\d)\]]|[,.]\d)"
)
_REPEATING = re.compile(r"(\d*)\.(\d*)\\overline\{(\d+)\}")
_WITH_PLACES = re.compile(r"[-+]?([\d,]*)\.(\d+)")

# Significant digits at which a decimal may be a rounding, and at which it stands for the value.
_DIGITS_TO_DOUBT = 3
_DIGITS_TO_TRUST = 6


def read_number(text: str) -> Fraction | None:
    """Read an integer, a decimal, a fraction or a mixed number, from tidy text."""
    sign = -1 if text.startswith("-") else 1
    text = text[1:].lstrip() if text.startswith(("-", "+")) else text
    if text.lower() in NUMBER_NAMES:
        return Fraction(sign * NUMBER_NAMES[text.lower()])
    if match := _FRACTION.fullmatch(text):
        whole, top, bottom = (_decimal(match[i] or match[i + 3] or "0") for i in (1, 2, 3))
        return sign * (whole + top / bottom) if bottom else None
    if match := _SCIENTIFIC.fullmatch(text):
        power = Fraction(10) ** int(match[2] or match[3] or 0)
        return sign * _decimal(match[1]) * power * _SCALES.get(match[4], 1)
    if match := _REPEATING.fullmatch(text):
        units, places, period = match.groups()
        tail = Fraction(int(period), int("9" * len(period) + "0" * len(places)))
        return sign * (_decimal(f"0{units}.{places}") + tail)
    return None


def with_decimal_points(text: str) -> str:
    """Read `text` as if its commas were decimal commas, and its points parted thousands."""
    return _CONTINENTAL.sub(lambda number: number[0].replace(".", "").replace(",", "."), text)


def grade_by_gap(gap: Fraction, first: str, second: str) -> Verdict:
    """Grade two numbers that are `gap` apart, allowing that a decimal may have been rounded."""
    if not gap:
        return "right"
    decimals = [match for text in (first, second) if (match := _WITH_PLACES.fullmatch(text))]
    for units, places in (decimal.groups() for decimal in decimals):
        digits = len((units + places).replace(",", "").lstrip("0"))
        if digits >= _DIGITS_TO_DOUBT and 2 * abs(gap) * 10 ** len(places) <= 1:
            return "right" if digits >= _DIGITS_TO_TRUST and len(decimals) == 1 else "unknown"
    return "wrong"


def _decimal(text: str) -> Fraction:
    return Fraction(text.replace(",", "").replace(" ", ""))
