"""Grade a structured answer by grading its parts. Only the worker imports this."""

import re

from inference.grading.expressions import grade_equations, grade_expressions
from inference.grading.notation import tidy
from inference.grading.numerals import GROUPED, with_decimal_points
from inference.grading.quantities import grade_quantities, read_quantity, without_lead
from inference.grading.quick import grade_numbers, grade_tidy
from inference.grading.regions import grade_regions, is_region
from inference.grading.structure import Ordered, members, read_ordered, sides
from inference.grading.verdicts import Verdict, all_of, any_of, doubted
from inference.grading.words import has_prose, read_option

_GROUPED = re.compile(rf"(?<![\d,.(\[]){GROUPED}(?!\d|,\d)")
# What can stand before "=" only to say what follows: x, a_{1}, f(2), \angle ABC, (x, y).
_NAME = re.compile(r"(?:\\?[A-Za-z]+ ?)*(?:_\{[^{}]*\}|\^\{-1\})?'?(?:\([^()+-]*\))?")
_UNIT_OR_VARIABLE = re.compile(r" [A-Za-z](?:\^\{[23]\})?$")
_SUM_OF_NAMES = re.compile(r"[A-Za-z]+(?: ?[-+/] ?[A-Za-z]+)+")


def grade_symbolically(answer: str, reference: str) -> Verdict:
    written = [without_lead(read_option(tidy(text))[1]) for text in (answer, reference)]
    # "100,200" is a number or a list, whichever the other side takes it for.
    ungrouped = [_GROUPED.sub(lambda m: m[0].replace(",", ""), text) for text in written]
    verdict = _grade(*ungrouped)
    if verdict == "wrong" and ungrouped != written and any("," in text for text in ungrouped):
        verdict = _grade(*written)
    respelt = list(map(with_decimal_points, written))
    return doubted(_grade(*respelt)) if verdict == "wrong" and respelt != written else verdict


def _grade(answer: str, reference: str) -> Verdict:
    try:
        return grade_tidy(answer, reference) or _grade_by_shape(answer, reference)
    except Exception:  # The parser raises this very class, and SymPy nearly every other.
        return "unknown"


def _grade_by_shape(answer: str, reference: str) -> Verdict:
    if is_region(answer) or is_region(reference):
        is_prose = has_prose(answer) or has_prose(reference)
        return "unknown" if is_prose else grade_regions(answer, reference)
    given, expected = members(answer), members(reference)
    if given != [answer] or expected != [reference]:
        return _grade_lists(given, expected)
    if len(sides(answer)) > 1 or len(sides(reference)) > 1:
        return _grade_statements(sides(answer), sides(reference))
    given_tuple, expected_tuple = read_ordered(answer), read_ordered(reference)
    if given_tuple and expected_tuple:
        return _grade_tuples(given_tuple, expected_tuple)
    if given_tuple or expected_tuple:
        return "unknown" if has_prose(answer) or has_prose(reference) else "wrong"
    quantities = read_quantity(answer), read_quantity(reference)
    verdict = grade_quantities(*quantities, _grade_values) or "unknown"
    if verdict == "wrong" and any(map(_UNIT_OR_VARIABLE.search, (answer, reference))):
        return _grade_values(answer, reference)
    return verdict


def _grade_values(answer: str, reference: str) -> Verdict:
    if verdict := grade_numbers(answer, reference):
        return verdict
    if has_prose(answer) or has_prose(reference):
        return "unknown"  # The parser would multiply the letters.
    return grade_expressions(answer, reference)


def _grade_lists(given: list[str], expected: list[str]) -> Verdict:
    if len(given) != len(expected):
        return _grade_unequal_lists(given, expected)
    table = [[_grade(item, other) for other in expected] for item in given]
    verdict = all_of(map(any_of, [*table, *zip(*table, strict=True)]))
    # Every item has a partner in both 1, 1, 2 and 1, 2, 2, so partners must be used up.
    unpaired = set(range(len(expected)))
    for row in table:
        unpaired.discard(next((i for i in unpaired if row[i] == "right"), None))
    return doubted(verdict) if unpaired else verdict


def _grade_unequal_lists(given: list[str], expected: list[str]) -> Verdict:
    shorter, longer = sorted([given, expected], key=len)
    if len(shorter) == 1:
        value = sides(shorter[0])[-1]
        if ordered := read_ordered(value):  # A tuple, and the same without its brackets.
            verdict = _grade_tuples(Ordered(longer), ordered)
            is_named = all(len(sides(item)) == 2 for item in longer)
            return verdict if is_named else doubted(verdict)
        if value != shorter[0] and len(members(value)) == len(longer):  # x \in \{1, 2\}
            return _grade_lists(members(value), longer)
        if all(_grade(item, value) == "right" for item in longer):  # One value, in two forms.
            return "right"
    is_prose = any(has_prose(read_quantity(item).value) for item in given + expected)
    # "x = 2, y = 3" may be the working and then the answer.
    names = {sides(item)[0] for item in given if len(sides(item)) > 1}
    return "unknown" if is_prose or len(names) > 1 else "wrong"


def _grade_tuples(given: Ordered, expected: Ordered) -> Verdict:
    if given.brackets != expected.brackets or len(given.items) != len(expected.items):
        return "wrong"
    return all_of(map(_grade, given.items, expected.items))


def _grade_statements(given: list[str], expected: list[str]) -> Verdict:
    """Grade by the sides of an equation, of which a bare value has one."""
    if len(given) > 1 and len(expected) > 1:
        if given[0] == expected[0] and _NAME.fullmatch(given[0]):
            return _grade(given[-1], expected[-1])
        return grade_equations(given, expected)
    verdict = _grade(given[-1], expected[-1])
    if len(expected) > 1:
        return verdict if _NAME.fullmatch(expected[0]) else doubted(verdict)
    if _NAME.fullmatch(given[0]) or _SUM_OF_NAMES.fullmatch(given[0]):
        return verdict
    # Working that ends on the answer counts only if it is true, unlike 2 + 2 = 5.
    return verdict if _grade(given[-2], given[-1]) == "right" else doubted(verdict)


def warm_up() -> None:
    # The parser and SymPy load much on first use, which is no fault of the first answer.
    grade_symbolically(r"y = \frac{\sqrt{2}}{2} \sin(x + 1)^{2}", r"2y = (x - \pi) \cdot 3")
