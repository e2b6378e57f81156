"""Tell a stated result from an equation that the writer is testing, or has seen to be false."""

import re

from inference.arithmetic.claims import Claim
from inference.arithmetic.tokens import Kind, Token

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
