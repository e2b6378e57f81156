"""What the problem and the surrounding words say about how an equation is meant."""

import re
from dataclasses import dataclass, field

from inference.arithmetic.claims import Claim
from inference.arithmetic.tokens import Kind, Token
from inference.arithmetic.values import Value

MAX_MODULI = 50

_OTHER_BASE = re.compile(
    r"\bbases?[- ]\$? ?(?:\d|[bnk]\b|two|three|four|five|six|seven|eight|nine|twelve)"
    r"|\b(?:binary|ternary|octal|hexadecimal|nim-sum|xor|finite field|boolean)\b|\d_\{? ?\d"
)
_DEFINES = re.compile(r"\b(?:operation|operator|defin|denote|symbol)")
_DEFINITION = re.compile(r"\b[a-z] ?([*×÷+^]) ?[a-z]\b[ $]{0,3}(?:=|is|to|as|be|den|mean|rep)")
_MODULUS = re.compile(r"\b(?:mod(?:ulo|ulus)?|z\}?_)[ ${(]{0,4}(\d{1,9})\b")
_DIVISOR = re.compile(r"\bdivi(?:ded|sion|sible) by[ $]{1,3}(\d{1,9})\b")
_CYCLES = {
    "units digit": 10,
    "ones digit": 10,
    "last digit": 10,
    "last two digits": 100,
    "last three digits": 1000,
    "clock": 12,
    "°": 360,
    "degrees": 360,
}
_DENIAL = re.compile(
    r"contradict|impossib|absurd|\bfalse\b|incorrect|\bwrong|mistake|\berror|invalid|inconsisten"
    r"|untrue|nonsens|extraneous|\bfail|\breject|\bdiscard|\bnope\b|\bno\b[,.!]|\bno (?:\w+ )?solution"
    r"|\bwait\b|\boops|≠|!=|\?|✗|❌|\bcan(?:not|'t) be|\bnever\b"
    r"|(?:\bnot|n't) (?:\w+ )?(?:true|correct|right|valid|possible|equal|hold|work|satisf|match"
    r"|a solution|the case|make sense|consistent)|\b(?:is|does|it's)(?: not|n't)[.,]"
)
_TRIAL = re.compile(
    r"\b(?:check|verif|test|try|tries|trying|substitut|plug|suppos|assum|whether|would|claim)"
)
_CONDITIONS = {"if", "whether", "unless", "not", "require", "requires", "need", "want", "imply"}


@dataclass
class Setting:
    """The kind of arithmetic in force, as far as the trace has been read."""

    other_base: bool = False
    moduli: set[int] = field(default_factory=set)
    redefined: set[str] = field(default_factory=set)
    wants_remainder: bool = False

    def read(self, text: str) -> None:
        text = text.lower()
        self.other_base |= _OTHER_BASE.search(text) is not None
        self.wants_remainder |= "remainder" in text
        if _DEFINES.search(text):
            self.redefined.update(_DEFINITION.findall(text))
        if len(self.moduli) < MAX_MODULI:
            named = _MODULUS.findall(text) + self.wants_remainder * _DIVISOR.findall(text)
            self.moduli.update(modulus for modulus in map(int, named[:MAX_MODULI]) if modulus > 1)
            self.moduli.update(length for words, length in _CYCLES.items() if words in text)

    def excuses(self, claim: Claim, left: Value, right: Value) -> bool:
        if self.other_base or any(t.text in self.redefined for t in claim.left + claim.right):
            return True
        gap = left.centre - right.centre
        return any(gap.numerator % modulus == 0 for modulus in self.moduli)


def is_asserted(claim: Claim, before: str, after: str) -> bool:
    """Tell a stated result from an equation that the writer is testing or has seen to be false.

    `before` is the step's text up to the claim's statement, and `after` is the text that follows.
    """
    lead = _text(claim.before)
    if _DENIAL.search(f"{lead} {_text(claim.after)} {after}".lower()):
        return False
    if not claim.opens_chain:  # "f(2) = 4 + 3 = 8" works something out, whatever it is for
        return True
    clause = re.split(r"[,:;]|\bthen\b|\bso\b", lead.lower())[-1].split()
    if _CONDITIONS.intersection(clause[-3:]):
        return False
    # The verdict on a candidate may come only in the next step.
    return not (claim.closes_chain and _TRIAL.search(f"{before} {lead}".lower()))


def _text(tokens: list[Token]) -> str:
    return "".join(
        f" {token.text}" if token.spaced or token.kind is Kind.UNIT else token.text
        for token in tokens
    )
