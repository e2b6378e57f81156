"""Replay a labelled file under each order, to see what the order finds and what it teaches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from inference.reward.protocol import Floats
from training.bootstrap import Estimate
from training.errors import TrainingError
from training.examples import Example
from training.fitting import Progress, Watcher
from training.replay import Point, Replay, Study
from training.selection import ORDERS

ALL_ORDERS = (*ORDERS, "random", "sequential")

# Student's t at 97.5%, by degrees of freedom from 1.
_T = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262)


@dataclass(frozen=True)
class OrderResult:
    """Means over seeds, with 95% intervals. With one seed an interval has no width."""

    order: str
    # Over the traces that the order chose, which leaves out the random start.
    errors_per_step_read: Estimate
    # Of the last model, on held-out problems. None if no seed had both a model and both classes.
    auroc: Estimate | None
    # These three are against `random` under the same seed, and None unless that was simulated too.
    times_random: Estimate | None
    # Per character read, for an order can find more errors a step by choosing longer steps.
    times_random_by_length: Estimate | None
    auroc_over_random: Estimate | None
    # After the start and after each retraining. Its counts include the start.
    curve: list[Point]


@dataclass(frozen=True)
class Simulation:
    # Traces that took part, and those left out because their first error is not known.
    traces: int
    unfinished: int
    # As they were run, which for a small file is less than was asked for.
    budget: int
    start: int
    retrain_every: int
    seeds: int
    orders: list[OrderResult]


def simulate(
    examples: Sequence[Example],
    orders: Sequence[str],
    budget: int,
    seeds: int,
    *,
    start: int = 40,
    retrain_every: int = 25,
    watch: Watcher | None = None,
) -> Simulation:
    """Label `budget` traces, of which the first `start`, but at most half, are drawn at random.

    Each seed holds out its own fifth of the problems, whatever the examples' `split`, and gives
    every order the same start. The queue sees each `outcome`, so leave out any that a live one
    would not know.
    """
    _check(orders, budget, seeds, start, retrain_every)
    study = Study([each for each in examples if each.is_finished])
    budget = min(budget, *(len(study.divide(seed)[0]) for seed in range(seeds)))
    start = min(start, budget // 2)
    runs: dict[str, list[list[Point]]] = {order: [] for order in orders}
    for seed in range(seeds):
        for done, order in enumerate(runs, seed * len(runs)):
            if watch:
                watch(Progress("Simulating", done, seeds * len(runs)))
            runs[order].append(Replay(study, order, seed).run(budget, start, retrain_every))
    results = [_summary(order, curves, runs.get("random")) for order, curves in runs.items()]
    traces = len(study.examples)
    return Simulation(traces, len(examples) - traces, budget, start, retrain_every, seeds, results)


def _check(orders: Sequence[str], budget: int, seeds: int, start: int, retrain_every: int) -> None:
    for order in orders or [""]:
        if order not in ALL_ORDERS:
            raise TrainingError(f"“{order}” is not an order. Choose from {', '.join(ALL_ORDERS)}.")
    for name, value, least in (
        ("budget", budget, 1),
        ("seeds", seeds, 1),
        ("start", start, 0),
        ("retrain_every", retrain_every, 1),
    ):
        if value < least:
            raise TrainingError(f"{name} is {value}. It must be at least {least}.")


def _summary(
    order: str, curves: list[list[Point]], random: list[list[Point]] | None
) -> OrderResult:
    rates, aurocs = _rates(curves), _aurocs(curves)
    times = by_length = gain = None
    if random:
        times = _ratio(rates, _rates(random))
        by_length = _ratio(_rates(curves, "characters_read"), _rates(random, "characters_read"))
        gain = _estimate(aurocs - _aurocs(random))
    rate = _estimate(rates, 0, 1)
    assert rate is not None
    curve = [_mean_point(points) for points in zip(*curves, strict=True)]
    return OrderResult(order, rate, _estimate(aurocs, 0, 1), times, by_length, gain, curve)


def _ratio(rates: Floats, usual: Floats) -> Estimate | None:
    """A ratio of means, since a mean of ratios is flattered by seeds where `random` found few."""
    if not usual.any():
        return None
    ratio = rates.mean() / usual.mean()
    return _estimate(ratio + (rates - ratio * usual) / usual.mean(), least=0)


def _rates(curves: list[list[Point]], read: str = "steps_read") -> Floats:
    return np.array(
        [
            (last.errors_found - first.errors_found)
            / max(getattr(last, read) - getattr(first, read), 1)
            for first, *_, last in curves
        ]
    )


def _aurocs(curves: list[list[Point]]) -> Floats:
    return np.array([curve[-1].auroc for curve in curves], float)


def _mean_point(points: Sequence[Point]) -> Point:
    aurocs = [point.auroc for point in points if point.auroc is not None]
    return Point(
        points[0].traces,
        float(np.mean([point.steps_read for point in points])),
        float(np.mean([point.errors_found for point in points])),
        float(np.mean(aurocs)) if aurocs else None,
        float(np.mean([point.characters_read for point in points])),
    )


def _estimate(values: Floats, least: float = -math.inf, most: float = math.inf) -> Estimate | None:
    if not len(values := values[~np.isnan(values)]):
        return None
    mean, margin = float(values.mean()), 0.0
    if freedom := len(values) - 1:
        t = _T[freedom - 1] if freedom <= len(_T) else 1.96 + 2.4 / freedom + 3 / freedom**2
        margin = t * float(values.std(ddof=1)) / math.sqrt(len(values))
    return Estimate(mean, max(mean - margin, least), min(mean + margin, most))
