"""Part a value from its unit and from the sentence around it."""

import re
from collections.abc import Callable
from typing import NamedTuple

from inference.grading.verdicts import Verdict, doubted

# Each unit's spellings, the first of which names it. A plural in "s" is understood.
_SPELLINGS = """
    mm millimeter millimetre; cm centimeter centimetre; m meter metre; km kilometer kilometre;
    in inch inches; ft foot feet; yd yard; mi mile; mg milligram; g gram; kg kilogram; oz ounce;
    lb pound; ml milliliter millilitre; l liter litre; gal gallon; s second; ms millisecond;
    min minute; h hr hour; day; week; month; yr year; mph; am; pm; $ dollar usd; ¢ cent; € euro;
    £; ¥ yen; ₹ rupee; % percent; ° degree deg; rad radian; square sq; cubic cu; per /
"""
_UNITS = {name: names.split()[0] for names in _SPELLINGS.split(";") for name in names.split()}
_POWERS = {"^{2}": "square", "^{3}": "cubic"}
# A number in these units is also a different number in none: 10% is 0.1.
_FACTORS = {"%": "/100", "°": r"\cdot\frac{\pi}{180}"}

# Words that change or deny the value beside them.
_QUALIFIER = re.compile(
    r"\b(?:no|not|never|cannot|or|and|but|if|than|least|most|over|under|above|below|between|except"
    r"|plus|minus|negative|times\s\w+|twice|double|half|halves|thirds?|quarters?\sof|fourths?"
    r"|fifths?|tenths?|root|squared|cubed|factorial|dozen|hundred|thousand|[a-z]+illion)\b|n't",
    re.IGNORECASE,
)
_LEAD = re.compile(r"[A-Za-z][a-z']+,? (?:[A-Za-z']+,? )*[a-z]{2,}:? (?=[-\d\\(\[.])")
_TOKEN = re.compile(r"[A-Za-z][A-Za-z'.]*|[$¢€£¥₹%°/]|\^\{[23]\}")
_SCALE = r" (?:hundred|thousand|[mb]illion)"
_TAIL = re.compile(
    rf"(?:(?<=[\d}})\]!])|(?<=\\pi)|(?<=illion)|(?<=thousand)|(?<=hundred))(?!\^|{_SCALE})"
    rf"(?: ?(?>{_TOKEN.pattern}))+$"
)
_TRIGONOMETRY = re.compile(r"\\(?:sin|cos|tan|cot|sec|csc)")
_BASE = re.compile(r"(\d+)(?:_\{(\d+)\}| \(?base (\d+)\)?)")
_ORDINAL = re.compile(r"(\d+) ?(?:st|nd|rd|th|\^\{ ?(?:st|nd|rd|th) ?\})\b")


class Quantity(NamedTuple):
    """In "5 cm of rope", the `unit` is cm and the `nouns` are the other words."""

    value: str
    unit: frozenset[str] = frozenset()
    nouns: frozenset[str] = frozenset()


def without_lead(text: str) -> str:
    """Drop the opening of a sentence such as "The area is 5"."""
    lead = _LEAD.match(text)
    return text[lead.end() :] if lead and not _QUALIFIER.search(lead[0]) else text


def read_quantity(text: str) -> Quantity:
    text = _ORDINAL.sub(r"\1", without_lead(text))
    if based := _BASE.fullmatch(text):
        return Quantity(based[1], frozenset([f"base {based[2] or based[3]}"]))
    tail = _TAIL.search(text)
    if not tail or not _is_unit(tail[0]) or _TRIGONOMETRY.search(text):
        return Quantity(text)
    words = [token.replace(".", "").lower() for token in _TOKEN.findall(tail[0])]
    unit = frozenset(name for word in words if (name := _unit_name(word)))
    nouns = frozenset(word.removesuffix("s") for word in words if not _unit_name(word))
    return Quantity(text[: tail.start()], unit, nouns)


def grade_quantities(
    answer: Quantity, reference: Quantity, grade: Callable[[str, str], Verdict | None]
) -> Verdict | None:
    """Grade the values with `grade`, then the units. Either side may leave its unit out."""
    verdict = grade(answer.value, reference.value)
    if verdict is None:
        return None
    if answer.unit and reference.unit and answer.unit != reference.unit:
        if answer.unit < reference.unit or reference.unit < answer.unit:
            is_power = bool((answer.unit ^ reference.unit) & set(_POWERS.values()))
            return "wrong" if is_power else doubted(verdict)
        # Units are not converted, so with different numbers the two may yet be equal.
        return "wrong" if verdict == "right" else "unknown"
    if answer.nouns and reference.nouns and answer.nouns.isdisjoint(reference.nouns):
        return doubted(verdict)
    if verdict == "wrong" and bool(answer.unit) != bool(reference.unit):
        one, other = (answer, reference) if answer.unit else (reference, answer)
        for unit in one.unit & _FACTORS.keys():
            converted = grade(one.value + _FACTORS[unit], other.value)
            return converted and doubted(converted)
    return verdict


def _is_unit(tail: str) -> bool:
    first = _TOKEN.findall(tail)[0].replace(".", "")
    if _QUALIFIER.search(tail) or first == "/":
        return False
    if not first.isalpha():
        return True
    # Letters may be variables: 5m and 5 xy are products, but 5 m, 5cm and 5 eggs are not.
    if _unit_name(first.lower()):
        return tail.startswith(" ") or len(first) > 1
    return tail.startswith(" ") and len(first) > 2


def _unit_name(word: str) -> str | None:
    return _POWERS.get(word) or _UNITS.get(word) or _UNITS.get(word.removesuffix("s"))
