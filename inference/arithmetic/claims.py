"""Find the equations of a statement whose two sides are both whole pieces of arithmetic."""

from collections.abc import Iterator
from typing import NamedTuple

from inference.arithmetic import vocabulary
from inference.arithmetic.tokens import Kind, Token, token_at
from inference.arithmetic.units import is_measure

Side = list[Token]

_PROSE = (Kind.WORD, Kind.PAUSE)


class Claim(NamedTuple):
    """One link of a chain: `a = b = c` makes two claims."""

    left: Side
    relation: str
    right: Side
    before: list[Token]  # the rest of the statement
    after: list[Token]

    @property
    def opens_chain(self) -> bool:
        return not self.before or self.before[-1].kind is not Kind.RELATION

    @property
    def closes_chain(self) -> bool:
        return not self.after or self.after[0].kind is not Kind.RELATION


def claims(tokens: list[Token]) -> Iterator[Claim]:
    for at, token in enumerate(tokens):
        if token.kind is not Kind.RELATION:
            continue
        start, end = _reach(tokens, at, -1), _reach(tokens, at, +1) + 1
        left, right = tokens[start:at], tokens[at + 1 : end]
        if not (left and right) or any(part.kind is Kind.UNKNOWN for part in left + right):
            continue
        if _starts_cleanly(tokens, start) and _ends_cleanly(tokens, end):
            yield Claim(left, token.text, right, tokens[:start], tokens[end:])


def _reach(tokens: list[Token], relation: int, step: int) -> int:
    """Return the position of the farthest token of the side that lies `step` from a relation."""
    inward, outward = (Kind.OPEN, Kind.CLOSE)[::step]
    at, depth = relation, 0
    while 0 <= at + step < len(tokens):
        kind = tokens[at + step].kind
        depth += (kind is inward) - (kind is outward)
        if depth < 0 or kind is Kind.RELATION or (depth == 0 and kind in _PROSE):
            break
        first, second = sorted((at, at + step))
        if tokens[first].kind is Kind.UNIT and tokens[second].kind in (Kind.NUMBER, Kind.OPEN):
            break  # "for 5 days 2 × 5 = 10"
        at += step
    return at


def _starts_cleanly(tokens: list[Token], start: int) -> bool:
    """Tell whether the words before a side leave its value alone."""
    first, last, earlier = (token_at(tokens, start - back) for back in range(3))
    if last.kind is Kind.OPEN:  # not the argument in "P(2 + 3 = 6)"
        return last.spaced or earlier.kind in (*_PROSE, Kind.RELATION) or last.text == "{"
    if last.kind not in (Kind.WORD, Kind.UNIT):
        return True
    *_, second_last, word = f"- {earlier.text} {last.text}".lower().split()
    is_subtraction = first.text == "-" and token_at(tokens, start + 1).spaced
    is_name = word in vocabulary.LABELS and second_last not in _DETERMINERS
    return not (
        not first.spaced
        or is_subtraction
        or is_name
        or word == "times"
        or (last.kind is Kind.UNIT and is_measure(last.text))  # "1 hour 30 minutes + ..."
        or (word == "and" and earlier.kind is Kind.NUMBER)  # "2 and 1/2 + ..."
        or (word in ("of", "by", "to") and second_last in vocabulary.FUNCTIONS)
    )


_DETERMINERS = ("a", "per", "each", "every", "the", "that", "this", "one", "first", "second")


def _ends_cleanly(tokens: list[Token], end: int) -> bool:
    """Tell whether a result is complete, unlike the 1 of "1 hour and 30 minutes" or "1 in 4"."""
    last, following = tokens[end - 1], token_at(tokens, end)
    unit = last.text if last.kind is Kind.UNIT else ""
    if following.text in ("and", "to"):
        goes_on = token_at(tokens, end + 1).kind is Kind.NUMBER
        is_complete = token_at(tokens, end + 2).kind is Kind.OPERATOR and following.text == "and"
        return not goes_on or is_complete
    if following.kind is Kind.NUMBER:
        return not (is_measure(unit) or unit == "in" or unit.endswith("out of"))
    return not unit.startswith("times ") or unit.split()[1] in _DETERMINERS
