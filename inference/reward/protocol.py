"""What a reward model is given and returns, how scores become a reward, and their checks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from inference.errors import ModelError

Floats = NDArray[np.float64]

# The order of a model's three outputs. A rating's class is the rating plus one.
CLASSES = ("incorrect", "neutral", "correct")
INCORRECT, NEUTRAL, CORRECT = range(3)

Aggregation = Literal["product", "min", "last", "mean", "sum", "pure"]

_PURE_TEMPERATURE = 0.1
# A broken head gives one value, give or take the noise of bfloat16.
_MIN_LOGIT_RANGE = 1e-3
_TINY = 1e-12


@dataclass(frozen=True, slots=True)
class RewardTrace:
    problem: str
    steps: tuple[str, ...]
    # The indexes of steps, such as a tool's reply, that are read but not scored.
    context: frozenset[int] = frozenset()
    # What a store of features knows it by.
    key: int | None = field(default=None, compare=False, repr=False)
    # No model reads them.
    has_images: bool = field(default=False, compare=False, repr=False)

    @property
    def rateable(self) -> list[int]:
        indexes = range(len(self.steps))
        return [at for at in indexes if at not in self.context] if self.context else list(indexes)

    def as_far_as(self, count: int) -> tuple[str, ...]:
        """Return the steps up to the last of the first `count` rateable ones."""
        return self.steps[: self.rateable[count - 1] + 1] if count else ()


@dataclass(frozen=True)
class Scores:
    """One entry for each of a trace's `rateable` steps, as far as the model could read.

    Where the trace is longer than the model's limit the arrays end early, and the steps beyond
    have no score. `sound` is the chance that a step is not incorrect. `spread` is its standard
    deviation over an ensemble, and 0 for a single model.
    """

    sound: Floats
    spread: Floats

    def is_cut(self, trace: RewardTrace) -> bool:
        return len(self.sound) < len(trace.rateable)

    def by_step(self, trace: RewardTrace) -> list[float | None]:
        """Return one entry a step: null for context, and for what lay beyond the limit."""
        scored = dict(zip(trace.rateable, self.sound.tolist(), strict=False))
        return [scored.get(index) for index in range(len(trace.steps))]

    def first_error(self, threshold: float) -> int | None:
        """Return the index, among the scored steps, of the first one under the threshold."""
        under = np.flatnonzero(self.sound < threshold)
        return int(under[0]) if len(under) else None


class Scorer(Protocol):
    def score(self, traces: Sequence[RewardTrace]) -> list[Scores]:
        """Score any number of traces. A step's score depends on nothing that comes after it."""


def softmax(logits: Floats) -> Floats:
    raised: Floats = np.exp(logits - logits.max(axis=-1, keepdims=True))
    raised /= raised.sum(axis=-1, keepdims=True)
    return raised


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


def reward_of(trace: RewardTrace, scores: Scores, how: Aggregation) -> float | None:
    """A trace has none if it has no step, or one that the model did not read: that may be wrong."""
    if scores.is_cut(trace) or not len(scores.sound):
        return None
    return float(_RULES[how](scores.sound))


def lowest_reward(how: Aggregation) -> float:
    return -1.0 if how == "pure" else 0.0


_PROBES = (
    RewardTrace("What is 15 × 24?", ("15 × 20 = 300.", "15 × 4 = 60.", "So the product is 360.")),
    RewardTrace(
        "What is 15 × 24?", ("15 × 20 = 300.", "15 × 4 = 50.", "Perhaps it is 7, or a cat.")
    ),
    RewardTrace(
        "Solve $2x + 3 = 11$.", ("Adding 3 to one side gives $2x = 14$, so $\\boxed{x = 9}$.",)
    ),
)


class CheckedScorer:
    """Refuses output that cannot be scores, before any of it is stored or used."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer

    def score(self, traces: Sequence[RewardTrace]) -> list[Scores]:
        return checked(traces, self._scorer.score(traces)) if traces else []

    def self_check(self) -> None:
        """Score a few short traces, sound and absurd."""
        scored = self.score(_PROBES)
        for trace, scores in zip(_PROBES, scored, strict=True):
            if scores.is_cut(trace):
                raise _wrong_shape(trace, scores)
        sound = np.concatenate([scores.sound for scores in scored]).clip(_TINY, 1 - _TINY)
        if np.ptp(np.log(sound / (1 - sound))) < _MIN_LOGIT_RANGE:
            raise ModelError(f"The model gives every step the same score, {sound[0]:.5f}.")


def checked(traces: Sequence[RewardTrace], scored: list[Scores]) -> list[Scores]:
    if len(scored) != len(traces):
        raise ModelError(f"The model gave {len(scored)} results for {len(traces)} traces.")
    for trace, scores in zip(traces, scored, strict=True):
        shape = scores.sound.shape
        if len(shape) != 1 or shape[0] > len(trace.rateable) or scores.spread.shape != shape:
            raise _wrong_shape(trace, scores)
    sound = np.concatenate([[], *(each.sound for each in scored)])
    spread = np.concatenate([[], *(each.spread for each in scored)])
    if not (((sound >= 0) & (sound <= 1)).all() and np.isfinite(spread).all()):
        raise ModelError("The model gave a score that is not a number from 0 to 1.")
    return scored


def _wrong_shape(trace: RewardTrace, scores: Scores) -> ModelError:
    shape = " × ".join(map(str, scores.sound.shape))
    return ModelError(f"The model gave {shape} scores for a trace of {len(trace.rateable)} steps.")
