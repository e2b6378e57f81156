"""One simulated queue. It learns a trace's ratings only by serving it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from inference.reward.ensemble import Ensemble
from inference.reward.features import Matrix, step_features
from training.ensemble import fit_ensemble
from training.errors import TrainingError
from training.examples import Example, Objective
from training.metrics import best_threshold, step_auroc
from training.selection import ORDERS, RANDOM_SHARE, Candidate, appraise
from training.steps import Steps

HELD_OUT_SHARE = 0.2
LEAST_PROBLEMS = 5


@dataclass(frozen=True)
class Point:
    """Where a queue stands once so many traces are labelled."""

    traces: int
    steps_read: float
    errors_found: float
    auroc: float | None
    # Of the problems, and of the steps that were read.
    characters_read: float


class Study:
    """What all the replays of a file share."""

    def __init__(self, examples: Sequence[Example]) -> None:
        # A person stops at the first error, whatever the file goes on to say.
        self.examples = [
            replace(each, ratings=each.read + (None,) * (len(each.ratings) - len(each.read)))
            for each in examples
        ]
        numbers: dict[str, int] = {}
        self.problems = [numbers.setdefault(each.trace.problem, len(numbers)) for each in examples]
        if len(numbers) < LEAST_PROBLEMS:
            raise TrainingError(
                f"A simulation needs at least {LEAST_PROBLEMS} problems with a trace that is rated "
                f"to its first error or its end. There are {len(numbers)}."
            )
        if all(each.first_error is None for each in examples):
            raise TrainingError("No step is rated incorrect, so there are no errors to find.")
        if all(each.first_error == 0 for each in examples):
            raise TrainingError("Every trace errs in its first step, so no sound step is read.")
        self.features = [step_features(each.trace) for each in examples]

    def rows(self, indexes: Iterable[int]) -> list[Matrix]:
        return [self.features[index] for index in indexes]

    def divide(self, seed: int) -> tuple[list[int], list[int]]:
        """Return the traces that may be chosen, and those that are held out."""
        places = np.random.default_rng(seed).permutation(max(self.problems) + 1)
        is_held = places[self.problems] < round(HELD_OUT_SHARE * len(places))
        return np.flatnonzero(~is_held).tolist(), np.flatnonzero(is_held).tolist()


class Replay:
    def __init__(self, study: Study, order: str, seed: int) -> None:
        self._study, self._order, self._seed = study, order, seed
        self._pool, self._held_out = study.divide(seed)
        self._chance = np.random.default_rng([seed, 1])
        self._shuffled: list[int] = self._chance.permutation(self._pool).tolist()
        self._labelled: dict[int, Example] = {}
        self._model: Ensemble | None = None

    def run(self, budget: int, start: int, retrain_every: int) -> list[Point]:
        curve: list[Point] = []
        at_random = self._unlabelled(self._shuffled)
        for stop in (*range(start, budget, retrain_every), budget):
            in_order = self._unlabelled(self._ranking() if curve else self._shuffled)
            while len(self._labelled) < stop:
                explores = self._order == "auto" and self._chance.random() < RANDOM_SHARE
                index = next(at_random if explores else in_order)
                self._labelled[index] = self._study.examples[index]
            self._retrain()
            curve.append(self._point())
        return curve

    def _unlabelled(self, ranking: list[int]) -> Iterator[int]:
        return (index for index in ranking if index not in self._labelled)

    def _ranking(self) -> list[int]:
        if self._order == "sequential":
            return self._pool
        if self._order not in ORDERS or not self._model:
            return self._shuffled
        study, model = self._study, self._model
        scores = dict(zip(self._pool, model.scores(study.rows(self._pool)), strict=True))
        seen = [scores[index] for index in self._labelled]
        threshold = best_threshold(list(self._labelled.values()), seen) or 0.5
        labelled = Counter(study.problems[index] for index in self._labelled)
        waiting = defaultdict(list)
        for index in self._unlabelled(self._shuffled):
            waiting[study.problems[index]].append(index)
        priority = {}
        for problem, indexes in waiting.items():
            siblings = [
                Candidate(scores[index], len(study.features[index]), study.examples[index].outcome)
                for index in indexes
            ]
            worths = appraise(siblings, labelled[problem], threshold)
            for index, worth in zip(indexes, worths, strict=True):
                priority[index] = worth.priority[self._order]
        return sorted(priority, key=lambda index: -priority[index])

    def _retrain(self) -> None:
        inputs = self._study.rows(self._labelled)
        steps = Steps.of(list(self._labelled.values()), inputs, Objective())
        if steps and steps.has_both_kinds:
            self._model = fit_ensemble(steps, self._seed)

    def _point(self) -> Point:
        study, labelled, auroc = self._study, self._labelled.values(), None
        if self._model:
            scores = self._model.scores(study.rows(self._held_out))
            auroc = step_auroc([study.examples[index] for index in self._held_out], scores)
        errors = sum(each.first_error is not None for each in labelled)
        steps = sum(len(each.read) for each in labelled)
        return Point(len(labelled), steps, errors, auroc, sum(map(_characters_read, labelled)))


def _characters_read(example: Example) -> int:
    trace = example.trace
    last = trace.rateable[len(example.read) - 1]
    return len(trace.problem) + sum(map(len, trace.steps[: last + 1]))
