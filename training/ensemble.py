"""Fit an ensemble of softmax regressions, each on its own resampling of the problems."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from inference.reward.ensemble import Ensemble
from inference.reward.features import Matrix
from inference.reward.protocol import CLASSES, INCORRECT, Floats
from training.calibration import calibrate
from training.errors import TrainingError
from training.examples import SOUND, Example, Objective
from training.fitting import Progress, Watcher
from training.minimising import descend

MEMBERS = 8
MAX_UPDATES = 80
_TOLERANCE = 1e-5
_PENALTY = 100.0
# The bias is all but free. This keeps it finite for a class that never occurs.
_BIAS_PENALTY = 0.05
_TINY = 1e-30


@dataclass(frozen=True)
class Steps:
    """The steps that have something to teach, one a row."""

    inputs: Matrix
    # As `Objective.targets` gives them.
    targets: Matrix
    # Numbered from 0.
    problems: NDArray[np.intp]

    @classmethod
    def of(
        cls, examples: Sequence[Example], inputs: Sequence[Matrix], objective: Objective
    ) -> "Steps | None":
        """`inputs` has a row for each of an example's rateable steps that could be read."""
        numbers: dict[str, int] = {}
        kept, targets, problems = [], [], []
        for example, rows in zip(examples, inputs, strict=True):
            weights = objective.targets(example)[: len(rows)]
            if len(taught := np.flatnonzero(weights.any(axis=1))):
                kept.append(rows[taught])
                targets.append(weights[taught])
                problems += [numbers.setdefault(example.trace.problem, len(numbers))] * len(taught)
        if not kept:
            return None
        return cls(
            np.concatenate(kept, dtype=np.float32),
            np.concatenate(targets, dtype=np.float32),
            np.array(problems),
        )

    @property
    def has_both_kinds(self) -> bool:
        return bool(self.targets[:, INCORRECT].any() and self.targets[:, 1:].any())


def fit_ensemble(
    steps: Steps | None, seed: int, watch: Watcher | None = None, validation: Steps | None = None
) -> Ensemble:
    if steps is None or not steps.has_both_kinds:
        raise TrainingError("Training needs both incorrect steps and sound ones.")
    centre, scale = steps.inputs.mean(axis=0), steps.inputs.std(axis=0)
    scale[scale < 1e-4] = np.inf
    design = np.column_stack([(steps.inputs - centre) / scale, np.ones(len(steps.inputs), "f4")])
    lowest, highest = steps.inputs.min(axis=0).astype(float), steps.inputs.max(axis=0).astype(float)
    draws = np.random.default_rng(seed).exponential(size=(MEMBERS, steps.problems.max() + 1))
    shares = (draws / draws.mean(axis=0))[:, steps.problems].astype(np.float32)
    targets = steps.targets.T[:, None] * shares
    penalty = np.append(np.full(len(centre), _PENALTY), _BIAS_PENALTY)

    def cost(point: Floats) -> tuple[float, Floats]:
        logits = point.reshape(-1, len(penalty)).astype(np.float32) @ design.T
        loss, slope = _loss(logits.reshape(len(CLASSES), MEMBERS, -1), targets)
        pull = (slope.reshape(len(logits), -1) @ design).reshape(point.shape)
        return loss + float((penalty * point**2).sum()) / 2, pull + penalty * point

    def as_ensemble(point: Floats) -> Ensemble:
        weights = (point[..., :-1] / scale).T
        return Ensemble(
            weights, point[..., -1].T - np.tensordot(centre, weights, 1), lowest, highest
        )

    point = start = np.zeros((len(CLASSES), MEMBERS, len(penalty)))
    for update, point in enumerate(islice(descend(cost, start, _TOLERANCE), MAX_UPDATES), 1):
        if watch:
            ensemble = as_ensemble(point)
            held_out = mean_loss(ensemble, validation) if validation else None
            watch(Progress("training", update, MAX_UPDATES, mean_loss(ensemble, steps), held_out))
    return as_ensemble(point)


def mean_loss(ensemble: Ensemble, steps: Steps) -> float:
    logits = ensemble.logits(steps.inputs).mean(axis=1).T.astype(np.float32)
    return _loss(logits, steps.targets.T)[0] / float(steps.targets.sum())


def calibrated(
    ensemble: Ensemble, examples: Sequence[Example], inputs: Sequence[Matrix]
) -> Ensemble | None:
    found = calibrate(examples, [ensemble.logits(rows).mean(axis=1) for rows in inputs])
    if found is None:
        return None
    return replace(
        ensemble,
        weights=found.scale * ensemble.weights,
        bias=found.scale * ensemble.bias + found.bias,
    )


def _loss(logits: Matrix, targets: Matrix) -> tuple[float, Matrix]:
    """Return the summed loss and its gradient. Classes and targets are on the first axis."""
    chances = np.exp(logits - logits.max(axis=0)) + np.float32(_TINY)
    chances /= chances.sum(axis=0)
    sound = chances[1:].sum(axis=0)
    loss = (targets[:SOUND] * np.log(chances)).sum(dtype=float)
    loss += (targets[SOUND] * np.log(sound)).sum(dtype=float)
    slope = chances * targets.sum(axis=0) - targets[:SOUND]
    slope[1:] -= targets[SOUND] * (chances[1:] / sound)
    return -float(loss), slope
