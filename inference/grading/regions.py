"""Compare sets of real numbers, written as inequalities or as unions of intervals."""

import re

import sympy

from inference.grading.expressions import value_of
from inference.grading.structure import members, read_ordered, sides, split
from inference.grading.verdicts import Verdict, right_if

_INEQUALITY = r"[<>]|\\(?:le|ge|ne)(?![a-z])"
_REGION = re.compile(rf"{_INEQUALITY}|\\(?:cup|setminus|mathbb\{{R\}}|emptyset)")
_RELATIONS = {"<": "<", ">": ">", r"\le": "<=", r"\ge": ">=", r"\ne": "!="}
_NAMED = {r"\mathbb{R}": sympy.S.Reals, r"\emptyset": sympy.S.EmptySet}


def is_region(text: str) -> bool:
    return bool(_REGION.search(text))


def grade_regions(answer: str, reference: str) -> Verdict:
    difference = _region(answer).symmetric_difference(_region(reference))
    return "unknown" if difference.is_empty is None else right_if(difference.is_empty)


def _region(text: str) -> sympy.Set:
    if len(parts := split(text, r",? ?\bor\b|\\cup")) > 1:
        return sympy.Union(*map(_region, parts))
    if len(parts := split(text, r"\band\b")) > 1:
        return sympy.Intersection(*map(_region, parts))
    if len(parts := split(text, r"\\setminus")) == 2:
        return _region(parts[0]) - _region(parts[1])
    if signs := re.findall(_INEQUALITY, text):
        return _solutions([value_of(term) for term in split(text, _INEQUALITY)], signs)
    text = sides(text)[-1]
    if text in _NAMED:
        return _NAMED[text]
    if pair := read_ordered(text):
        low, high = map(value_of, pair.items)
        return sympy.Interval(low, high, pair.brackets[0] == "(", pair.brackets[1] == ")")
    return sympy.FiniteSet(*map(value_of, members(text)))


def _solutions(terms: list[sympy.Expr], signs: list[str]) -> sympy.Set:
    (variable,) = set().union(*(term.free_symbols for term in terms))
    relations = map(sympy.Rel, terms, terms[1:], (_RELATIONS[sign] for sign in signs))
    return sympy.Intersection(*(sympy.solveset(r, variable, sympy.S.Reals) for r in relations))
