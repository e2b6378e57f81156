"""The passages that a trace has retrieved, and those of them that bear on a question."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from math import log
from typing import Any

_FIELDS = ("passages", "contexts", "context", "documents", "ctxs")
_WORD = re.compile(r"\w+")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=[A-Z\"“])|\n+")
_SHORTEST, _LONGEST, _DEEPEST = 40, 1200, 20


def passages_in_record(meta: Mapping[str, Any]) -> list[str]:
    return [piece for name in _FIELDS for text in _texts(meta.get(name)) for piece in _cut(text)]


def passages_in_reply(reply: str) -> list[str]:
    """JSON that holds no prose, such as a booking, is a passage as it stands."""
    try:
        texts = list(_texts(json.loads(reply)))
    except (ValueError, RecursionError):
        texts = []
    return [piece for text in texts or [reply] for piece in _cut(text)]


def nearest(query: str, texts: Sequence[str], most: int) -> list[str]:
    """Rank by the words in common, of which rare ones count most. With none, a text is left out."""
    asked = _words(query)
    words = {text: _words(text) & asked for text in texts}
    spread = Counter(word for shared in words.values() for word in shared)
    scores = {
        text: sum(log(1 + len(words) / spread[word]) for word in sorted(shared))
        for text, shared in words.items()
        if shared
    }
    return sorted(scores, key=lambda text: -scores[text])[:most]


def sentences_in(text: str) -> list[str]:
    return [sentence for sentence in map(str.strip, _SENTENCE_END.split(text)) if sentence]


def _texts(value: Any, depth: int = 0) -> Iterator[str]:
    if isinstance(value, str) and len(value) >= _SHORTEST and " " in value:
        yield value
    elif isinstance(value, dict | list) and depth < _DEEPEST:
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each, depth + 1)


def _cut(text: str) -> Iterator[str]:
    while text := text.strip():
        ends = [end.start() for end in _SENTENCE_END.finditer(text, _LONGEST // 2, _LONGEST)]
        end = ends[-1] if ends and len(text) > _LONGEST else _LONGEST
        yield text[:end]
        text = text[end:]


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.lower()))
