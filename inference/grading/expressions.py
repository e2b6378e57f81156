"""Parse and compare single expressions. This can take for ever, so only the worker imports it.

The parser is Math-Verify's. Its comparison is not used, because it rounds to six places and
guesses at what it cannot parse.
"""

import re
from fractions import Fraction

import sympy
from latex2sympy2_extended.latex2sympy2 import ConversionConfig, latex2sympy

from inference.grading.numerals import grade_by_gap
from inference.grading.verdicts import Verdict, right_if

_AS_WRITTEN = ConversionConfig(lowercase_symbols=False)
_MIXED_NUMBER = re.compile(r"(?<![\d.])(\d+) ?(\\frac\{\d+\}\{\d+\})")
_BRACKETED_NUMBER = re.compile(r"(?<=[\d}]) ?\)")
_DECIMAL = re.compile(r"(\d*)\.(\d+)")
_DEGREES = re.compile(r"([\d.]+) ?°")


def parse(text: str) -> sympy.Basic:
    text = _MIXED_NUMBER.sub(r"(\1+\2)", text)
    text = _DEGREES.sub(r"(\\frac{\1\\pi}{180})", text)
    text = _DECIMAL.sub(lambda m: rf"(\frac{{{int(m[1] + m[2])}}}{{{10 ** len(m[2])}}})", text)
    # The parser adds adjacent numbers, taking 2(3) for a mixed number, but multiplies 2(3+0).
    text = _BRACKETED_NUMBER.sub("+0)", text)
    if re.search(r"\d \d", text):
        raise ValueError(f"{text} has two numbers with no operator")
    parsed = latex2sympy(text, normalization_config=None, conversion_config=_AS_WRITTEN)
    return parsed.replace(_is_odd_root, lambda root: -((-root.base) ** root.exp))


def value_of(text: str) -> sympy.Expr:
    return parse(text).subs(sympy.Symbol("i"), sympy.I).doit()


def grade_expressions(answer: str, reference: str) -> Verdict:
    given, expected = value_of(answer), value_of(reference)
    if given == expected:
        return "right"
    if not (isinstance(given, sympy.Expr) and isinstance(expected, sympy.Expr)):
        return "unknown"
    if given.is_infinite or expected.is_infinite:
        return "wrong"
    difference = given - expected
    if difference.free_symbols:
        return _grade_identity(difference)
    if _is_zero(difference):
        return "right"
    gap = sympy.Rational(min(abs(difference.evalf(30)), 1))
    return grade_by_gap(Fraction(gap.p, gap.q), answer, reference)


def grade_equations(answer: list[str], reference: list[str]) -> Verdict:
    """Two equations, given by their sides, are the same if one is a multiple of the other."""
    given, expected = (
        sympy.numer(sympy.together(value_of(sides[0]) - value_of(sides[-1])))
        for sides in (answer, reference)
    )
    ratio = sympy.simplify(given / expected)
    if ratio.is_number:
        return right_if(bool(ratio.is_finite and not ratio.is_zero))
    return "wrong" if given.is_polynomial() and expected.is_polynomial() else "unknown"


def _grade_identity(difference: sympy.Expr) -> Verdict:
    """Try values, which unlike simplifying can also show that two expressions differ."""
    variables = sorted(difference.free_symbols, key=str)

    def vanishes(scale: sympy.Rational, offset: int) -> bool:
        point = {each: scale * sympy.prime(offset + i) for i, each in enumerate(variables)}
        return _is_zero(difference.subs(point))

    counting = all(vanishes(sympy.S.One, offset) for offset in (5, 7))
    counting = counting and vanishes(sympy.Integer(2), 4)
    small = all(vanishes(sympy.Rational(1, 101), offset) for offset in (2, 9))
    if counting and small and vanishes(sympy.Rational(-5, 17), 4):
        return "right"
    # Equal on part of the line, like |x| and x. The problem may have meant only that part.
    return "unknown" if counting or small else "wrong"


def _is_zero(number: sympy.Expr) -> bool:
    """Tell zero from tiny without a tolerance: only rounding error shrinks as precision grows."""
    coarse, fine = (abs(number.evalf(digits, maxn=4 * digits)) for digits in (30, 60))
    if not (fine.is_Number and fine.is_finite):
        raise ValueError(f"{number} has no value")
    return bool(fine <= coarse / 10**15)


def _is_odd_root(node: sympy.Basic) -> bool:
    """SymPy takes the complex cube root of -8, and school mathematics the real one."""
    return bool(
        node.is_Pow
        and node.base.is_negative
        and node.exp.is_Rational
        and node.exp.p == 1
        and node.exp.q % 2
    )
