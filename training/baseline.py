"""The presets `quick` and `head`, which fit a small ensemble to each step's inputs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from inference.reward.ensemble import KIND, with_states
from inference.reward.features import Matrix
from inference.reward.protocol import RewardTrace
from training.data import Example, Objective
from training.ensemble import StepTable, calibrated, fit_ensemble
from training.errors import TrainingError
from training.task import FitResult, Progress, TrainingTask

# Given traces, and how many rateable steps of each are wanted. It may give fewer rows, at a limit.
Inputs = Callable[[Sequence[RewardTrace], Sequence[int]], list[Matrix]]

# A model this small has long stopped improving by then, and time and memory stay bounded.
MAX_STEPS, MAX_VALIDATION_STEPS = 200_000, 10_000

DEFAULT_BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
DEFAULT_MAX_TOKENS = 4096


def fit_quick(task: TrainingTask) -> FitResult:
    """The preset `quick`, whose inputs are plain features."""
    return _fit(task, task.features, traces_at_once=512)


def fit_head(task: TrainingTask) -> FitResult:
    """The preset `head`, which adds a frozen language model's step states to the features."""
    from inference.reward.step_states import StateReader  # needs torch, which `quick` does without

    base = task.settings.base or DEFAULT_BASE
    # The model will be loaded from other working directories.
    base = str(Path(base).resolve()) if Path(base).is_dir() else base
    task.on_progress(Progress("Loading the base model"))
    reader = StateReader(base, task.settings.max_tokens or DEFAULT_MAX_TOKENS, task.cache)

    def inputs(traces: Sequence[RewardTrace], counts: Sequence[int]) -> list[Matrix]:
        return list(map(with_states, task.features(traces, counts), reader.read(traces, counts)))

    result = _fit(task, inputs, traces_at_once=32)
    scoring = {
        "base": base,
        "fingerprint": reader.fingerprint,
        "layers": reader.layers,
        "max_tokens": reader.max_tokens,
    }
    settings = replace(task.settings, base=base, max_tokens=reader.max_tokens)
    needs = f"It reads the first {reader.layers} layers of {base}, which this folder does not hold."
    return replace(result, scoring=scoring, settings=settings, notes=[needs, *result.notes])


def _fit(task: TrainingTask, inputs: Inputs, traces_at_once: int) -> FitResult:
    objective, seed = task.settings.objective, task.settings.seed
    usable = [each for each in task.data.train if objective.targets(each).any()]
    train = _sample(usable, MAX_STEPS, objective, seed)
    rated = [each for each in task.data.validation if _steps_needed(each, objective)]
    validation = _sample(rated, MAX_VALIDATION_STEPS, objective, seed)
    beyond = 0

    def rows_of(examples: list[Example], stage: str) -> Iterator[Matrix]:
        for start in range(0, len(examples), traces_at_once):
            task.on_progress(Progress(stage, start, len(examples)))
            some = examples[start : start + traces_at_once]
            yield from inputs([e.trace for e in some], [_steps_needed(e, objective) for e in some])

    def training_rows() -> Iterator[Matrix]:
        nonlocal beyond
        for example, rows in zip(train, rows_of(train, "Reading traces"), strict=True):
            if len(rows) < _steps_needed(example, objective):
                beyond += int(objective.targets(example)[len(rows) :].any(axis=1).sum())
            yield rows

    steps = StepTable.of(train, training_rows(), objective)
    if beyond and not (steps and steps.has_both_kinds):
        raise TrainingError(
            f"{beyond:,} rated steps lie beyond the length limit, and those within it are not "
            "both sound and incorrect. Raise max_tokens."
        )
    held_out = list(rows_of(validation, "Reading validation traces"))
    ensemble = fit_ensemble(
        steps, seed, task.on_progress, StepTable.of(validation, held_out, objective)
    )
    adjusted = calibrated(ensemble, validation, held_out)
    (adjusted or ensemble).write(task.folder)
    note = (
        f"It learnt from {len(train):,} of the {len(usable):,} traces, drawn at random with "
        "people's labels first. To learn from them all, use lora or full."
    )
    notes = [note] if len(train) < len(usable) else []
    return FitResult(KIND, {}, task.settings, adjusted is not None, beyond, notes)


def _steps_needed(example: Example, objective: Objective) -> int:
    """Return how many rateable steps it takes to reach the last that has a rating or a target."""
    if objective.beta and example.outcome is not None:
        return len(example.ratings)
    return max((n for n, rating in enumerate(example.ratings, 1) if rating is not None), default=0)


def _sample(examples: list[Example], most: int, objective: Objective, seed: int) -> list[Example]:
    """Return all the examples, or as many as make `most` steps, the best labelled first."""
    sizes = np.array([_steps_needed(each, objective) for each in examples], int)
    ranks = [int(each.is_machine) if each.is_rated else 2 for each in examples]
    order = np.lexsort((np.random.default_rng(seed).random(len(examples)), np.array(ranks)))
    ahead = sizes[order].cumsum() - sizes[order]
    return [examples[index] for index in np.sort(order[ahead < most])]
