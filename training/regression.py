"""Fit every member's softmax regression at once."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from inference.reward.features import MEASURES, NAMES, Matrix
from inference.reward.protocol import CLASSES, CORRECT, INCORRECT, Floats
from inference.reward.regression import Regression
from training.examples import SOUND
from training.minimising import descend
from training.steps import Steps

MAX_UPDATES = 80
_TOLERANCE = 1e-5

# The priors on the weights, in log-odds. Being priors, they fade as labels accumulate.
_MEASURE_DEVIATION, _WORD_DEVIATION, _BIAS_DEVIATION = 0.1, 0.7, 1.0
# Of all of a state's dimensions together, so that it holds for a model of any width.
STATE_DEVIATION = 1.3
# Added to a measure's own deviation, so that a rare cue seen once does not look decisive.
_LEAST_SCALE = 0.15
# A few labels may hold no false calculation, and it is evidence of an error all the same.
_SLIP, _SLIP_MEAN, _SLIP_DEVIATION = NAMES.index("false_calculation"), 3.0, 1.0


def fit_regression(
    steps: Steps, seen: NDArray[np.bool_], state_deviation: float = STATE_DEVIATION
) -> Iterator[Regression]:
    """Yield the starting model, then each update's. `seen` says which steps each member has."""
    inputs, members = steps.inputs, len(seen)
    lowest, highest = inputs.min(axis=0), inputs.max(axis=0)
    lowest[_SLIP], highest[_SLIP] = 0, 1
    centre = inputs.mean(axis=0, dtype=float).astype(np.float32)
    # In these units every weight's prior is a standard normal.
    design = inputs - centre
    units = _deviations(design, state_deviation)
    design *= units.astype(np.float32)
    targets = steps.targets.T[:, None] * seen
    prior = np.zeros((CORRECT, members, len(units) + 1))
    prior[INCORRECT, :, _SLIP] = _SLIP_MEAN / _SLIP_DEVIATION
    prior[..., -1] = _usual_logits(steps)[:, None] / _BIAS_DEVIATION

    def cost(point: Floats) -> tuple[float, Floats]:
        # "Correct" is the class that the others are measured against, and its logit stays 0.
        flat = point.reshape(CORRECT * members, -1).astype(np.float32)
        logits = np.zeros((len(CLASSES) * members, len(design)), np.float32)
        logits[: len(flat)] = flat[:, :-1] @ design.T + _BIAS_DEVIATION * flat[:, -1:]
        loss, slope = _loss(logits.reshape(len(CLASSES), members, -1), targets)
        slope = slope[:CORRECT].reshape(len(flat), -1)
        pull = np.column_stack([slope @ design, _BIAS_DEVIATION * slope.sum(axis=1)])
        offset = point - prior
        return loss + float(np.vdot(offset, offset)) / 2, pull.reshape(point.shape) + offset

    for point in islice(descend(cost, prior, _TOLERANCE), 1 + MAX_UPDATES):
        whole = np.concatenate([point, np.zeros_like(point[:1])])
        weights = np.ascontiguousarray((whole[..., :-1] * units).T)
        bias = _BIAS_DEVIATION * whole[..., -1].T - np.tensordot(centre, weights, 1)
        yield Regression(weights, bias, lowest, highest)


def mean_loss(regression: Regression, steps: Steps) -> float:
    logits = regression.logits(steps.inputs).mean(axis=1).T.astype(np.float32)
    return _loss(logits, steps.targets.T)[0] / float(steps.targets.sum())


def _deviations(centred: Matrix, state_deviation: float) -> Floats:
    """Return the deviation of the prior on each input's weight."""
    variance = np.einsum("si,si->i", centred, centred).astype(float) / len(centred)
    measures, states = variance[: len(MEASURES)], variance[len(NAMES) :]
    scales = np.sqrt(len(states) * (states + 1e-3 * states.sum() / max(len(states), 1)) + 1e-12)
    deviations = np.concatenate(
        [
            _MEASURE_DEVIATION / np.sqrt(measures + _LEAST_SCALE**2),
            np.full(len(NAMES) - len(MEASURES), _WORD_DEVIATION),
            state_deviation / scales,
        ]
    )
    deviations[_SLIP] = _SLIP_DEVIATION
    return deviations


def _usual_logits(steps: Steps) -> Floats:
    """A class that never occurs starts out very rare, and so stays out of the way."""
    counts = steps.targets.sum(axis=0, dtype=float) + 0.01
    logits: Floats = np.log(counts[:CORRECT] / (counts[CORRECT] + counts[SOUND]))
    return logits


def _loss(logits: Matrix, targets: Matrix) -> tuple[float, Matrix]:
    """Return the summed loss and its gradient. Classes and targets are on the first axis."""
    chances = np.exp((logits - logits.max(axis=0)).clip(-60))
    chances /= chances.sum(axis=0)
    sound = chances[1:].sum(axis=0)
    loss = (targets[:SOUND] * np.log(chances)).sum(dtype=float)
    loss += (targets[SOUND] * np.log(sound)).sum(dtype=float)
    slope = chances * targets.sum(axis=0) - targets[:SOUND]
    slope[1:] -= targets[SOUND] * (chances[1:] / sound)
    return -float(loss), slope
