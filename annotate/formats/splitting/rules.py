"""How a project wants its responses split, and the guards on a pattern of its own."""

import re
from math import prod
from typing import Literal

from msgspec import Struct

from annotate.errors import InvalidError

Method = Literal["auto", "markers", "blank_lines", "lines", "sentences", "pattern"]

MAX_PATTERN = 500
# The engine writes a counted repeat out in full, before any time-out applies.
_MAX_REPEATS = 100_000
_REPEAT = re.compile(r"\{(\d+)")
_CHARACTERS_A_SECOND = 500_000
_FOR_EXAMPLE = r"such as ^Step \d+"


class SplitRule(Struct, frozen=True):
    method: Method = "auto"
    # With the method `pattern`, the regular expression at whose matches a step starts.
    pattern: str = ""


def check_rule(rule: SplitRule) -> None:
    """Refuse a pattern that is missing or wrong, or that stalls on a run of one character."""
    if rule.method == "pattern":
        characters = sorted({*rule.pattern, *"a1 \n"})
        match_starts(rule.pattern, "\0".join(each * 60 for each in characters) + "\0")


def match_starts(pattern: str, text: str) -> list[int]:
    # Unlike `re` it has time-outs. Few projects need it, so few pay for the import.
    import regex

    _check_size(pattern)
    try:
        compiled = regex.compile(pattern, regex.MULTILINE)
    except (regex.error, ValueError, KeyError, OverflowError, RecursionError) as error:
        raise InvalidError(
            f"The split pattern is not a regular expression: {error}. Give one {_FOR_EXAMPLE}."
        ) from None
    seconds = 1 + len(text) / _CHARACTERS_A_SECOND
    try:
        return sorted(match.start() for match in compiled.finditer(text, timeout=seconds))
    except (TimeoutError, MemoryError):
        raise InvalidError(
            "The split pattern takes too long to match. "
            "Simplify it: a repeat inside a repeat, as in (a+)+, is the usual cause."
        ) from None


def _check_size(pattern: str) -> None:
    if not pattern:
        raise InvalidError(
            f"Splitting by pattern needs a pattern: a regular expression {_FOR_EXAMPLE}."
        )
    if len(pattern) > MAX_PATTERN:
        raise InvalidError(f"The split pattern is over {MAX_PATTERN} characters long. Shorten it.")
    counts = _REPEAT.findall("".join(pattern.split()))
    if prod(max(int(count), 1) for count in counts) > _MAX_REPEATS:
        raise InvalidError("The split pattern's counts in {braces} are too large. Use + or *.")
