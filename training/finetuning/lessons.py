"""Examples as tokens and targets, and the order in which they are learnt."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from inference.reward.encoding import Encoded, Encoder
from inference.reward.packing import batches
from inference.reward.protocol import Floats
from training.examples import Example, Objective


@dataclass(frozen=True, eq=False)
class Lesson:
    """The tokens end at the last step with a target or a rating: later ones would teach nothing."""

    example: Example
    encoded: Encoded
    # A row of `Objective.targets` for each position.
    targets: Floats

    @property
    def weight(self) -> float:
        return float(self.targets.sum())


def prepare(
    examples: Sequence[Example], encoder: Encoder, objective: Objective
) -> tuple[list[Lesson], int]:
    """Return the lessons, and how many rated steps lay beyond the length limit."""
    lessons, beyond = [], 0
    for example, encoded in zip(examples, encoder.encode([e.trace for e in examples]), strict=True):
        targets, fitting = objective.targets(example), len(encoded.positions)
        is_known = targets.any(axis=1) | np.array([r is not None for r in example.ratings], bool)
        beyond += int(is_known[fitting:].sum())
        if is_known[:fitting].any():
            steps = int(np.flatnonzero(is_known[:fitting])[-1]) + 1
            lessons.append(Lesson(example, encoded.first(steps), targets[:steps]))
    return lessons, beyond


def schedule(
    lessons: Sequence[Lesson], epochs: float, batch_tokens: int, seed: int
) -> list[list[Lesson]]:
    """Return each update's lessons. They depend on neither the memory nor the number of GPUs."""
    generator = np.random.default_rng(seed)
    lengths = [len(lesson.encoded) for lesson in lessons]
    updates = []
    for epoch in range(math.ceil(epochs)):
        count = math.ceil(len(lessons) * min(epochs - epoch, 1))
        order = generator.permutation(len(lessons))[:count].tolist()
        updates += [[lessons[i] for i in batch] for batch in batches(lengths, order, batch_tokens)]
    return updates


def tokens_in(lessons: Sequence[Lesson]) -> int:
    return sum(len(lesson.encoded) for lesson in lessons)


def weight_of(lessons: Sequence[Lesson]) -> float:
    return sum(lesson.weight for lesson in lessons)
