"""Read chains of relations between ratios of polynomials. Anything ambiguous is unreadable."""

import re
from typing import NamedTuple

from sympy import Expr, Rational, Symbol

from inference.logic.verdicts import UnreadableError

_SPELLINGS = {
    **dict.fromkeys(("\\cdot", "\\times", "×", "·"), "*"),
    **dict.fromkeys(("\\div", "÷"), "/"),
    **dict.fromkeys(("\\le", "\\leq", "\\leqslant", "≤"), "<="),
    **dict.fromkeys(("\\ge", "\\geq", "\\geqslant", "≥"), ">="),
    **dict.fromkeys(("\\dfrac", "\\tfrac"), "\\frac"),
    "−": "-",
}
_TOKEN = re.compile(
    r"[0-9]+(?:\.[0-9]+)?|(?:[A-Z]+|[a-z])(?:_(?:\w|\{[\w+ -]{1,8}\}))?|\\[a-zA-Z]+|[<>]=|\S"
)
_CLOSERS = {"(": ")", "{": "}"}
_GREEK = re.compile(r"\\(?:alpha|beta|gamma|theta|lambda|mu)")
# These may be constants. A word is not a product of its letters.
_NOT_ALGEBRA = re.compile(
    r"(?<![\\a-zA-Z])(?:[a-z]{0,2}[ie][a-z]{0,2}|[a-z]{4,}|sin|cos|tan|log|ln|mod|or|and|gcd|lcm|max|[ck]m|kg|ft)(?![a-zA-Z])"
)
_LONGEST, _HIGHEST_POWER = 300, 8


class Chain(NamedTuple):
    """A side that could not be read, such as f(x), is None."""

    sides: list[Expr | None]
    texts: list[str]
    relations: list[str]


def chain_in(formula: str) -> Chain:
    if len(formula) > _LONGEST:
        raise UnreadableError
    pieces = re.split(r"(<=|>=|[=<>≤≥]|\\[lg]e(?:q(?:slant)?)?(?![a-zA-Z]))", formula)
    texts = [piece.strip() for piece in pieces[::2]]
    relations = [_SPELLINGS.get(piece, piece) for piece in pieces[1::2]]
    # In a list, or under a condition, a side that parses would still be misread.
    if re.search(r"[,;…]|\\(?:text|q?quad|[bp]?mod|sum|prod|lim|not)", formula):
        raise UnreadableError
    return Chain([_side(text) for text in texts], texts, relations)


def _side(text: str) -> Expr | None:
    if _NOT_ALGEBRA.search(text):
        return None
    try:
        side = _Parser(text).whole()
    except (UnreadableError, RecursionError):
        return None
    return side if side.is_rational_function() and side.is_finite is not False else None


class _Parser:
    def __init__(self, text: str) -> None:
        self.tokens = [_SPELLINGS.get(token, token) for token in _TOKEN.findall(text)]
        self.at = 0

    @property
    def next(self) -> str:
        return self.tokens[self.at] if self.at < len(self.tokens) else ""

    def take(self) -> str:
        token, self.at = self.next, self.at + 1
        return token

    def whole(self) -> Expr:
        value = self.sum()
        if self.next:
            raise UnreadableError
        return value

    def sum(self) -> Expr:
        total = self.product()
        while self.next in ("+", "-"):
            total = total + self.product() if self.take() == "+" else total - self.product()
        return total

    def product(self) -> Expr:
        value = self.signed_run()
        while self.next in ("*", "/"):
            if self.take() == "*":
                value *= self.signed_run()
            else:
                # Not a run: some read 1/2x as half of x.
                value = _quotient(value, self.power())
        return value

    def signed_run(self) -> Expr:
        """Factors side by side, as in -2x(x + 1)."""
        value = -1 if self.next == "-" else 1
        self.at += self.next in ("+", "-")
        first = self.next
        value *= self.power()
        while self.next in ("(", "\\frac") or _is_name(self.next):
            last = self.tokens[self.at - 1]
            is_mixed_number = self.next == "\\frac" and first[0].isdigit()
            if is_mixed_number or (self.next == "(" and self.may_be_function(last)):
                raise UnreadableError
            value *= self.power()
        return value

    def may_be_function(self, name: str) -> bool:
        if not _is_name(name) or self.tokens[self.at - 2 : self.at - 1] == ["^"]:
            return False
        inside = self.tokens[self.at : (*self.tokens, ")").index(")", self.at)]
        is_sum = "+" in inside[2:] or "-" in inside[2:]
        return not is_sum or (name not in inside and name not in "abckmnxyz")

    def power(self) -> Expr:
        base = self.atom()
        if self.next != "^":
            return base
        self.take()
        # TeX raises x^10 to the first digit alone, which its writer may not have meant.
        exponent = self.atom() if len(self.next) == 1 else None
        if exponent is None or not exponent.is_Integer or abs(exponent) > _HIGHEST_POWER:
            raise UnreadableError
        return base**exponent if exponent >= 0 else _quotient(1, base**-exponent)

    def atom(self) -> Expr:
        token = self.take()
        if token in _CLOSERS:
            value = self.sum()
            if self.take() != _CLOSERS[token]:
                raise UnreadableError
            return value
        if token == "\\frac" and self.next == "{":
            over = self.atom()
            if self.next == "{":
                return _quotient(over, self.atom())
        elif _is_name(token):
            return Symbol(re.sub(r"_\{(\w)\}", r"_\1", token.replace(" ", "")))
        elif re.fullmatch(r"(?!0\d)[0-9.]{0,30}[0-9]", token):
            return Rational(token)
        raise UnreadableError


def _is_name(token: str) -> bool:
    return (token[:1].isascii() and token[:1].isalpha()) or bool(_GREEK.fullmatch(token))


def _quotient(over: Expr, under: Expr) -> Expr:
    if under == 0:
        raise UnreadableError
    return over / under
