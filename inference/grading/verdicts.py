"""The three verdicts, and how those on an answer's parts combine."""

from collections.abc import Iterable
from typing import Literal

Verdict = Literal["right", "wrong", "unknown"]

# Any other verdict is unknown.
IS_RIGHT = {"right": True, "wrong": False}
_WORST_FIRST: tuple[Verdict, ...] = ("wrong", "unknown", "right")


def right_if(condition: bool) -> Verdict:
    return "right" if condition else "wrong"


def all_of(verdicts: Iterable[Verdict]) -> Verdict:
    return min(verdicts, key=_WORST_FIRST.index)


def any_of(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=_WORST_FIRST.index)


def doubted(verdict: Verdict) -> Verdict:
    """For a generous reading of an answer, which can rule it out but cannot confirm it."""
    return all_of([verdict, "unknown"])
