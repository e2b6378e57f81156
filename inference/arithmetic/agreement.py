"""Decide whether the two sides of a claim agree, in any fair sense."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import product
from typing import NamedTuple

from inference.arithmetic.claims import Claim, Side
from inference.arithmetic.expressions import evaluate
from inference.arithmetic.numerals import last_place, numeral_value
from inference.arithmetic.readings import readings
from inference.arithmetic.shapes import is_number, is_scientific, numerals, units
from inference.arithmetic.tokens import BULLET, Kind, Token
from inference.arithmetic.units import conversions, implied
from inference.arithmetic.values import UncheckableError, Value, exactly

APPROXIMATELY = Fraction(1, 100)
FLOATING_POINT = Fraction(1, 10**12)  # calculators print 0.1 + 0.2 as 0.30000000000000004


class _Meaning(NamedTuple):
    value: Value
    place: Fraction  # to which a lone number may have been rounded; 0 for a calculation


def agrees(claim: Claim, scales: set[str]) -> bool:
    """Tell whether some reading makes the claim true, up to rounding and a change of unit.

    `scales` are the words such as "thousand" in which the trace has been counting.
    """
    lefts = _meanings(_beginnings(claim), claim)
    for factor, left, right in product(
        _factors(claim, scales), lefts, _meanings([claim.right], claim)
    ):
        converted = _Meaning(left.value * exactly(factor), left.place * abs(factor))
        # Otherwise 2 cents would pass for $1, rounded up.
        is_comparable = factor == 1 or abs(converted.value.centre) >= right.place
        if is_comparable and _is_close(converted, right, claim):
            return True
    openings = _meanings(_early_endings(claim.right), claim)
    return any(left.value.meets(opening.value) for left, opening in product(lefts, openings))


def _factors(claim: Claim, scales: set[str]) -> set[Fraction]:
    named = units(claim.left) | units(claim.right) | scales
    factors = {Fraction(1)} | conversions(named | implied(named))
    for word, power in (("square", 2), ("cubic", 3)):
        if word in named:
            factors |= {factor**power for factor in factors}
    if units(claim.right):  # the words may carry the sign: "20 - 25 = $5 lost"
        factors.add(Fraction(-1))
    return factors


def _is_close(left: _Meaning, right: _Meaning, claim: Claim) -> bool:
    gap, size = abs(left.value.centre - right.value.centre), abs(left.value.centre)
    error, place = left.value.error + right.value.error, max(left.place, right.place)
    # Who starts from rounded numbers goes on rounding: "5/(18.4 * 1.8989) = 5/35".
    is_rough = not place and error > FLOATING_POINT * size
    if claim.is_estimate or is_rough:
        error += APPROXIMATELY * size
    elif 0 < place < FLOATING_POINT * size and place < 1:
        error += FLOATING_POINT * size
    # Rounding up, down or to the nearest moves a number by less than its last place.
    return gap <= error or gap < error + place


def _meanings(sides: Iterable[Side], claim: Claim) -> set[_Meaning]:
    meanings = set()
    for side in sides:
        for reading in readings(side):
            with suppress(UncheckableError):
                meanings.add(_meaning(side, evaluate(side, reading).value, claim))
    return meanings


def _meaning(side: Side, value: Value, claim: Claim) -> _Meaning:
    if not (is_number(side) or is_scientific(side)):
        return _Meaning(value, Fraction(0))
    digits = numerals(side)[0]
    written = numeral_value(digits).centre
    scale = abs(value.centre / written) if written else 1
    return _Meaning(Value(value.centre), last_place(digits, is_estimate=claim.is_estimate) * scale)


def _beginnings(claim: Claim) -> Iterator[Side]:
    """Yield the left side, and the same with a dash that could be either a minus or a pause."""
    left = claim.left
    yield left
    if claim.before == [BULLET]:
        yield [Token(Kind.OPERATOR, "-"), *left]
    if len(left) > 3 and left[1].kind is Kind.UNIT and left[2].text == "-":
        yield left[3:]  # "for 3 pens - 3 * 2 = 6"


def _early_endings(right: Side) -> Iterator[Side]:
    """Yield where the result may end if the writer runs on, as in "3 + 4 = 7 × 2 = 14"."""
    for end, token in enumerate(right[:12]):
        if end and (token.kind in (Kind.OPERATOR, Kind.OPEN) or token.text == "!"):
            yield right[:end]
