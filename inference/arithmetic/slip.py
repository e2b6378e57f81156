"""Tell an annotator what is wrong with a calculation."""

from dataclasses import dataclass, field
from decimal import Context, Decimal
from fractions import Fraction

from inference.arithmetic.claims import Claim
from inference.arithmetic.expressions import Term
from inference.arithmetic.shapes import is_fraction, is_number, shape

_TOO_LONG = 10**24


@dataclass(frozen=True, slots=True)
class Slip:
    """A calculation that is false however it is read."""

    explanation: str
    values: tuple[Fraction | int, Fraction | int] = field(repr=False)  # the right one, the stated


def slip_in(claim: Claim, left: Term, right: Term) -> Slip:
    result = claim.right
    if is_number(claim.left) and not is_number(result):
        left, right, result = right, left, claim.left
    values = actual, stated = left.value.centre, right.value.centre
    # Answer in the writer's notation, unless that would say "2/3 is 2/3".
    in_fractions = "/" in right.text and "." not in left.text + right.text
    write = _fraction if in_fractions and left.text != _fraction(actual) else _decimal
    if shape(result) in ("n%", "-n%"):
        return Slip(f"{left.text} is {_decimal(actual * 100)}%, not {right.text}.", values)
    if is_number(result) or (is_fraction(result) and write is _fraction):
        return Slip(f"{left.text} is {write(actual)}, not {right.text}.", values)
    return Slip(f"{left.text} is {write(actual)}, but {right.text} is {write(stated)}.", values)


def _fraction(number: Fraction) -> str:
    is_short = abs(number.numerator) < _TOO_LONG and number.denominator < 10**9
    return str(number) if is_short else _decimal(number)


def _decimal(number: Fraction) -> str:
    """Write a number exactly if that is short, and otherwise say that it is rounded."""
    top, bottom = map(Decimal, number.as_integer_ratio())
    if abs(number) < _TOO_LONG and 10**12 % number.denominator == 0:
        return f"{Context(prec=40).divide(top, bottom):f}"
    rounded = Context(prec=11 if 10**3 < abs(number) < 10**9 else 7).divide(top, bottom)
    return f"about {rounded:g}".replace("e+", " × 10^").replace("e-", " × 10^-")
