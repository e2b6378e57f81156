"""Find the equations between numbers in a statement, and tell which ones the writer asserts."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from inference.checks.arithmetic import vocabulary
from inference.checks.arithmetic.tokens import Kind, Token, token_at
from inference.checks.arithmetic.vocabulary import is_measure, singular

Side = list[Token]

_PROSE = (Kind.WORD, Kind.PAUSE)
_OPERANDS = (Kind.NUMBER, Kind.OPEN, Kind.FUNCTION)


class Claim(NamedTuple):
    """One link of a chain: `a = b = c` makes two claims."""

    before: list[Token]
    left: Side
    relation: str
    right: Side
    after: list[Token]

    @property
    def opens_chain(self) -> bool:
        return not self.before or self.before[-1].kind is not Kind.RELATION

    @property
    def is_estimate(self) -> bool:
        remark = " ".join(token.text for token in (self.right[-1], *self.after[:8]))
        return self.relation == "≈" or any(word in remark for word in vocabulary.ESTIMATES)

    @property
    def closes_chain(self) -> bool:
        return not self.after or self.after[0].kind is not Kind.RELATION


def claims(tokens: list[Token]) -> Iterator[Claim]:
    relation = Kind.RELATION
    relations = [at for at, each in enumerate(tokens) if each.kind is relation or each.text == "is"]
    for place, at in enumerate(relations):
        start = _reach(tokens, at, relations[place - 1] if place else -1)
        if start == at or tokens[start].kind is Kind.UNKNOWN:
            continue
        end = _reach(tokens, at, relations[place + 1] if at < relations[-1] else len(tokens)) + 1
        if end == at + 1 or tokens[end - 1].kind is Kind.UNKNOWN:
            continue
        left, token, right = tokens[start:at], tokens[at], tokens[at + 1 : end]
        claim = Claim(tokens[:start], left, token.text, right, tokens[end:])
        if token.text == "is" and not _is_whole_clause(claim):
            continue
        if _starts_cleanly(tokens, start) and _ends_cleanly(tokens, end):
            yield claim


def _reach(tokens: list[Token], relation: int, limit: int) -> int:
    """Return the position of the farthest token of the side from a relation towards `limit`."""
    step, unit, unknown = 1 if limit > relation else -1, Kind.UNIT, Kind.UNKNOWN
    inward, outward = (Kind.OPEN, Kind.CLOSE)[::step]
    at, depth = relation, 0
    for ahead in range(relation + step, limit, step):
        kind = tokens[ahead].kind
        depth += (kind is inward) - (kind is outward)
        if depth < 0 or (depth == 0 and kind in _PROSE):
            break
        first = at if step > 0 else ahead
        if tokens[first].kind is unit and _is_fresh_start(tokens[first + 1], step):
            break
        at = ahead
        if kind is unknown:  # the side is no use, however far it goes on
            break
    return at


def _is_fresh_start(after_unit: Token, step: int) -> bool:
    """Split "for 5 days | 2 × 5 = 10" and "2 × 5 = 10 hours of | TV"."""
    return after_unit.kind in _OPERANDS or (step > 0 and after_unit.kind is Kind.UNKNOWN)


def _is_whole_clause(claim: Claim) -> bool:
    """Accept "so 3 × 4 is 12.", but not "the inverse of 2/3 is 3/2" or "2^10 is 4 digits long"."""
    lead = claim.before[-1].text.lower() if claim.before else ","
    return (
        lead in (",", ":", "so", "then", "thus", "since", "because", "that")
        and claim.right[-1].kind is not Kind.UNIT
        and token_at(claim.after, 0).text in ("", ".", ",")
    )


def _starts_cleanly(tokens: list[Token], start: int) -> bool:
    """Tell whether what comes before a side leaves its value alone."""
    first, last, earlier, earliest = (token_at(tokens, start - back) for back in range(4))
    if last.kind is Kind.OPEN:  # not the argument in "P(2 + 3 = 6)"
        return last.spaced or earlier.kind in (*_PROSE, Kind.RELATION)
    if last.text in (",", "and", "or") and earlier.kind is Kind.NUMBER:
        # "14, 400 / 80" and "2 and 1/2 + 3", unless the number ends an equation
        return earliest.kind is Kind.RELATION or (last.text == "," and len(first.text) != 3)
    if last.kind not in (Kind.WORD, Kind.UNIT):
        return True
    *_, second_last, word = f"- {earlier.text} {last.text}".lower().split()
    is_subtraction = first.text == "-" and token_at(tokens, start + 1).spaced
    is_name = singular(word) in vocabulary.LABELS and second_last not in vocabulary.DETERMINERS
    return not (
        not first.spaced
        or is_subtraction
        or (is_name and (last.kind is Kind.WORD or " " in last.text))
        or word == "times"
        or (last.kind is Kind.UNIT and is_measure(last.text))  # "1 hour 30 minutes + ..."
        or (word == "and" and is_measure(earlier.text))
        or (word in ("of", "by", "to") and second_last in vocabulary.FUNCTIONS)
    )


def _ends_cleanly(tokens: list[Token], end: int) -> bool:
    """Tell whether a result is complete, unlike the 1 of "1 hour and 30 minutes" or "1 in 4"."""
    last, following, later, latest = (token_at(tokens, end + ahead) for ahead in range(-1, 3))
    unit = last.text if last.kind is Kind.UNIT else ""
    if later.kind is Kind.NUMBER and latest.kind is not Kind.OPERATOR:
        splits_thousands = following.text == "," and len(later.text) == 3 and not unit
        if splits_thousands or following.text in ("and", "or", "to", "than"):
            return False
    if following.kind in _OPERANDS:
        return not (is_measure(unit) or unit in ("in", "times") or unit.endswith("out of"))
    return unit.partition(" ")[0] != "times" or following.kind is not Kind.UNKNOWN


# The shape of a side, told without working it out


_NUMBER = re.compile(r"-?n[%°]?|\(-?n\)")
_FRACTION = re.compile(r"-?(?:n/n|\\fracnn)")
_SCIENTIFIC = re.compile(r"-?n[×*]n\^-?n")


def shape(side: Side) -> str:
    """Outline a side, with "n" for each number and without units or braces: "n+n%"."""
    return "".join(
        "n" if token.kind is Kind.NUMBER and token.text != "π" else token.text
        for token in side
        if token.kind is not Kind.UNIT and token.text not in ("{", "}")
    )


def numerals(side: Side) -> list[str]:
    return [token.text for token in side if token.kind is Kind.NUMBER]


def is_number(side: Side) -> bool:
    return _NUMBER.fullmatch(shape(side)) is not None


def is_fraction(side: Side) -> bool:
    is_rate = any(token.kind is Kind.UNIT for token in side[:-1])  # 21 pies / 7 people
    return not is_rate and _FRACTION.fullmatch(shape(side)) is not None


def is_scientific(side: Side) -> bool:
    return _SCIENTIFIC.fullmatch(shape(side)) is not None and numerals(side)[1] == "10"


def units(side: Side) -> set[str]:
    words = (word for token in side if token.kind is Kind.UNIT for word in token.text.split())
    return set(map(singular, words)) | {"dollar" for token in side if token.price}


# A stated result, as against an equation that the writer tests or has seen to be false


_DENIAL = re.compile(
    r"""contradict|impossib|absurd|\bfalse\b|incorrect|\bwrong|mistake|\berror|invalid|inconsisten
    |untrue|nonsens|extraneous|\bfail|\breject|\bdiscard|\bnope\b|\bwait[,.!]|\boops
    |\bno[,.!]|\bno\ (?:\w+\ )?solution|\bcan(?:not|'t)\ be|\b(?:is|does|it's)(?:\ not|n't)[.,]
    |(?:\bnot|n't)\ (?:\w+\ )?(?:true|correct|right|valid|possible|equal|hold|work|satisf|match
        |solution|case|sense|consistent)
    |[≠?✗❌]|\ !=""",
    re.VERBOSE,
)
_TRIAL = re.compile(
    r"\b(?:check|verif|test(?:ing)?\b|try|substitut|plug|suppos|assum|whether|claim|becomes)"
)
_CONDITION = re.compile(
    r"\b(?:if|whether|unless|not|imply|must have|would (?:mean|give|require|force)"
    r"|we (?:would )?(?:need|want|require))(?: that| to have)?$"
)


def is_asserted(claim: Claim, before: str, after: str) -> bool:
    """`before` and `after` are the step's text on either side of the claim's statement."""
    lead = _text(claim.before)
    if _DENIAL.search(f"{lead} {_text(claim.after)} {after.lower()}"):
        return False
    if not claim.opens_chain:  # "f(2) = 4 + 3 = 8" works something out, whatever it is for
        return True
    if _CONDITION.search(lead):
        return False
    # The verdict on a candidate may come only in the next step.
    return not (claim.closes_chain and _TRIAL.search(f"{before.lower()} {lead}"))


def _text(tokens: list[Token]) -> str:
    return "".join(
        f" {token.text}" if token.spaced or token.kind is Kind.UNIT else token.text
        for token in tokens
    ).lower()
