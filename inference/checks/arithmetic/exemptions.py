"""The fair ways in which an equation whose sides differ can still be meant."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import product
from typing import NamedTuple

from inference.checks.arithmetic import vocabulary
from inference.checks.arithmetic.claims import (
    Claim,
    Side,
    is_fraction,
    is_number,
    is_scientific,
    numerals,
    shape,
    units,
)
from inference.checks.arithmetic.expressions import evaluate, readings
from inference.checks.arithmetic.tokens import BULLET, Kind, Token, token_at
from inference.checks.arithmetic.values import (
    UncheckableError,
    Value,
    exactly,
    last_place,
    numeral_value,
)
from inference.checks.arithmetic.vocabulary import conversions, implied, is_measure

# Rounding, units and ambiguous notation


APPROXIMATELY = Fraction(1, 100)
FLOATING_POINT = Fraction(1, 10**12)  # calculators print 0.1 + 0.2 as 0.30000000000000004


class _Candidate(NamedTuple):
    value: Value
    place: Fraction  # to which a lone number may have been rounded; 0 for a calculation


def agrees(claim: Claim, scales: set[str]) -> bool:
    """Tell whether some reading makes the claim true, up to rounding and a change of unit.

    `scales` are the words such as "thousand" in which the trace has been counting.
    """
    lefts = _candidates(_beginnings(claim), claim)
    for factor, left, right in product(
        _factors(claim, scales), lefts, _candidates([claim.right], claim)
    ):
        converted = _Candidate(left.value * exactly(factor), left.place * abs(factor))
        # Otherwise 2 cents would pass for $1, rounded up.
        is_comparable = factor == 1 or abs(converted.value.centre) >= right.place
        if is_comparable and _is_close(converted, right, claim):
            return True
    openings = _candidates(_early_endings(claim.right), claim)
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


def _is_close(left: _Candidate, right: _Candidate, claim: Claim) -> bool:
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


def _candidates(sides: Iterable[Side], claim: Claim) -> set[_Candidate]:
    candidates = set()
    for side in sides:
        for reading in readings(side):
            with suppress(UncheckableError):
                candidates.add(_candidate(side, evaluate(side, reading).value, claim))
    return candidates


def _candidate(side: Side, value: Value, claim: Claim) -> _Candidate:
    if not (is_number(side) or is_scientific(side)):
        return _Candidate(value, Fraction(0))
    digits = numerals(side)[0]
    written = numeral_value(digits).centre
    scale = abs(value.centre / written) if written else 1
    return _Candidate(
        Value(value.centre), last_place(digits, is_estimate=claim.is_estimate) * scale
    )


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


# An equals sign that does not state a calculation


_ADDS = re.compile(r"[^-+×*/÷^(][-+]")


def is_not_a_calculation(claim: Claim) -> bool:
    left, right = claim.left, claim.right
    outline = shape(left) + shape(right)
    return (
        _starts_with_a_name(claim)
        or _restarts(claim)
        or not vocabulary.ORDINALS.isdisjoint(token.text for token in left)  # 2nd - 3 = 5th
        or _is_correspondence(left, right)
        or _is_correspondence(right, left)
        or _adds_unlike_things(left, right)
        or _adds_unlike_things(right, left)
        or (claim.is_estimate and not any(map(is_number, (left, right))))  # 2^10 ≈ 10^3
        or ("°" in outline and "π" in outline)
    )


def _starts_with_a_name(claim: Claim) -> bool:
    """Match a number that only describes what is worked out: "the cost of 3 pens = 3 × 2"."""
    if not claim.opens_chain:
        return False
    left, lead = claim.left, [token.text.lower() for token in claim.before[-2:]]
    ends_phrase = bool(lead) and claim.before[-1].kind in (Kind.WORD, Kind.UNIT)
    ends_phrase = ends_phrase and lead[-1] not in vocabulary.CONNECTIVES
    if is_number(left):
        return ends_phrase or left[-1].kind is Kind.UNIT or not claim.closes_chain
    if is_fraction(left):  # "so 1/4 = 15/3 = 5", of a whole that is 20
        return evaluate(left).value.centre < 1 < evaluate(claim.right).value.centre
    counts_things = len(left) > 1 and left[1].kind is Kind.UNIT and not is_measure(left[1].text)
    return counts_things and ends_phrase and lead[-1] in ("of", "for") and lead[0] != "total"


def _restarts(claim: Claim) -> bool:
    """Match a long calculation done again in parts: "1 + 2 + 3 + 4 = 1 + 2 = 3, 3 + 4 = 7"."""
    whole, part = numerals(claim.left), numerals(claim.right)
    goes_on = not claim.closes_chain or token_at(claim.after, 0).text == "is"
    if not goes_on or whole[:1] != part[:1]:
        return False
    return Counter(part) < Counter(whole) or token_at(claim.after, 2).text in (",", ";", "and")


def _is_correspondence(one: Side, other: Side) -> bool:
    """Match "0 = 1", "1/2 pizza = 4 slices", and "20% = 15" for a share of some whole."""
    if not all(is_number(side) or is_fraction(side) for side in (one, other)):
        return False
    is_share = is_fraction(one) or "%" in shape(one)
    if not is_share:
        return is_number(other) and "%" not in shape(other)
    if units(one) - {"dollar"} and units(one) != units(other):
        return True
    is_amount = shape(other) == "n" and evaluate(other).value.centre > 1
    return is_amount and (evaluate(one).value.centre <= 1 or "%" in shape(one))


def _adds_unlike_things(side: Side, result: Side) -> bool:
    """Match "2 hours + 30 minutes", "$50 - 20%" and the price list "2 teas + 3 buns = $12"."""
    outline = shape(side)
    if not _ADDS.search(outline):
        return False
    terms = re.split(r"[-+]", outline)
    if any(term.strip("()") == "n%" for term in terms) and not all("%" in term for term in terms):
        return True
    if not set(outline) <= set("n+-"):
        return bool(conversions(units(side))) and "n" in terms
    things = units(side)
    is_price_list = len(things) > 1 and "dollar" not in things and units(result) <= {"dollar"}
    return is_price_list or bool(conversions(things))


# Another kind of arithmetic, which the trace so far has brought in


MAX_MODULI = 50

_OTHER_BASE = re.compile(
    r"base[- ]\$? ?(?:\d|[bnk]\b|two|three|four|five|six|seven|eight|nine|twelve)|_(?<=\d_)\{? ?\d"
)
_OTHER_SYSTEMS = ("binary", "ternary", "octal", "hexadecimal", "nim-sum", "xor", "finite field")
_DEFINES = ("operat", "defin", "denote", "symbol")
_DEFINITION = re.compile(r"\b[a-z] ?([*×÷+^]) ?[a-z]\b[ $]{0,3}(?:=|is|to|as|be|den|mean|rep)")
_MODULUS = re.compile(r"(?:mod(?:ulo|ulus)?|[fz]\}_)[ ${(]{0,4}(\d{1,9})\b")
_DIVISOR = re.compile(r"divi(?:ded|sion|sible) by[ $]{1,3}(\d{1,9})\b")
_CYCLES = {
    **dict.fromkeys(["units digit", "ones digit", "last digit"], 10),
    "last two digits": 100,
    "last three digits": 1000,
    "clock": 12,
    "°": 360,
    "degrees": 360,
}
_ROUNDS_DOWN = ("floor", "⌊", "integer part", "integer division", "legendre", "multiples of")
_SCALES = ("thousand", "million", "billion")
_DIVISION = re.compile(r"[/÷]|frac")


@dataclass
class TraceContext:
    other_system: bool = False
    redefined: set[str] = field(default_factory=set)
    wants_remainder: bool = False
    moduli: set[int] = field(default_factory=set)
    rounds_down: bool = False
    scales: set[str] = field(default_factory=set)
    # The problem and the steps so far. They are read only when a claim is in doubt.
    unread: list[str] = field(default_factory=list)

    def catch_up(self) -> None:
        for text in self.unread:
            self._read(text)
        self.unread.clear()

    def _read(self, text: str) -> None:
        text = text.lower()
        in_other_base = ("base" in text or "_" in text) and _OTHER_BASE.search(text)
        self.other_system |= bool(in_other_base or _mentioned(_OTHER_SYSTEMS, text))
        self.wants_remainder |= "remainder" in text
        self.rounds_down |= bool(_mentioned(_ROUNDS_DOWN, text))
        self.scales.update(_mentioned(_SCALES, text))
        if _mentioned(_DEFINES, text):
            self.redefined.update(_DEFINITION.findall(text))
        if len(self.moduli) < MAX_MODULI:
            named = _MODULUS.findall(text) if "mod" in text or "}_" in text else []
            named += _DIVISOR.findall(text) if self.wants_remainder else []
            self.moduli.update(modulus for modulus in map(int, named[:MAX_MODULI]) if modulus > 1)
            self.moduli.update(length for words, length in _CYCLES.items() if words in text)

    def redefines(self, claim: Claim) -> bool:
        """Tell whether the claim's digits or operators may not mean what they usually do."""
        tokens = claim.left + claim.right
        return self.other_system or any(token.text in self.redefined for token in tokens)

    def explains(self, claim: Claim, gap: Fraction) -> bool:
        """Tell whether the left side exceeds the right by whole cycles or by dropped remainders."""
        if any(gap.numerator % modulus == 0 for modulus in self.moduli):
            return True
        return self.rounds_down and 0 < gap < len(_DIVISION.findall(shape(claim.left)))


def _mentioned(phrases: tuple[str, ...], text: str) -> list[str]:
    return [phrase for phrase in phrases if phrase in text]
