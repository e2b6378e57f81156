"""Find the false calculations of a trace."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction

from inference.arithmetic.agreement import agrees, is_fraction, is_number, shape
from inference.arithmetic.claims import Claim, claims
from inference.arithmetic.expressions import Term, evaluate
from inference.arithmetic.figures_of_speech import is_figurative
from inference.arithmetic.notation import plain
from inference.arithmetic.setting import Setting, is_asserted
from inference.arithmetic.tokens import tokenise
from inference.arithmetic.values import UncheckableError, exactly

MAX_TEXT = 20_000
MAX_STATEMENT = 2_000
NEARBY = 200  # characters on either side of a statement that may say how it is meant

_STATEMENT = re.compile(r"^(?:[-*+] )?(.+)", re.MULTILINE)  # without a list's bullet
_RELATION = re.compile(r"[=≈]|equal")


@dataclass(frozen=True, slots=True)
class Slip:
    """A calculation that is false however it is read."""

    explanation: str
    right: Fraction = field(repr=False)
    stated: Fraction = field(repr=False)


def false_calculations(problem: str, steps: Sequence[str]) -> list[list[Slip]]:
    """Return each step's false calculations, judged from the problem and the steps up to it.

    No slip means only that none was found: the checker abstains wherever it is unsure.
    """
    setting = Setting()
    if _slips(problem, setting):  # a puzzle in which 2 + 3 = 10 has rules of its own
        return [[] for _ in steps]
    return [_slips(step, setting) for step in steps]


def _slips(text: str, setting: Setting) -> list[Slip]:
    is_cut = len(text) > MAX_TEXT
    text = plain(text[:MAX_TEXT])
    if is_cut:
        text = text.rpartition("\n")[0]
    setting.read(text)
    slips: dict[tuple[Fraction, Fraction], Slip] = {}  # a calculator mark repeats its prose
    for claim, before, after in _claims(text):
        with suppress(UncheckableError):
            left, right = evaluate(claim.left), evaluate(claim.right)
            if left.value.meets(right.value) or is_figurative(claim) or agrees(claim):
                continue
            if setting.excuses(claim, left.value, right.value):
                continue
            if is_asserted(claim, before, after):
                slip = _slip(claim, left, right)
                slips.setdefault((slip.right, slip.stated), slip)
    return list(slips.values())


def _claims(text: str) -> Iterator[tuple[Claim, str, str]]:
    for statement in _STATEMENT.finditer(text):
        start, end = statement.span(1)
        if end - start <= MAX_STATEMENT and _RELATION.search(text, start, end):
            for claim in claims(tokenise(statement[1])):
                if claim.relation != "≡":
                    yield claim, text[max(0, start - NEARBY) : start], text[end : end + NEARBY]


def _slip(claim: Claim, left: Term, right: Term) -> Slip:
    result = claim.right
    if is_number(claim.left) and not is_number(result):
        left, right, result = right, left, claim.left
    as_fraction = "/" in right.text and "." not in left.text + right.text
    value = left.value.in_words(as_fraction=as_fraction)
    if shape(result).endswith("n%") and is_number(result):
        value = (left.value * exactly(100)).in_words(as_fraction=False) + "%"
    if is_number(result) or (is_fraction(result) and value != left.text):
        sentence = f"{left.text} is {value}, not {right.text}."
    else:
        other = right.value.in_words(as_fraction=as_fraction)
        sentence = f"{left.text} is {value}, but {right.text} is {other}."
    return Slip(sentence, left.value.centre, right.value.centre)
