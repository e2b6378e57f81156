"""Find the false calculations of a trace, and explain each to an annotator."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Context, Decimal
from fractions import Fraction
from itertools import islice, takewhile
from math import prod

from inference.checks.arithmetic.claims import (
    Claim,
    Side,
    claims,
    is_asserted,
    is_fraction,
    is_number,
    shape,
)
from inference.checks.arithmetic.exemptions import TraceContext, agrees, is_not_a_calculation
from inference.checks.arithmetic.expressions import Term, evaluate
from inference.checks.arithmetic.tokens import Kind, Token, plain_notation, tokenise
from inference.checks.arithmetic.values import UncheckableError

MAX_TEXT = 20_000
MAX_STATEMENT = 2_000
MAX_CLAIMS = 200
NEARBY = 200  # characters on either side of a statement that may say how it is meant

_STATEMENT = re.compile(r"\S.*")
_GROUPED = re.compile(r"[1-9]\d{0,2}\.\d{3}")
# Most statements are algebra or prose, and this spares tokenising them.
_MAY_CALCULATE = re.compile(
    r"(?:[\d)}\]⌋⌉%°!π]|[a-zA-Z]{2})[ $]{0,4}+(?:[=≈≡]|equals|is equal to|is)"
    r"[ $]{0,4}+(?:[-\d.(\[{⌊⌈√π\\]|[a-zA-Z]{3})"
)
# No claim can be worked out unless its right side starts like this, and a digit comes before.
_RESULT = re.compile(
    r"(?:=|≈|≡|equals|is(?: equal to|[ $]*+\))?)(?: ?(?:approximately|about|roughly|around))?"
    r"[ $]*+(?:[-\d(\[{⌊⌈√π]|\.\d|\.\\o|\\(?:frac|binom|root)|minus|(?i:gcd|lcm))"
)
_DIGIT = re.compile(r"[\dπ]")
_SUM_OF_PRODUCTS = re.compile(r"[0-9]{1,18}(?: [-+×*] [0-9]{1,18}){0,20}")

_TOO_LONG = 10**24


@dataclass(frozen=True, slots=True)
class FalseCalculation:
    """A calculation that is false however it is read."""

    explanation: str
    values: tuple[Fraction | int, Fraction | int] = field(repr=False)  # the right one, the stated


def false_calculations(problem: str, steps: Sequence[str]) -> list[list[FalseCalculation]]:
    """Return each step's false calculations, judged from the problem and the steps up to it.

    An empty list means only that none was found: the checker abstains wherever it is unsure.
    """
    context = TraceContext()
    if _check_text(problem, context):  # a puzzle in which 2 + 3 = 10 has rules of its own
        return [[] for _ in steps]
    return [_check_text(step, context) for step in steps]


def _check_text(text: str, context: TraceContext) -> list[FalseCalculation]:
    is_too_long, text = len(text) > MAX_TEXT, plain_notation(text[:MAX_TEXT])
    if is_too_long:  # its last statement may have been cut short
        text = text.rpartition("\n")[0]
    context.unread.append(text)
    errors: list[FalseCalculation] = []
    for claim, before, after in islice(_claims(text), MAX_CLAIMS):
        with suppress(UncheckableError):
            error = _check_claim(claim, context)
            # A calculator mark repeats its prose, and is not a second error.
            is_new = error and all(error.values != found.values for found in errors)
            if error and is_new and is_asserted(claim, before, after):
                errors.append(error)
    return errors


def _claims(text: str) -> Iterator[tuple[Claim, str, str]]:
    """Yield each claim, with the text just before and just after its statement."""
    for statement in _STATEMENT.finditer(text):
        start, end = statement.span()
        if end - start <= MAX_STATEMENT and _may_calculate(statement[0]):
            for claim in claims(tokenise(statement[0])):
                yield claim, text[max(0, start - NEARBY) : start], text[end : end + NEARBY]


def _may_calculate(statement: str) -> bool:
    digit = _DIGIT.search(statement)
    has_result = digit and _RESULT.search(statement, digit.end())
    return bool(has_result and _MAY_CALCULATE.search(statement))


def _check_claim(claim: Claim, context: TraceContext) -> FalseCalculation | None:
    if _is_plainly_true(claim):
        return None
    if _is_congruence(claim):
        context.catch_up()
        return None if context.redefines(claim) else _check_congruence(claim)
    left, right = evaluate(claim.left), evaluate(claim.right)
    if left.value.meets(right.value):
        return None
    context.catch_up()
    if (
        context.redefines(claim)
        or is_not_a_calculation(claim)
        or agrees(claim, context.scales)
        or context.explains(claim, left.value.centre - right.value.centre)
    ):
        return None
    respelt = claim._replace(left=_ungrouped(claim.left), right=_ungrouped(claim.right))
    if respelt != claim and _check_claim(respelt, context) is None:
        return None
    return _explain(claim, left, right)


def _is_plainly_true(claim: Claim) -> bool:
    """Most claims are true sums and products of whole numbers, which need no parser."""
    left = _sum_of_products(claim.left)
    return left is not None and left == _sum_of_products(claim.right)


def _sum_of_products(side: Side) -> int | None:
    text = " ".join([token.text for token in side if token.kind is not Kind.UNIT])
    if not _SUM_OF_PRODUCTS.fullmatch(text):
        return None
    terms = text.replace("×", "*").replace("- ", "+-").split("+")
    return sum(prod(map(int, term.split("*"))) for term in terms)


def _ungrouped(side: list[Token]) -> list[Token]:
    """In much of the world 1.200 is twelve hundred."""
    return [
        each._replace(text=each.text.replace(".", "")) if _GROUPED.fullmatch(each.text) else each
        for each in side
    ]


# Arithmetic that names its modulus: "7 * 8 ≡ 1 (mod 5)" and "17 mod 5 = 2"


def _is_congruence(claim: Claim) -> bool:
    return claim.relation == "≡" or Kind.MODULUS in (claim.left[-1].kind, claim.right[-1].kind)


def _check_congruence(claim: Claim) -> FalseCalculation | None:
    modulus = _modulus(claim)
    sides = [_without_modulus(side) for side in (claim.left, claim.right)]
    left, right = map(evaluate, sides)
    if "/" in left.text + right.text or "÷" in left.text + right.text:
        raise UncheckableError  # modular division means something else
    residue, stated = left.value.whole() % modulus, right.value.whole() % modulus
    # "3 ≡ 0 (mod 5)" reduces nothing: it is a contradiction that a proof has arrived at.
    if residue == stated or (is_number(sides[0]) and 0 <= left.value.centre < modulus):
        return None
    other = f"not {right.text}" if is_number(sides[1]) else f"but {right.text} is {stated}"
    return FalseCalculation(
        f"Modulo {modulus}, {left.text} is {residue}, {other}.", (residue, stated)
    )


def _modulus(claim: Claim) -> int:
    """Return the one modulus of the claim, which may be written only at the end of its chain."""
    chain = takewhile(lambda token: token.kind not in (Kind.WORD, Kind.PAUSE), claim.after)
    tokens = (*claim.left, *claim.right, *chain)
    moduli = {int(token.text) for token in tokens if token.kind is Kind.MODULUS}
    if len(moduli) != 1 or 0 in moduli:
        raise UncheckableError
    return moduli.pop()


def _without_modulus(side: Side) -> Side:
    return side[:-1] if side[-1].kind is Kind.MODULUS else side


# Explanations


def _explain(claim: Claim, left: Term, right: Term) -> FalseCalculation:
    result = claim.right
    if is_number(claim.left) and not is_number(result):
        left, right, result = right, left, claim.left
    values = actual, stated = left.value.centre, right.value.centre
    # Answer in the writer's notation, unless that would say "2/3 is 2/3".
    in_fractions = "/" in right.text and "." not in left.text + right.text
    write = _fraction if in_fractions and left.text != _fraction(actual) else _decimal
    if shape(result) in ("n%", "-n%"):
        return FalseCalculation(
            f"{left.text} is {_decimal(actual * 100)}%, not {right.text}.", values
        )
    if is_number(result) or (is_fraction(result) and write is _fraction):
        return FalseCalculation(f"{left.text} is {write(actual)}, not {right.text}.", values)
    return FalseCalculation(
        f"{left.text} is {write(actual)}, but {right.text} is {write(stated)}.", values
    )


def _fraction(number: Fraction) -> str:
    is_short = abs(number.numerator) < _TOO_LONG and number.denominator < 10**9
    return str(number) if is_short else _decimal(number)


def _decimal(number: Fraction) -> str:
    """Write a number exactly if that is short, and otherwise say that it is rounded."""
    top, bottom = map(Decimal, number.as_integer_ratio())
    if abs(number) < _TOO_LONG and 10**12 % number.denominator == 0:
        return f"{Context(prec=40).divide(top, bottom):f}"
    rounded = Context(prec=11 if 10**3 < abs(number) < 10**9 else 7).divide(top, bottom)
    return f"about {rounded:g}".replace("e+", " × 10^").replace("e-", " × 10^-")
