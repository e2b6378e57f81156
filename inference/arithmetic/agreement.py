"""Decide whether the two sides of a claim agree, in any fair sense."""

import re
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction

from inference.arithmetic.claims import Claim, Side
from inference.arithmetic.expressions import Reading, evaluate
from inference.arithmetic.numerals import last_place
from inference.arithmetic.tokens import Kind
from inference.arithmetic.units import conversions, implied, singular
from inference.arithmetic.values import UncheckableError, Value, exactly

APPROXIMATELY = Fraction(1, 100)
FLOATING_POINT = Fraction(1, 10**12)  # calculators print 0.1 + 0.2 as 0.30000000000000004

_NUMBER = re.compile(r"-?n[%°]?")
_SCIENTIFIC = re.compile(r"-?n[×*]n\^-?n")
_FRACTION = re.compile(r"-?(?:n/n|\\fracnn)")


def shape(side: Side) -> str:
    """Outline a side, with "n" for each number and without units or braces: "n+n%"."""
    return "".join(
        "n" if token.kind is Kind.NUMBER and token.text != "π" else token.text
        for token in side
        if token.kind is not Kind.UNIT and token.text not in ("{", "}")
    )


def is_number(side: Side) -> bool:
    return _NUMBER.fullmatch(shape(side)) is not None


def is_fraction(side: Side) -> bool:
    return _FRACTION.fullmatch(shape(side)) is not None


def units(side: Side) -> set[str]:
    words = (word for token in side if token.kind is Kind.UNIT for word in token.text.split())
    return set(map(singular, words)) | {"dollar" for token in side if token.price}


def agrees(claim: Claim) -> bool:
    """Tell whether some reading makes the claim true, up to rounding and a change of unit."""
    lefts, rights = _values(claim.left), _values(claim.right)
    named = units(claim.left) | units(claim.right)
    for factor in map(exactly, {Fraction(1)} | conversions(named | implied(named))):
        for left, left_place in lefts:
            for right, right_place in rights:
                place = max(left_place * factor.centre, right_place)
                if _is_close(left * factor, right, place, claim.relation):
                    return True
    stated = [value for part in _openings(claim.right) for value, _ in _values(part)]
    if any(left.meets(value) for left, _ in lefts for value in stated):
        return True
    return any(
        value.meets(right)
        for part in _endings(claim.left)
        for value, _ in _values(part)
        for right, _ in rights
    )


def _is_close(left: Value, right: Value, place: Fraction, relation: str) -> bool:
    """Rounding up, down or to nearest all move a number by less than its last place."""
    gap, size = abs(left.centre - right.centre), abs(left.centre)
    if relation == "≈" and gap <= APPROXIMATELY * size + left.error + right.error:
        return True
    if 0 < place < FLOATING_POINT * size:
        return gap <= FLOATING_POINT * size and place < 1
    return gap < place + left.error + right.error or left.meets(right)


def _values(side: Side) -> set[tuple[Value, Fraction]]:
    """Return each value that a side can have, with the place to which it may be rounded."""
    values = set()
    for reading in Reading:
        with suppress(UncheckableError):
            values.add(_with_place(side, evaluate(side, reading).value))
    return values


def _with_place(side: Side, value: Value) -> tuple[Value, Fraction]:
    numbers = [token for token in side if token.kind is Kind.NUMBER]
    is_scientific = _SCIENTIFIC.fullmatch(shape(side)) and numbers[1].text == "10"
    if not (is_number(side) or is_scientific):
        return value, Fraction(0)
    written = evaluate(numbers[:1]).value.centre
    scale = abs(value.centre / written) if written else 1
    return Value(value.centre), last_place(numbers[0].text, zeros_count=True) * scale


def _openings(right: Side) -> Iterator[Side]:
    """Yield where the result may end if the writer runs on, as in "3 + 4 = 7 × 2 = 14"."""
    for end, token in enumerate(right[:12]):
        if end and (token.kind in (Kind.OPERATOR, Kind.OPEN) or token.text == "!"):
            yield right[:end]


def _endings(left: Side) -> Iterator[Side]:
    """Yield where the calculation may start if a minus is a dash: "3 pens - 3 × 2 = 6"."""
    for start, token in enumerate(left[:4]):
        if token.text == "-" and token.spaced and start and left[start - 1].kind is Kind.UNIT:
            yield left[start + 1 :]
