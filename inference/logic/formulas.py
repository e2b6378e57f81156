"""Find a text's formulas, each with the words that lead up to it."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from inference.spans import spans

IMPLIES = "which implies"

_LAYOUT = re.compile(
    r"\\(?:begin|end)\{(?:align(?:ed)?|eqnarray|equation|gather(?:ed)?|split)\*?\}"
    r"|\\(?:left|right|[bB]igg?[lr]?|displaystyle|nonumber)(?![a-zA-Z])|(?<!\\)\\[,;:! ]|[&~]"
)
_BOXED = re.compile(r"\\boxed\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})*+)\}")
_TAG = re.compile(r"\\tag\{[^{}]*\}|\\q?quad\s*(?:\(\d\)|\\text\{\s*\((?:Equation )?\d\)\s*\})")
_ARROW = re.compile(r"\\(?:implies|iff|Rightarrow|Longrightarrow|Leftrightarrow)(?![a-zA-Z])|[⇒⟹]")
_RELATION = re.compile(r"[=<>≤≥≠]|\\(?:[lg]eq?|neq?|approx|equiv)(?![a-zA-Z])")
# Outside any delimiters: symbols and lone letters, from one pause in the sentence to the next.
_PLAIN = re.compile(
    r"(?:^|(?<=[:,] )|(?<=[A-Za-z][a-z] ))"
    r"((?:\d+(?:\.\d+)?|(?<![A-Za-z'’])[A-Za-z](?![A-Za-z'’])|[-−+*/^()=<>≤≥×·÷ ])++)",
    re.MULTILINE,
)
_SENTENCE_END = re.compile(r"[.?!]\s")
_PAUSE = re.compile(r"[.,;?]?(?:\s|$)")
_OPENS_FORMULA = re.compile(
    r"(?:^|[:,]|\b(?:get|gets|gives|so|have|that|becomes|then|thus|to|equation|solve|yields))\s*$",
    re.IGNORECASE | re.MULTILINE,
)


class Formula(NamedTuple):
    """`lead` is all the prose since the formula before."""

    text: str
    lead: str

    @property
    def claims(self) -> bool:
        return bool(_RELATION.search(self.text))


def formulas_in(text: str) -> tuple[list[Formula], str]:
    """Also returns the prose after the last."""
    found, at = [], 0
    for start, end, body in _stretches(text):
        lead, at = text[at:start], end
        for line in _lines(body):
            first, *implied = _ARROW.split(line)
            found += [Formula(_tidy(first), lead)] if first.strip() else []
            found += [Formula(_tidy(each), IMPLIES) for each in implied]
            lead = ""
    return found, text[at:]


def sentences_around(formulas: list[Formula], closing: str) -> list[str]:
    """Return, for each formula, the words of its sentence."""
    prose = "\0".join(
        [*(each.lead.replace("\0", "") for each in formulas), closing.replace("\0", "")]
    )
    return [each for each in _SENTENCE_END.split(prose) for _ in range(each.count("\0"))]


def _stretches(text: str) -> Iterator[tuple[int, int, str]]:
    at = 0
    for span in spans(text):
        yield from _plain(text, at, span.start)
        if span.kind in ("inline_maths", "display_maths"):
            yield span.start, span.end, span.body
        at = span.end
    yield from _plain(text, at, len(text))


def _plain(text: str, start: int, end: int) -> Iterator[tuple[int, int, str]]:
    """A formula that runs into words may be part of a longer one, and is passed on with them."""
    for run in _PLAIN.finditer(text, start, end):
        if _RELATION.search(run[1]):
            before = text[max(start, run.start() - 20) : run.start()]
            is_whole = _OPENS_FORMULA.search(before) and _PAUSE.match(text, run.end())
            yield run.start(), run.end(), run[1] if is_whole else f"… {run[1]} …"


def _lines(body: str) -> list[str]:
    if "\\begin{cases}" in body or "matrix}" in body or "{array}" in body:
        return [body]
    body = _LAYOUT.sub(" ", _TAG.sub("", _BOXED.sub(r"\1", body.replace("\\\\", "\0"))))
    return body.split("\0")


def _tidy(formula: str) -> str:
    return " ".join(re.sub(r"^\s*\\q?quad|\\q?quad\s*$", "", formula).split()).rstrip(".,;: ")
