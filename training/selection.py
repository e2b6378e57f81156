"""Say how much a trace is worth a person's time, under each order that a model drives."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from inference.reward.protocol import Floats, Scores

ORDERS = ("auto", "uncertain", "errors", "convincing")
# Under `auto` this share of traces is drawn at random, so that the model's blind spots are seen.
RANDOM_SHARE = 0.1

# What a step beyond the model's limit is taken to be: about as sound as steps usually are.
_UNREAD_SOUND = 0.85
# Under `auto`, each sibling that is labelled, or is served first, multiplies a priority by this.
_SIBLING_DISCOUNT = 0.7


@dataclass(frozen=True)
class Candidate:
    scores: Scores
    # More than there are scores, where the trace was too long for the model.
    steps: int
    # Whether the final answer is right, where that is known.
    outcome: bool | None


@dataclass(frozen=True)
class Worth:
    # For each of `ORDERS`, from 0 to 1. The highest is served first.
    priority: dict[str, float]
    # The index, among the rateable steps, of the one that the model is least sure of.
    uncertain_step: int | None
    error_chance: float


def appraise(siblings: Sequence[Candidate], labelled: int, threshold: float) -> list[Worth]:
    """Appraise the unlabelled traces of one problem, of which `labelled` others have a label."""
    worths = [_worth(candidate, threshold) for candidate in siblings]
    best_first = sorted(worths, key=lambda worth: -worth.priority["auto"])
    for ahead, worth in enumerate(best_first, labelled):
        worth.priority["auto"] *= _SIBLING_DISCOUNT**ahead
    return worths


def _worth(candidate: Candidate, threshold: float) -> Worth:
    scores = candidate.scores
    if not candidate.steps:
        return Worth(dict.fromkeys(ORDERS, 0.0), None, 0.0)
    sound = np.append(scores.sound, [_UNREAD_SOUND] * (candidate.steps - len(scores.sound)))
    survival = np.cumprod(sound)
    clean = float(survival[-1])
    errors = (1 - clean) / (1 + float(survival[:-1].sum()))
    doubt = _doubt(scores, threshold)
    priority = {
        "auto": errors,
        "uncertain": float(doubt.max(initial=0)),
        "errors": errors,
        "convincing": (clean + (candidate.outcome is False)) / 2,
    }
    return Worth(priority, int(doubt.argmax()) if len(doubt) else None, 1 - clean)


def _doubt(scores: Scores, threshold: float) -> Floats:
    error = scores.first_error(threshold)
    doubt: Floats = (2 * np.minimum(scores.sound, 1 - scores.sound) + scores.spread).clip(0, 1)
    return doubt if error is None else doubt[: error + 1]
