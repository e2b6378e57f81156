"""The ways in which ambiguous notation can be meant."""

from enum import Enum, auto

from inference.arithmetic.tokens import Token


class Reading(Enum):
    USUAL = auto()
    PERCENT_AS_UNIT = auto()  # 1/4 * 100 = 25%
    LEFT_TO_RIGHT = auto()  # 6 / 1/2 = 3
    LONG_OPERAND = auto()  # 6!/2!4! = 15, and 10% of 40 + 60 = 10
    NO_MIXED_NUMBERS = auto()  # 4\frac{1}{2} = 2
    BRACKETS_AS_FLOOR = auto()  # [7/2] = 3


_NEEDS_ONE_OF = {
    Reading.PERCENT_AS_UNIT: {"%"},
    Reading.LEFT_TO_RIGHT: {"/", "÷"},
    Reading.LONG_OPERAND: {"/", "÷", "of"},
    Reading.NO_MIXED_NUMBERS: {r"\frac"},
    Reading.BRACKETS_AS_FLOOR: {"["},
}


def readings(side: list[Token]) -> list[Reading]:
    """Return the readings that could give `side` different values."""
    written = {token.text for token in side}
    return [Reading.USUAL, *(way for way, signs in _NEEDS_ONE_OF.items() if signs & written)]
