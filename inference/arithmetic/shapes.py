"""Describe a side of an equation without working it out."""

import re

from inference.arithmetic.claims import Side
from inference.arithmetic.tokens import Kind
from inference.arithmetic.units import singular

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
