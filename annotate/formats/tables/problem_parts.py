"""Columns that annotators need as much as the question: its passage, and its choices."""

import re
from string import ascii_uppercase
from typing import Any

from annotate.formats.records import Json

PASSAGES = ("context", "passage")
CHOICES = ("choices", "options")
_LETTERED = re.compile(r"\(?[Aa] ?[).:]")


def take_parts(problem: str, fields: Json) -> dict[str, str]:
    """Remove from `fields` what the problem lacks, and return it as text, by its column."""
    parts = {name: fields[name] for name in PASSAGES if isinstance(fields.get(name), str)}
    parts |= {name: _listed(fields.get(name)) for name in CHOICES}
    parts = {n: text for n, text in parts.items() if text and not is_within(fields[n], problem)}
    if "choices" in parts:
        _letter_the_answer(fields)
    for name in parts:
        del fields[name]
    return parts


def is_within(value: Any, text: str) -> bool:
    """Say whether `text` has all of a text or of a list of texts, whatever the spacing."""
    squeezed, entries = "".join(text.split()), value if isinstance(value, list) else [value]
    if len(entries) > len(ascii_uppercase) or not all(isinstance(e, str) for e in entries):
        return False
    # Choices such as 4 and 6 may be in a question that does not offer them.
    is_listed = len(entries) == 1 or re.search(r"\b[Bb] ?[).:]", text) is not None
    return is_listed and all("".join(entry.split()) in squeezed for entry in entries)


def _listed(choices: Any) -> str | None:
    if not isinstance(choices, list) or not 1 < len(choices) <= len(ascii_uppercase):
        return None
    if not all(type(choice) in (str, int, float) for choice in choices):
        return None
    if _LETTERED.match(str(choices[0])) and str(choices[1]).lstrip("(")[:1] in ("B", "b"):
        return "\n".join(map(str, choices))
    return "\n".join(f"{a}. {choice}" for a, choice in zip(ascii_uppercase, choices, strict=False))


def _letter_the_answer(fields: Json) -> None:
    """MMLU's `answer` is an index from 0, where a trace ends on a letter."""
    answer, choices = str(fields.get("answer")), [str(choice) for choice in fields["choices"]]
    letters = {str(index): ascii_uppercase[index] for index in range(len(choices))}
    # Without MMLU's `subject`, an answer that is itself a choice may be just that.
    is_index = answer in letters and ("subject" in fields or answer not in choices)
    if is_index and "answer_index" not in fields:
        fields |= {"answer": letters[answer], "answer_index": int(answer)}
