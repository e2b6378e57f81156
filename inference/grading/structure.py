"""Take tidy text apart: lists, tuples, intervals, matrices and equations."""

import re
from typing import NamedTuple

_BRACKET = r"(?P<open>[({\[]|\\\{|\\begin)|(?P<close>[)}\]]|\\\}|\\end)"
_COMMA = r"[,;] ?(?:(?:and|or)\b)?|\b(?:and|or)\b"
_MATRIX = re.compile(r"\\begin\{[pb]?matrix\}(.*)\\end\{[pb]?matrix\}")
_SET = re.compile(r"\\?\{(.*?)\\?\}")


class Ordered(NamedTuple):
    """A tuple, an interval or a vector. A matrix is a tuple of rows."""

    items: list[str]
    brackets: str = "()"


def split(text: str, separator: str) -> list[str]:
    """Split at a pattern, except within brackets."""
    parts, depth, start = [], 0, 0
    for match in re.finditer(f"{_BRACKET}|{separator}", text):
        if match.lastgroup:
            depth += 1 if match.lastgroup == "open" else -1
        elif depth == 0:
            parts.append(text[start : match.start()].strip())
            start = match.end()
    return [*parts, text[start:].strip()]


def members(text: str) -> list[str]:
    """Return the items of a list or a set, where 1 ± 2 counts as two."""
    if (braced := _SET.fullmatch(text)) and _is_one_group(text):
        text = braced[1]
    return [each for item in split(text, _COMMA) for each in _with_each_sign(item)]


def read_ordered(text: str) -> Ordered | None:
    if matrix := _MATRIX.fullmatch(text):
        rows = [split(row, "&") for row in split(matrix[1], r"\\\\") if row]
        if len(rows) == 1:
            return Ordered(rows[0])
        return Ordered([row[0] if len(row) == 1 else f"({','.join(row)})" for row in rows])
    if text.startswith(("(", "[")) and _is_one_group(text):
        items = split(text[1:-1], ",")
        if len(items) > 1:
            # Only a pair can be an interval, for which the kind of bracket matters.
            return Ordered(items, text[0] + text[-1]) if len(items) == 2 else Ordered(items)
    return None


def sides(text: str) -> list[str]:
    return split(text, r"=|\\in(?![a-z])")


def _is_one_group(text: str) -> bool:
    depth = 0
    for match in re.finditer(_BRACKET, text):
        depth += 1 if match.lastgroup == "open" else -1
        if depth == 0:
            return match.end() == len(text)
    return False


def _with_each_sign(text: str) -> list[str]:
    if r"\pm" not in text:
        return [text]
    return [each for sign in "+-" for each in _with_each_sign(text.replace(r"\pm", sign, 1))]
