"""What a reward model is given, and what it gives back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

# The order of a model's three outputs. A rating's class is the rating plus one.
CLASSES = ("incorrect", "neutral", "correct")
INCORRECT, NEUTRAL, CORRECT = range(3)


@dataclass(frozen=True)
class Trace:
    problem: str
    steps: tuple[str, ...]
    # The indexes of steps, such as a tool's reply, that are read but not scored.
    context: frozenset[int] = frozenset()

    @property
    def rateable(self) -> list[int]:
        return [index for index in range(len(self.steps)) if index not in self.context]


@dataclass(frozen=True)
class Scores:
    """One entry for each of a trace's `rateable` steps, as far as the model could read.

    Where the trace is longer than the model's limit the arrays end early, and the steps beyond
    have no score. `sound` is the chance that a step is not incorrect. `spread` is its standard
    deviation over an ensemble, and 0 for a single model.
    """

    sound: Floats
    spread: Floats

    def is_cut(self, trace: Trace) -> bool:
        return len(self.sound) < len(trace.rateable)

    def by_step(self, trace: Trace) -> list[float | None]:
        """Return one entry a step: null for context, and for what lay beyond the limit."""
        scored = dict(zip(trace.rateable, self.sound.tolist(), strict=False))
        return [scored.get(index) for index in range(len(trace.steps))]

    def first_error(self, threshold: float) -> int | None:
        """Return the index, among the scored steps, of the first one under the threshold."""
        under = np.flatnonzero(self.sound < threshold)
        return int(under[0]) if len(under) else None


class Scorer(Protocol):
    def score(self, traces: Sequence[Trace]) -> list[Scores]:
        """Score any number of traces. A step's score depends on nothing that comes after it."""


def softmax(logits: Floats) -> Floats:
    raised: Floats = np.exp(logits - logits.max(axis=-1, keepdims=True))
    raised /= raised.sum(axis=-1, keepdims=True)
    return raised
