"""Check arithmetic that names its modulus: "7 × 8 ≡ 1 (mod 5)" and "17 mod 5 = 2"."""

from itertools import takewhile

from inference.arithmetic.claims import Claim, Side
from inference.arithmetic.expressions import evaluate
from inference.arithmetic.shapes import is_number
from inference.arithmetic.slip import Slip
from inference.arithmetic.tokens import Kind
from inference.arithmetic.values import UncheckableError


def is_congruence(claim: Claim) -> bool:
    return claim.relation == "≡" or Kind.MODULUS in (claim.left[-1].kind, claim.right[-1].kind)


def false_congruence(claim: Claim) -> Slip | None:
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
    return Slip(f"Modulo {modulus}, {left.text} is {residue}, {other}.", (residue, stated))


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
