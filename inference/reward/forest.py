"""Decision trees, which find what a weighted sum cannot: features that matter only together."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from inference.reward.features import Matrix
from inference.reward.protocol import Floats


@dataclass(frozen=True)
class Forest:
    """Complete binary trees, by member, tree and node. Node n leads to 2n + 1 and 2n + 2.

    A step goes to the second where its feature is over the threshold.
    """

    columns: NDArray[np.int16]
    thresholds: Matrix
    # Each leaf's chance of an incorrect step.
    leaves: Matrix

    def log_odds(self, inputs: Matrix) -> Floats:
        """Return a row for each step, and a column for each member."""
        members, trees, forks = self.columns.shape
        tree, row = np.arange(members * trees), np.arange(len(inputs))[:, None]
        node = np.zeros((len(inputs), len(tree)), np.intp)
        for _ in range(forks.bit_length()):
            at = tree * forks + node
            node = 2 * node + 1 + (inputs[row, self.columns.take(at)] > self.thresholds.take(at))
        reached = self.leaves.take(tree * (forks + 1) + node - forks)
        chance = reached.reshape(len(inputs), members, trees).mean(axis=2, dtype=float)
        log_odds: Floats = np.log(chance / (1 - chance))
        return log_odds
