"""Refuse a scorer whose output cannot be scores, before any of it is stored or believed."""

from collections.abc import Sequence

import numpy as np

from inference.errors import ModelError
from inference.reward.protocol import Scorer, Scores, Trace

_PROBES = (
    Trace("What is 15 × 24?", ("15 × 20 = 300.", "15 × 4 = 60.", "So the product is 360.")),
    Trace("What is 15 × 24?", ("15 × 20 = 300.", "15 × 4 = 50.", "Perhaps it is 7, or a cat.")),
    Trace("Solve $2x + 3 = 11$.", ("Adding 3 to one side gives $2x = 14$, so $\\boxed{x = 9}$.",)),
)
# A broken head gives one value, give or take the noise of bfloat16.
_LEAST_LOGIT_RANGE = 1e-3
_TINY = 1e-12


class CheckedScorer:
    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer

    def score(self, traces: Sequence[Trace]) -> list[Scores]:
        scored = self._scorer.score(traces) if traces else []
        if len(scored) != len(traces):
            raise ModelError(f"The model gave {len(scored)} results for {len(traces)} traces.")
        for trace, scores in zip(traces, scored, strict=True):
            _check(trace, scores)
        return scored

    def self_check(self) -> None:
        """Score a few short traces, sound and absurd."""
        scored = self.score(_PROBES)
        for trace, scores in zip(_PROBES, scored, strict=True):
            if scores.is_cut(trace):
                raise _wrong_shape(trace, scores)
        sound = np.concatenate([scores.sound for scores in scored]).clip(_TINY, 1 - _TINY)
        if np.ptp(np.log(sound / (1 - sound))) < _LEAST_LOGIT_RANGE:
            raise ModelError(f"The model gives every step the same score, {sound[0]:.5f}.")


def _check(trace: Trace, scores: Scores) -> None:
    sound = scores.sound
    if sound.ndim != 1 or len(sound) > len(trace.rateable) or scores.spread.shape != sound.shape:
        raise _wrong_shape(trace, scores)
    if not (((sound >= 0) & (sound <= 1)).all() and np.isfinite(scores.spread).all()):
        raise ModelError("The model gave a score that is not a number from 0 to 1.")


def _wrong_shape(trace: Trace, scores: Scores) -> ModelError:
    shape = " × ".join(map(str, scores.sound.shape))
    return ModelError(f"The model gave {shape} scores for a trace of {len(trace.rateable)} steps.")
