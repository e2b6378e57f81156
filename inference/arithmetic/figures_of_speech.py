"""Recognise an equals sign that does not state a calculation."""

import re

from inference.arithmetic.agreement import is_fraction, is_number, shape, units
from inference.arithmetic.claims import Claim, Side
from inference.arithmetic.expressions import evaluate
from inference.arithmetic.units import conversions

_ADDS = re.compile(r"[^-+×*/÷^(][-+]")


def is_figurative(claim: Claim) -> bool:
    left, right = claim.left, claim.right
    outline = shape(left) + shape(right)
    return (
        _is_correspondence(left, right)
        or _is_correspondence(right, left)
        or _adds_unlike_things(left, right)
        or _adds_unlike_things(right, left)
        or ("°" in outline and "π" in outline)
    )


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
