"""Softmax regressions over the three classes, one for each member of an ensemble."""

from dataclasses import dataclass

import numpy as np

from inference.reward.features import Matrix
from inference.reward.protocol import CORRECT, INCORRECT, NEUTRAL, Floats


@dataclass(frozen=True)
class Regression:
    # By input, member and class; and by member and class.
    weights: Floats
    bias: Floats
    # Inputs are held within what training saw, so that one freak value cannot decide a score.
    lowest: Matrix
    highest: Matrix

    def logits(self, inputs: Matrix) -> Floats:
        held = np.clip(inputs, self.lowest, self.highest)
        logits: Floats = np.tensordot(held, self.weights, 1) + self.bias
        return logits

    def log_odds(self, inputs: Matrix) -> Floats:
        """Return the log-odds of "incorrect": a row for each step, a column for each member."""
        logits = self.logits(inputs)
        sound = np.logaddexp(logits[..., NEUTRAL], logits[..., CORRECT])
        log_odds: Floats = logits[..., INCORRECT] - sound
        return log_odds
