"""What the trace so far says about the kind of arithmetic in force."""

import re
from dataclasses import dataclass, field
from fractions import Fraction

from inference.arithmetic.claims import Claim
from inference.arithmetic.shapes import shape

MAX_MODULI = 50

_OTHER_BASE = re.compile(
    r"base[- ]\$? ?(?:\d|[bnk]\b|two|three|four|five|six|seven|eight|nine|twelve)|_(?<=\d_)\{? ?\d"
)
_OTHER_SYSTEMS = ("binary", "ternary", "octal", "hexadecimal", "nim-sum", "xor", "finite field")
_DEFINES = ("operat", "defin", "denote", "symbol")
_DEFINITION = re.compile(r"\b[a-z] ?([*×÷+^]) ?[a-z]\b[ $]{0,3}(?:=|is|to|as|be|den|mean|rep)")
_MODULUS = re.compile(r"(?:mod(?:ulo|ulus)?|[fz]\}_)[ ${(]{0,4}(\d{1,9})\b")
_DIVISOR = re.compile(r"divi(?:ded|sion|sible) by[ $]{1,3}(\d{1,9})\b")
_CYCLES = {
    **dict.fromkeys(["units digit", "ones digit", "last digit"], 10),
    "last two digits": 100,
    "last three digits": 1000,
    "clock": 12,
    "°": 360,
    "degrees": 360,
}
_ROUNDS_DOWN = ("floor", "⌊", "integer part", "integer division", "legendre", "multiples of")
_SCALES = ("thousand", "million", "billion")
_DIVISION = re.compile(r"[/÷]|frac")


@dataclass
class Setting:
    other_system: bool = False
    redefined: set[str] = field(default_factory=set)
    wants_remainder: bool = False
    moduli: set[int] = field(default_factory=set)
    rounds_down: bool = False
    scales: set[str] = field(default_factory=set)

    def read(self, text: str) -> None:
        """Take in the problem, or the next step."""
        text = text.lower()
        self.other_system |= bool(_mentioned(_OTHER_SYSTEMS, text) or _OTHER_BASE.search(text))
        self.wants_remainder |= "remainder" in text
        self.rounds_down |= bool(_mentioned(_ROUNDS_DOWN, text))
        self.scales.update(_mentioned(_SCALES, text))
        if _mentioned(_DEFINES, text):
            self.redefined.update(_DEFINITION.findall(text))
        if len(self.moduli) < MAX_MODULI:
            named = _MODULUS.findall(text) + self.wants_remainder * _DIVISOR.findall(text)
            self.moduli.update(modulus for modulus in map(int, named[:MAX_MODULI]) if modulus > 1)
            self.moduli.update(length for words, length in _CYCLES.items() if words in text)

    def redefines(self, claim: Claim) -> bool:
        """Tell whether the claim's digits or operators may not mean what they usually do."""
        tokens = claim.left + claim.right
        return self.other_system or any(token.text in self.redefined for token in tokens)

    def explains(self, claim: Claim, gap: Fraction) -> bool:
        """Tell whether the left side exceeds the right by whole cycles or by dropped remainders."""
        if any(gap.numerator % modulus == 0 for modulus in self.moduli):
            return True
        return self.rounds_down and 0 < gap < len(_DIVISION.findall(shape(claim.left)))


def _mentioned(phrases: tuple[str, ...], text: str) -> list[str]:
    return [phrase for phrase in phrases if phrase in text]
