"""Acquisition functions: how useful a trace is to label, given its combined estimate."""

from collections.abc import Sequence
from itertools import accumulate
from math import sqrt
from typing import NamedTuple

from training.combined import Estimate

ORDERS = ("auto", "uncertain", "errors", "convincing")
# Under `auto` this share of traces is drawn at random, so that the sources' blind spots are seen.
RANDOM_SHARE = 0.1

# How often a final answer is graded wrong after a flawed trace, and after a clean one.
_WRONG_IF_FLAWED, _WRONG_IF_CLEAN = 0.8, 0.05
# Under `auto`, each sibling that is labelled, or is served first, multiplies a priority by this.
_SIBLING_DISCOUNT = 0.7
# `convincing` serves wrong answers, then ungraded ones, then right ones.
_TIERS = {False: 2, None: 1, True: 0}


class Candidate(NamedTuple):
    estimate: Estimate
    # Whether the final answer is right, where that is known.
    outcome: bool | None = None
    # A calibrated estimate has taken the outcome into account already.
    is_calibrated: bool = False


def acquisition_scores(
    siblings: Sequence[Candidate], labelled: int, mode: str
) -> list[dict[str, float]]:
    """Score the unlabelled traces of one problem, of which `labelled` others have a label.

    Each gets a priority from 0 to 1 for each of `ORDERS`. The highest is served first.
    """
    priorities = [_priorities(candidate, mode) for candidate in siblings]
    for ahead, each in enumerate(sorted(priorities, key=lambda each: -each["auto"]), labelled):
        each["auto"] *= _SIBLING_DISCOUNT**ahead
    return priorities


def least_sure_step(estimate: Estimate, mode: str) -> int:
    """Return its index among the rateable steps."""
    uncertainties = _uncertainties(estimate.sound(mode).tolist(), mode)
    return uncertainties.index(max(uncertainties))


def _priorities(candidate: Candidate, mode: str) -> dict[str, float]:
    """In lists, because a trace's few steps take numpy several times as long."""
    estimate = candidate.estimate
    sound, prior = estimate.sound(mode).tolist(), estimate.first_error.tolist()
    first_error = prior if candidate.is_calibrated else _given_outcome(candidate.outcome, prior)
    expected_errors = sum(first_error[:-1])
    if mode == "every_step":
        reached = [1.0] * len(sound)
        # The outcome changes only the chance that there is any error.
        expected_errors *= float(estimate.incorrect.sum()) / max(sum(prior[:-1]), 1e-12)
    else:
        # The chance that a person, who stops at the first error, reads each step.
        reached = list(accumulate(reversed(first_error)))[:0:-1]
    errors = min(1.0, expected_errors / sum(reached))
    # What the ratings would settle, over the steps that would be read.
    variance = sum(read * (p * (1 - p)) ** 2 for read, p in zip(reached, sound, strict=True))
    return {
        "auto": sqrt(errors * min(1.0, variance)),
        "uncertain": max(_uncertainties(sound, mode)),
        "errors": errors,
        "convincing": (_TIERS[candidate.outcome] + 0.99 * prior[-1]) / len(_TIERS),
    }


def _given_outcome(outcome: bool | None, first_error: list[float]) -> list[float]:
    """Bayes' rule."""
    if outcome is None:
        return first_error
    wrong = [*[_WRONG_IF_FLAWED] * (len(first_error) - 1), _WRONG_IF_CLEAN]
    joint = [p * (1 - w if outcome else w) for p, w in zip(first_error, wrong, strict=True)]
    total = sum(joint)
    return [each / total for each in joint]


def _uncertainties(sound: list[float], mode: str) -> list[float]:
    """Nearness to an even chance. In `first_error` mode it ends at the first likely error."""
    found = []
    for chance in sound:
        found.append(min(chance, 1 - chance))
        if chance < 0.5 and mode != "every_step":
            break
    return found
