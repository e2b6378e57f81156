"""Fit an ensemble. Each member learns from half of the problems, and is judged on the rest."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from inference.reward.ensemble import Ensemble, sigmoid
from inference.reward.features import MEASURES, NAMES, Matrix
from inference.reward.forest import Forest
from inference.reward.protocol import INCORRECT, Floats
from inference.reward.regression import Regression
from training.calibration import calibrate
from training.errors import TrainingError
from training.examples import Example
from training.fitting import Progress, Watcher
from training.forest import grow_forest
from training.minimising import descend
from training.regression import MAX_UPDATES, STATE_DEVIATION, fit_regression, mean_loss
from training.steps import Steps

Seen = NDArray[np.bool_]

_MEMBERS = 8
# Enough to plot a loss, or to judge a few numbers by.
_STEPS_PLOTTED, _STEPS_JUDGED = 2_000, 20_000
# The priors of `Ensemble.blend`: of its two factors' logarithms, and of its shift.
_BLEND, _BLEND_DEVIATIONS = np.array([np.log(0.65), np.log(0.4), 0]), np.array([0.4, 0.4, 0.5])
_STATE_DEVIATIONS = STATE_DEVIATION * np.array([1, 2, 4])
_IMPOSSIBLE = -1e6


def fit_ensemble(
    steps: Steps | None,
    seed: int,
    watch: Watcher | None = None,
    validation: Steps | None = None,
) -> Ensemble:
    """`validation` serves only to report a loss. The losses are the regression's."""
    if steps is None or not steps.has_both_kinds:
        raise TrainingError("Training needs both incorrect steps and sound ones.")
    chance = np.random.default_rng(seed)
    seen = _halves(steps, chance)
    forest = grow_forest(steps, seen, len(MEASURES), chance)
    has_states = steps.inputs.shape[1] > len(NAMES)
    deviation = _state_deviation(steps, seen, forest, watch) if has_states else STATE_DEVIATION
    for update, regression in enumerate(fit_regression(steps, seen, deviation)):
        if watch:
            loss = mean_loss(regression, steps.at_most(_STEPS_PLOTTED))
            held = mean_loss(regression, validation.at_most(_STEPS_PLOTTED)) if validation else None
            watch(Progress("Training", update, MAX_UPDATES, loss, held))
    return Ensemble(NAMES, regression, forest, _blend(steps, seen, regression, forest)[0])


def calibrated(
    ensemble: Ensemble, examples: Sequence[Example], inputs: Sequence[Matrix]
) -> Ensemble | None:
    log_odds = (ensemble.log_odds(rows).mean(axis=1) for rows in inputs)
    # The log-odds are already against neutral and correct together.
    logits = [np.outer(each, (1, 0, 0)) + np.array([0, _IMPOSSIBLE, 0]) for each in log_odds]
    if (found := calibrate(examples, logits)) is None:
        return None
    shift = np.array([0, 0, found.bias[INCORRECT]])
    return replace(ensemble, blend=found.scale * ensemble.blend + shift)


def _halves(steps: Steps, chance: np.random.Generator) -> Seen:
    """Members in a pair share no problem, so they differ as two projects' labels would."""
    problems = steps.problems.max() + 1
    first = np.array([chance.permutation(problems) % 2 == 0 for _ in range(_MEMBERS // 2)])
    return np.ascontiguousarray(np.concatenate([first, ~first])[:, steps.problems])


def _state_deviation(steps: Steps, seen: Seen, forest: Forest, watch: Watcher | None) -> float:
    """Trust a language model's states further for as long as that helps, as it may a good one."""
    best, least = STATE_DEVIATION, np.inf
    for done, deviation in enumerate(_STATE_DEVIATIONS):
        if watch:
            watch(Progress("Tuning", done, len(_STATE_DEVIATIONS)))
        regression = deque(fit_regression(steps, seen, deviation), maxlen=1)[0]
        if (loss := _blend(steps, seen, regression, forest)[1]) >= least:
            break
        best, least = deviation, loss
    return best


def _blend(
    steps: Steps, seen: Seen, regression: Regression, forest: Forest
) -> tuple[Floats, float]:
    """Fit the blend to what members say of steps that they never saw, and give its cost."""
    unseen = ~seen.T[:: steps.stride(_STEPS_JUDGED)]
    steps = steps.at_most(_STEPS_JUDGED)
    parts = [
        each.log_odds(steps.inputs).mean(axis=1, where=unseen) for each in (regression, forest)
    ]
    design = np.column_stack([*parts, np.ones(len(unseen))])
    weight, incorrect = steps.weight, steps.incorrect

    def blend(point: Floats) -> Floats:
        # Positive factors, so that a handful of labels cannot turn a model upside down.
        return np.append(np.exp(point[:2]), point[2])

    def cost(point: Floats) -> tuple[float, Floats]:
        log_odds, offset = design @ blend(point), (point - _BLEND) / _BLEND_DEVIATIONS
        loss = weight @ np.logaddexp(0, log_odds) - incorrect @ log_odds + offset @ offset / 2
        slope = (weight * sigmoid(log_odds) - incorrect) @ design * np.append(blend(point)[:2], 1)
        return float(loss), slope + offset / _BLEND_DEVIATIONS

    point = deque(descend(cost, _BLEND, 1e-8), maxlen=1)[0]
    return blend(point), cost(point)[0]
