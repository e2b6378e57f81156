"""Find the false calculations of a trace."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from inference.arithmetic.agreement import agrees
from inference.arithmetic.assertion import is_asserted
from inference.arithmetic.claims import Claim, claims
from inference.arithmetic.congruences import false_congruence, is_congruence
from inference.arithmetic.expressions import evaluate
from inference.arithmetic.figures_of_speech import is_figurative
from inference.arithmetic.notation import plain
from inference.arithmetic.setting import Setting
from inference.arithmetic.slip import Slip, slip_in
from inference.arithmetic.tokens import Token, tokenise
from inference.arithmetic.values import UncheckableError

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


def false_calculations(problem: str, steps: Sequence[str]) -> list[list[Slip]]:
    """Return each step's false calculations, judged from the problem and the steps up to it.

    No slip means only that none was found: the checker abstains wherever it is unsure.
    """
    setting = Setting()
    if _slips(problem, setting):  # a puzzle in which 2 + 3 = 10 has rules of its own
        return [[] for _ in steps]
    return [_slips(step, setting) for step in steps]


def _slips(text: str, setting: Setting) -> list[Slip]:
    is_too_long, text = len(text) > MAX_TEXT, plain(text[:MAX_TEXT])
    if is_too_long:  # its last statement may have been cut short
        text = text.rpartition("\n")[0]
    setting.read(text)
    slips: list[Slip] = []
    for claim, before, after in islice(_claims(text), MAX_CLAIMS):
        with suppress(UncheckableError):
            slip = _slip(claim, setting)
            # A calculator mark repeats its prose, and is not a second slip.
            is_new = slip and all(slip.values != found.values for found in slips)
            if slip and is_new and is_asserted(claim, before, after):
                slips.append(slip)
    return slips


def _claims(text: str) -> Iterator[tuple[Claim, str, str]]:
    """Yield each claim, with the text just before and just after its statement."""
    for statement in _STATEMENT.finditer(text):
        start, end = statement.span()
        if end - start <= MAX_STATEMENT and _MAY_CALCULATE.search(text, start, end):
            for claim in claims(tokenise(statement[0])):
                yield claim, text[max(0, start - NEARBY) : start], text[end : end + NEARBY]


def _slip(claim: Claim, setting: Setting) -> Slip | None:
    if setting.redefines(claim):
        return None
    if is_congruence(claim):
        return false_congruence(claim)
    left, right = evaluate(claim.left), evaluate(claim.right)
    if (
        left.value.meets(right.value)
        or is_figurative(claim)
        or agrees(claim, setting.scales)
        or setting.explains(claim, left.value.centre - right.value.centre)
    ):
        return None
    respelt = claim._replace(left=_ungrouped(claim.left), right=_ungrouped(claim.right))
    if respelt != claim and _slip(respelt, setting) is None:
        return None
    return slip_in(claim, left, right)


def _ungrouped(side: list[Token]) -> list[Token]:
    """In much of the world 1.200 is twelve hundred."""
    return [
        each._replace(text=each.text.replace(".", "")) if _GROUPED.fullmatch(each.text) else each
        for each in side
    ]
