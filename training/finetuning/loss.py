"""The loss that `Objective.targets` defines."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from inference.reward.protocol import CORRECT, NEUTRAL, Floats
from training.examples import SOUND
from training.finetuning.lessons import Lesson, weight_of


def summed_loss(logits: Tensor, targets: Tensor) -> Tensor:
    classes = logits.log_softmax(dim=1)
    sound = torch.logaddexp(classes[:, NEUTRAL], classes[:, CORRECT])
    return -(targets * torch.column_stack([classes, sound])).sum()


def targets_of(lessons: Sequence[Lesson]) -> Floats:
    return np.concatenate([lesson.targets for lesson in lessons])


def mean_loss(lessons: Sequence[Lesson], logits: Sequence[Floats]) -> float | None:
    if not (weight := weight_of(lessons)):
        return None
    rows, targets = torch.tensor(np.concatenate(logits)), torch.tensor(targets_of(lessons))
    return summed_loss(rows, targets).item() / weight


def base_rate_loss(train: Sequence[Lesson], validation: Sequence[Lesson]) -> float | None:
    """The validation loss of giving every step the training split's share of each class."""
    totals = targets_of(train).sum(axis=0)
    counts = totals[:SOUND] + 1e-6
    counts[NEUTRAL:] *= 1 + totals[SOUND] / counts[NEUTRAL:].sum()
    constant = [np.tile(np.log(counts), (len(lesson.targets), 1)) for lesson in validation]
    return mean_loss(validation, constant)
