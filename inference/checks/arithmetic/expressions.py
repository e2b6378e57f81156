"""Work out one side of an equation by recursive descent, and write it out as plain text."""

import math
import operator
import re
from collections.abc import Callable
from enum import Enum, auto
from itertools import accumulate
from typing import NamedTuple

from inference.checks.arithmetic.tokens import Kind, Token, token_at
from inference.checks.arithmetic.values import (
    UncheckableError,
    Value,
    binomial,
    exactly,
    factorial,
    numeral_text,
    numeral_value,
)

MAX_TOKENS = 300
MAX_DEPTH = 25


_CLOSERS = {"(": ")", "[": "]", "{": "}", "⌊": "⌋", "⌈": "⌉"}
_OPERATIONS: dict[str, Callable[[Value, Value], Value]] = {
    "+": operator.add,
    "-": operator.sub,
    "×": operator.mul,
    "*": operator.mul,
    "of": operator.mul,
    "/": operator.truediv,
    "÷": operator.truediv,
}
_SIMPLE = re.compile(r"√?[\d.,π]+[!%]?")
_PROPER_FRACTION = re.compile(
    r"(\d{1,3}) / (\d{1,3})(?: |$)|\\frac \{ (\d{1,3}) \} \{ (\d{1,3}) \}"
)


class Term(NamedTuple):
    value: Value
    text: str


class NotationReading(Enum):
    """The ways in which ambiguous notation can be meant."""

    USUAL = auto()
    PERCENT_AS_UNIT = auto()  # 1/4 * 100 = 25%
    LEFT_TO_RIGHT = auto()  # 6 / 1/2 = 3
    LONG_OPERAND = auto()  # 6!/2!4! = 15, and 10% of 40 + 60 = 10
    NO_MIXED_NUMBERS = auto()  # 4\frac{1}{2} = 2
    BRACKETS_AS_FLOOR = auto()  # [7/2] = 3


_NEEDS_ONE_OF = {
    NotationReading.PERCENT_AS_UNIT: {"%"},
    NotationReading.LEFT_TO_RIGHT: {"/", "÷"},
    NotationReading.LONG_OPERAND: {"/", "÷", "of"},
    NotationReading.NO_MIXED_NUMBERS: {r"\frac"},
    NotationReading.BRACKETS_AS_FLOOR: {"["},
}


def readings(side: list[Token]) -> list[NotationReading]:
    """Return the readings that could give `side` different values."""
    written = {token.text for token in side}
    return [
        NotationReading.USUAL,
        *(way for way, signs in _NEEDS_ONE_OF.items() if signs & written),
    ]


def evaluate(side: list[Token], reading: NotationReading = NotationReading.USUAL) -> Term:
    """Return the value of `side`, units aside, or raise UncheckableError."""
    if len(side) > MAX_TOKENS:
        raise UncheckableError
    parser = _Parser([token for token in side if token.kind is not Kind.UNIT], reading)
    term = parser.sum()
    parser.expect("")
    return term


def _grouped(term: Term) -> str:
    if _SIMPLE.fullmatch(term.text):
        return term.text
    depths = accumulate((mark == "(") - (mark == ")") for mark in term.text[:-1])
    return term.text if all(depths) else f"({term.text})"


def _combined(left: Term, sign: Token, right: Term) -> Term:
    is_fraction = sign.text == "/" and not sign.spaced
    joint = "/" if is_fraction else f" {sign.text.replace('*', '×')} "
    return Term(_OPERATIONS[sign.text](left.value, right.value), left.text + joint + right.text)


class _Parser:
    def __init__(self, tokens: list[Token], reading: NotationReading) -> None:
        self.tokens, self.reading = tokens, reading
        self.at = self.depth = 0
        self.next = token_at(tokens, 0)

    def take(self, count: int = 1) -> Token:
        taken = self.next
        self.at += count
        self.next = token_at(self.tokens, self.at)
        return taken

    def expect(self, text: str) -> None:
        if self.take().text != text:
            raise UncheckableError

    def sum(self) -> Term:
        term = self.product()
        while self.next.text in ("+", "-"):
            term = _combined(term, self.take(), self.product())
        return term

    def product(self) -> Term:
        term = self.signed()
        while sign := self.product_sign():
            term = _combined(term, sign, self.operand(sign))
        return term

    def operand(self, sign: Token) -> Term:
        if sign.text in ("/", "÷"):
            return self.divisor(sign)
        if sign.text == "of" and self.reading is NotationReading.LONG_OPERAND:
            return self.sum()
        return self.signed()

    def product_sign(self) -> Token | None:
        if self.next.text in ("×", "*", "of", "/", "÷"):
            return self.take()
        return Token(Kind.OPERATOR, "×") if self.is_juxtaposed() else None

    def is_juxtaposed(self) -> bool:
        if self.next.kind is Kind.NUMBER and self.next.text != "π":
            return self.tokens[self.at - 1].text in ("!", ")") and not self.next.spaced
        return self.next.kind in (Kind.NUMBER, Kind.OPEN, Kind.FUNCTION) and self.next.text != "{"

    def divisor(self, division: Token) -> Term:
        first, term = self.next, self.signed()
        is_loose = division.spaced or first.spaced or division.text == "÷"
        if is_loose and self.reading is not NotationReading.LEFT_TO_RIGHT:
            while self.next.text in ("/", "*", "×") and not self.next.spaced:
                term = _combined(term, self.take(), self.signed())
        while self.reading is NotationReading.LONG_OPERAND and self.is_juxtaposed():
            term = _combined(term, Token(Kind.OPERATOR, "×"), self.signed())
        return term._replace(text=_grouped(term)) if "/" in term.text else term

    def signed(self) -> Term:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise UncheckableError
        if self.next.text == "-":
            self.take()
            value, text = self.signed()
            term = Term(-value, f"-{text}")
        else:
            term = self.power()
        self.depth -= 1
        return term

    def power(self) -> Term:
        base = self.atom()
        while self.next.kind is Kind.POSTFIX:
            base = self.postfix(base, self.take().text)
        if self.next.text != "^":
            return base
        self.take()
        exponent = self.signed()
        return Term(base.value**exponent.value, f"{_grouped(base)}^{_grouped(exponent)}")

    def postfix(self, term: Term, mark: str) -> Term:
        value = term.value
        if mark == "!":
            if self.next.text == "!":  # a double factorial, or excitement
                raise UncheckableError
            value = factorial(value)
        elif mark == "%" and self.reading is not NotationReading.PERCENT_AS_UNIT:
            value /= exactly(100)
        return Term(value, _grouped(term) + mark)

    def atom(self) -> Term:
        token = self.take()
        if token.kind is Kind.NUMBER:
            return self.number(token)
        if token.kind is Kind.OPEN:
            return self.bracket(token.text)
        if token.kind is Kind.FUNCTION:
            return self.function(token.text.lower())
        raise UncheckableError

    def number(self, token: Token) -> Term:
        is_base = self.next.text == "^"  # the 1.04 of compound interest is exact
        value = numeral_value(token.text, may_be_rounded=not is_base or len(token.text) > 4)
        term = Term(value, numeral_text(token.text))
        if token.text.isdigit() and self.next.kind in (Kind.NUMBER, Kind.FUNCTION):
            return self.mixed_number(term)
        return term

    def mixed_number(self, whole: Term) -> Term:
        is_exponent = token_at(self.tokens, self.at - 2).text == "^"
        ahead = " ".join(token.text for token in self.tokens[self.at : self.at + 7])
        match = _PROPER_FRACTION.match(ahead)
        if not match or is_exponent or self.reading is NotationReading.NO_MIXED_NUMBERS:
            return whole
        top, bottom = (int(digits) for digits in match.groups() if digits)
        if top >= bottom:
            return whole
        self.take(len(match[0].split()))
        return Term(whole.value + exactly(top) / exactly(bottom), f"{whole.text} {top}/{bottom}")

    def bracket(self, opener: str) -> Term:
        inner = self.sum()
        self.expect(_CLOSERS[opener])
        if opener == "{":
            return inner._replace(text=_grouped(inner))
        value, text = inner.value, opener + inner.text + _CLOSERS[opener]
        if opener == "⌊" or (opener == "[" and self.reading is NotationReading.BRACKETS_AS_FLOOR):
            value = value.rounded(math.floor)
        return Term(value.rounded(math.ceil) if opener == "⌈" else value, text)

    def function(self, name: str) -> Term:
        if name in ("gcd", "lcm"):
            return self.common(name)
        first = self.argument()
        if name == "√":
            return Term(first.value.root(2), f"√{_grouped(first)}")
        second = self.argument()
        if name == r"\root":
            value = second.value.root(first.value.whole())
            return Term(value, f"{_grouped(second)}^(1/{first.text})")
        if name == r"\binom":
            return Term(binomial(first.value, second.value), f"C({first.text}, {second.text})")
        return Term(first.value / second.value, f"{_grouped(first)}/{_grouped(second)}")

    def argument(self) -> Term:
        if self.next.kind is Kind.FUNCTION:
            raise UncheckableError
        return self.atom()

    def common(self, name: str) -> Term:
        self.expect("(")
        terms = [self.sum()]
        while self.next.text == ",":
            self.take()
            terms.append(self.sum())
        self.expect(")")
        if len(terms) < 2:  # gcd(12,180) was read as one number
            raise UncheckableError
        value = (math.gcd if name == "gcd" else math.lcm)(*(term.value.whole() for term in terms))
        return Term(exactly(value), f"{name}({', '.join(term.text for term in terms)})")
