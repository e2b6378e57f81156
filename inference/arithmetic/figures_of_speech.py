"""Recognise an equals sign that does not state a calculation."""

import re
from collections import Counter

from inference.arithmetic import vocabulary
from inference.arithmetic.claims import Claim, Side
from inference.arithmetic.expressions import evaluate
from inference.arithmetic.shapes import is_fraction, is_number, numerals, shape, units
from inference.arithmetic.tokens import Kind, token_at
from inference.arithmetic.units import conversions, is_measure

_ADDS = re.compile(r"[^-+×*/÷^(][-+]")


def is_figurative(claim: Claim) -> bool:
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
