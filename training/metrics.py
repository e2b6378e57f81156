"""How well scores match people's ratings, and whether a new model is worse than the old one.

Steps count up to a trace's first error.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from inference.reward.protocol import Floats, Scores
from training.bootstrap import Estimate, Statistic, estimate, widened
from training.data import Example

_MAX_BINS, _MIN_STEPS_PER_BIN = 10, 20
# Below this many of each kind of trace, a tuned threshold would be noise.
_MIN_TRACES_TO_TUNE = 5
_THRESHOLDS = np.linspace(0.02, 0.98, 49)
# A position's error rate leans on the overall rate as if by this many steps.
_PRIOR_STEPS = 20

# With fewer validation traces, a bootstrap cannot tell two models apart.
_MIN_TRACES, _MIN_PER_CLASS = 20, 5


@dataclass(frozen=True)
class ReliabilityBin:
    """Steps with like scores: their mean chance of being incorrect, and the share that were."""

    predicted: float
    observed: float
    steps: int


@dataclass(frozen=True)
class Metrics:
    """`f1` is ProcessBench's, from 0 to 100. A figure is None where a class is missing."""

    traces: int
    steps: int
    incorrect_steps: int
    # Rated, but with no score. They are in no figure but `f1`, where they are never "clean".
    steps_beyond_limit: int
    auroc: Estimate | None
    f1: Estimate | None
    calibration_error: Estimate | None
    reliability: list[ReliabilityBin]


@dataclass(frozen=True)
class _Steps:
    sound: Floats
    is_wrong: NDArray[np.bool_]
    problem: NDArray[np.int_]
    problems: int


def measure(examples: Sequence[Example], scores: Sequence[Scores], threshold: float) -> Metrics:
    steps = _steps(examples, scores)
    rated = [sum(rating is not None for rating in each.read) for each in examples]
    bins, flawed = _bins(steps), [e.first_error is not None for e in examples if e.is_finished]
    f1 = estimate(partial(_f1(examples, scores), threshold), steps.problems)
    calibration_error = estimate(_calibration_error(steps, bins), steps.problems)
    return Metrics(
        traces=sum(map(bool, rated)),
        steps=len(steps.sound),
        incorrect_steps=int(steps.is_wrong.sum()),
        steps_beyond_limit=sum(rated) - len(steps.sound),
        auroc=_estimated_auroc(steps),
        f1=widened(f1, min(flawed.count(True), flawed.count(False)), 100),
        calibration_error=widened(calibration_error, len(steps.sound)),
        reliability=[
            ReliabilityBin(
                float(1 - steps.sound[at].mean()), float(steps.is_wrong[at].mean()), int(at.sum())
            )
            for at in (bins == each for each in np.unique(bins)[::-1])
        ],
    )


def step_auroc(examples: Sequence[Example], scores: Sequence[Scores]) -> float | None:
    """The chance that a sound step outscores an incorrect one. A tie counts half."""
    steps = _steps(examples, scores)
    return _auroc(steps)(np.ones(steps.problems))


def auroc_gain(
    examples: Sequence[Example], new: Sequence[Scores], old: Sequence[Scores]
) -> Estimate | None:
    """A paired bootstrap: both models are measured on each resample, on steps that both read."""
    shared = [min(len(a.sound), len(b.sound)) for a, b in zip(new, old, strict=True)]
    ours, theirs = (
        _steps(
            examples, [Scores(s.sound[:n], s.spread[:n]) for s, n in zip(each, shared, strict=True)]
        )
        for each in (new, old)
    )
    ours_given, theirs_given = _auroc(ours), _auroc(theirs)

    def gain(drawn: Floats) -> float | None:
        one, other = ours_given(drawn), theirs_given(drawn)
        return None if one is None or other is None else one - other

    return estimate(gain, ours.problems)


def position_baseline(train: Sequence[Example], test: Sequence[Example]) -> Estimate | None:
    """The AUROC of a model that knows only a step's number, and how often that number errs."""
    longest = max((len(each.ratings) for each in (*train, *test)), default=0)
    seen, wrong = np.zeros(longest), np.zeros(longest)
    for example in train:
        read = example.read
        seen[: len(read)] += [rating is not None for rating in read]
        wrong[: len(read)] += [rating == -1 for rating in read]
    sound = 1 - (wrong + _PRIOR_STEPS * wrong.sum() / max(seen.sum(), 1)) / (seen + _PRIOR_STEPS)
    parts = (sound[: len(each.ratings)] for each in test)
    steps = _steps(test, [Scores(part, np.zeros_like(part)) for part in parts])
    return _estimated_auroc(steps)


def best_threshold(examples: Sequence[Example], scores: Sequence[Scores]) -> float | None:
    """Return the threshold with the best F1, or None where there is too little to go on."""
    flawed = [each.first_error is not None for each in examples if each.is_finished]
    if min(flawed.count(True), flawed.count(False)) < _MIN_TRACES_TO_TUNE:
        return None
    once, f1_at = np.ones(len(examples)), _f1(examples, scores)
    f1 = np.array([f1_at(threshold, once) for threshold in _THRESHOLDS], float)
    # Smoothed, because a wide optimum generalises and a narrow one does not.
    smooth = np.convolve(f1, (1, 2, 3, 2, 1), "same")
    best = np.flatnonzero(np.isclose(smooth, smooth.max()))
    return round(float(_THRESHOLDS[best[len(best) // 2]]), 2)


def _problem_numbers(examples: Sequence[Example]) -> list[int]:
    numbers: dict[str, int] = {}
    return [numbers.setdefault(each.trace.problem, len(numbers)) for each in examples]


def _steps(examples: Sequence[Example], scores: Sequence[Scores]) -> _Steps:
    numbers = _problem_numbers(examples)
    rows = [
        (sound, rating == -1, problem)
        for example, scored, problem in zip(examples, scores, numbers, strict=True)
        for sound, rating in zip(scored.sound.tolist(), example.read, strict=False)
        if rating is not None
    ]
    sound, is_wrong, problem = np.array(rows, float).reshape(-1, 3).T
    return _Steps(sound, is_wrong.astype(bool), problem.astype(int), len(set(numbers)))


def _estimated_auroc(steps: _Steps) -> Estimate | None:
    rarer = min(int(steps.is_wrong.sum()), int((~steps.is_wrong).sum()))
    return widened(estimate(_auroc(steps), steps.problems), rarer)


def _auroc(steps: _Steps) -> Statistic:
    _, level = np.unique(steps.sound, return_inverse=True)

    def given(drawn: Floats) -> float | None:
        weights = drawn[steps.problem]
        wrong = np.bincount(level, weights * steps.is_wrong)
        sound = np.bincount(level, weights * ~steps.is_wrong)
        pairs = wrong.sum() * sound.sum()
        return float(sound @ (wrong.cumsum() - wrong / 2) / pairs) if pairs else None

    return given


def _f1(
    examples: Sequence[Example], scores: Sequence[Scores]
) -> Callable[[float, Floats], float | None]:
    """Return a `Statistic` that takes a threshold first."""
    rows = []
    for example, scored, problem in zip(examples, scores, _problem_numbers(examples), strict=True):
        if example.is_finished:
            # The prediction is right at a threshold above `low`, and no higher than `high`.
            error, sound = example.first_error, scored.sound.tolist()
            if error is None:
                low = np.inf if scored.is_cut(example.trace) else -np.inf
            else:
                low = sound[error] if error < len(sound) else np.inf
            rows.append((problem, error is not None, low, min(sound[:error], default=np.inf)))
    table = np.array(rows, float).reshape(-1, 4).T
    (problems, is_flawed), (lows, highs) = table[:2].astype(int), table[2:]

    def given(threshold: float, drawn: Floats) -> float | None:
        right = (lows < threshold) & (threshold <= highs)
        totals = np.bincount(is_flawed, drawn[problems], minlength=2)
        if not totals.all():
            return None
        passed, found = np.bincount(is_flawed, drawn[problems] * right) / totals
        return float(200 * passed * found / ((passed + found) or 1))

    return given


def _bins(steps: _Steps) -> NDArray[np.int_]:
    """Bins of equal counts, since most scores crowd near 1."""
    count = min(_MAX_BINS, len(steps.sound) // _MIN_STEPS_PER_BIN)
    if count < 2:
        return np.zeros(len(steps.sound), int)
    return np.searchsorted(np.quantile(steps.sound, np.arange(1, count) / count), steps.sound)


def _calibration_error(steps: _Steps, bins: NDArray[np.int_]) -> Statistic:
    misses = 1 - steps.sound - steps.is_wrong

    def given(drawn: Floats) -> float | None:
        weights = drawn[steps.problem]
        if not weights.any():
            return None
        return float(np.abs(np.bincount(bins, weights * misses)).sum() / weights.sum())

    return given


def why_too_few_to_compare(validation: Sequence[Example]) -> str:
    """Say what the validation split lacks, if it cannot tell two models apart."""
    rated = [each for each in validation if each.is_rated]
    flawed = sum(-1 in each.ratings for each in rated)
    with_sound = sum(1 in each.read or 0 in each.read for each in rated)
    if len(rated) >= _MIN_TRACES and min(flawed, with_sound) >= _MIN_PER_CLASS:
        return ""
    needs = "Comparing it with another version needs"
    if len(rated) < _MIN_TRACES:
        return f"{needs} {_MIN_TRACES} labelled validation traces, and it had {len(rated)}."
    kind, count = ("an error", flawed) if flawed < _MIN_PER_CLASS else ("a sound step", with_sound)
    return f"{needs} {_MIN_PER_CLASS} validation traces with {kind}, and it had {count}."


def is_worse(auroc_gain: Estimate) -> bool:
    """Only a significant loss counts, because a newer model has seen more labels."""
    return auroc_gain.high < 0
