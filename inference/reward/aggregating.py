"""From a score for each step to one reward for the trace."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from inference.reward.protocol import Floats, Scores, Trace, softmax

Aggregation = Literal["product", "min", "last", "mean", "sum", "pure"]

_PURE_TEMPERATURE = 0.1


def pure_credit(sound: Floats) -> Floats:
    """PURE's min-form credit: from -1 to 1, with nearly all the weight on the worst step."""
    signed = 2 * sound - 1
    return softmax(-signed / _PURE_TEMPERATURE) * signed


_RULES: dict[Aggregation, Callable[[Floats], float]] = {
    "product": np.prod,
    "min": np.min,
    "last": lambda sound: sound[-1],
    "mean": np.mean,
    "sum": np.sum,
    "pure": lambda sound: pure_credit(sound).sum(),
}


def reward_of(trace: Trace, scores: Scores, how: Aggregation) -> float | None:
    """A trace has none if it has no step, or one that the model did not read: that may be wrong."""
    if scores.is_cut(trace) or not len(scores.sound):
        return None
    return float(_RULES[how](scores.sound))


def lowest_reward(how: Aggregation) -> float:
    return -1.0 if how == "pure" else 0.0
