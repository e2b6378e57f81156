"""Whether a text, a record's `meta` or a label meets a condition of a filter."""

import json
import re
from collections.abc import Sequence
from typing import Any

from annotate.formats.records import AnnotationRecord, Json, Label, Ratings
from annotate.labels import settled_error

_WORD_OR_PHRASE = re.compile(r'["“]([^"“”]+)["”]|(\S+)')
_PLAIN = re.compile(r"[a-z0-9]+")


def words_in(search: str) -> list[str]:
    found = (phrase or word for phrase, word in _WORD_OR_PHRASE.findall(search.lower()))
    return [" ".join(each.split()) for each in found if each.strip()]


def clue_to(words: Sequence[str]) -> str:
    """Return a part of the words that JSON does not escape, and whose case any database folds."""
    return max(_PLAIN.findall(" ".join(words)), key=len, default="")


def holds_all(text: str, words: Sequence[str]) -> bool:
    text = text.lower()
    if any(" " in each for each in words):
        text = " ".join(text.split())
    return all(each in text for each in words)


def meta_has(meta: Json, condition: str) -> bool:
    key, equals, wanted = (part.strip() for part in condition.partition("="))
    value: Any = meta
    for name in [key] if key in meta else key.split("."):
        if not isinstance(value, dict) or name not in value:
            return False
        value = value[name]
    choices = value if isinstance(value, list) else [value]
    return not equals or any(wanted.lower() in _spellings(each) for each in choices)


def _spellings(value: Any) -> set[str]:
    if isinstance(value, str):
        return {value.lower()}
    is_whole = isinstance(value, float) and value.is_integer()
    return {json.dumps(value), *([str(int(value))] if is_whole else [])}


def has_rating(kind: str, label: Label | None, annotations: Sequence[AnnotationRecord]) -> bool:
    if kind == "flagged":
        return any(note.flagged for each in annotations for note in each.notes)
    if label is None:
        return False
    if kind == "sound":
        return settled_error(label, annotations) == 0
    if kind == "marked":
        return label.marks is not None
    return (-1 if kind == "incorrect" else 0) in label.ratings


def differ(label: Label | None, suggested: Ratings | None) -> bool:
    pairs = zip(label.ratings if label else (), suggested or (), strict=False)
    return any(None not in pair and pair.count(-1) == 1 for pair in pairs)
