"""A list or object written in one cell: as JSON, as Python prints it, or as numpy does.

`ast.literal_eval` will not do. It joins numpy's `['a' 'b']` into one text, and says nothing.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from annotate.errors import InvalidError
from annotate.formats.decoding import parse_json, storable
from annotate.formats.limits import MAX_DEPTH

_OPENS = re.compile(r"\s*(?:[\[{]|array\()")
_TOKEN = re.compile(
    r"""(?:[\s,:]|dtype=(?:'[^']*'|\w+))*+
    (?: (?P<text>'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+")
      | (?P<wrapper>(?:array|list|np\.\w+)\()
      | (?P<bracket>[\[\](){}])
      | (?P<word>[\w.+-]++) )""",
    re.VERBOSE | re.DOTALL,
)
_CLOSES = {"[": "]", "(": ")", "{": "}"}
_WORDS = {"true": True, "false": False, "none": None, "null": None}
# Only what `repr` writes, so that the `\f` of a typed `\frac` stays.
_ESCAPE = re.compile(r"""\\(?:x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8}|[nrt\\'"])""")


def written_in(cell: str) -> list[Any] | dict[str, Any] | None:
    if not _OPENS.match(cell):
        return None
    with suppress(InvalidError):
        return _if_nested(parse_json(cell))
    with suppress(ValueError, StopIteration, InvalidError):
        tokens = _tokens(cell.strip())
        value = _value(next(tokens), tokens, 0)
        return _if_nested(storable(value)) if next(tokens, None) is None else None
    return None


def _if_nested(value: Any) -> list[Any] | dict[str, Any] | None:
    return value if isinstance(value, list | dict) else None


def _tokens(text: str) -> Iterator[re.Match[str]]:
    at = 0
    while at < len(text):
        if not (token := _TOKEN.match(text, at)):
            raise ValueError
        yield token
        at = token.end()


def _value(token: re.Match[str], rest: Iterator[re.Match[str]], depth: int) -> Any:
    if text := token["text"]:
        return _ESCAPE.sub(lambda escape: escape[0].encode().decode("unicode_escape"), text[1:-1])
    if word := token["word"]:
        return _word(word)
    opening = token["bracket"] or "("
    if opening not in _CLOSES or depth > MAX_DEPTH:
        raise ValueError
    items, colons = [], 0
    while (inner := next(rest))["bracket"] != _CLOSES[opening]:
        colons += inner[0].lstrip().startswith(":")
        items.append(_value(inner, rest, depth + 1))
    # A set, a ratio or a slice is mathematics.
    if colons * 2 != (len(items) if opening == "{" else 0):
        raise ValueError
    if token["wrapper"]:
        [wrapped] = items
        return wrapped
    return dict(zip(map(str, items[::2]), items[1::2], strict=True)) if opening == "{" else items


def _word(word: str) -> bool | float | None:
    name = word.lower().removeprefix("np.").removesuffix("_")
    if name in _WORDS:
        return _WORDS[name]
    return int(word) if word.lstrip("+-").isdecimal() else float(word)
