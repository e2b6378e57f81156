"""Supervised RL's reward: how like an expert's next step a completion is. It needs no site."""

from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import Any

from steplabel.rewards.texts import Chat, response_in

_OPEN, _CLOSE = "<think>", "</think>"
_MALFORMED = -1.0


def similarity(completion: str, next_step: str) -> float:
    """Twice the matching characters over all characters, from 0 to 1. Thinking does not count.

    Thinking that is left open or opened again, or no step after it, gets -1.
    """
    thinking, _, step = completion.rpartition(_CLOSE)
    if _OPEN in step or _CLOSE in thinking or not step.strip():
        return _MALFORMED
    expected = next_step.rpartition(_CLOSE)[2]
    # The junk heuristic would make the reward jump at 200 characters.
    return SequenceMatcher(None, step.strip(), expected.strip(), autojunk=False).ratio()


def similarity_reward(
    completions: Sequence[str | Chat], next_step: Sequence[str], **_: Any
) -> list[float]:
    """For TRL's `reward_funcs`, on the rows of the `next-step` export."""
    pairs = zip(completions, next_step, strict=True)
    return [similarity(response_in(completion), expected) for completion, expected in pairs]
