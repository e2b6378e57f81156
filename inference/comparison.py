"""Compare a source's suggestions with people's ratings of the same traces."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from math import sqrt
from typing import NamedTuple

from msgspec import Struct

from inference.labellers.protocol import NOTHING_FOUND, Ratings

_NO_OPINION = 0.5
_Z_95 = 1.96


class Pair(NamedTuple):
    """A person's finished ratings of a trace, and what the source said of it."""

    truth: Ratings
    ratings: Ratings | None
    scores: Sequence[float | None] | None
    abstention: str = ""


class Share(Struct):
    count: int = 0
    of: int = 0

    def add(self, is_so: bool) -> None:
        self.count += is_so
        self.of += 1

    @property
    def rate(self) -> float | None:
        return self.count / self.of if self.of else None

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval."""
        middle = self.count + _Z_95**2 / 2
        spread = _Z_95 * sqrt(self.count * (1 - (self.rate or 0)) + _Z_95**2 / 4)
        return (middle - spread) / (self.of + _Z_95**2), (middle + spread) / (self.of + _Z_95**2)


class Comparison(Struct):
    """Steps count up to the person's first error. `f1` runs to 100, and `auroc` to 1."""

    suggested: Share
    first_errors_found: Share
    sound_traces_passed: Share
    false_alarms: Share
    steps: int
    f1: float | None
    auroc: float | None


def compare(pairs: Iterable[Pair]) -> Comparison:
    """An abstention counts as a miss, as in ProcessBench, so that silence cannot flatter."""
    suggested, found, passed, false_alarms = Share(), Share(), Share(), Share()
    scored: list[tuple[float, bool]] = []
    for pair in pairs:
        ratings = pair.ratings or [None] * len(pair.truth)
        error = _first_error(pair.truth)
        suggested.add(pair.ratings is not None)
        if error is None:
            given = [r for r, truth in zip(ratings, pair.truth, strict=True) if truth is not None]
            passed.add(pair.abstention == NOTHING_FOUND or all(r in (1, 0) for r in given))
        else:
            found.add(_first_error(ratings) == error)
        for step, truth in enumerate(pair.truth[: None if error is None else error + 1]):
            if truth is None:
                continue
            scored.append((_score(ratings[step], pair.scores and pair.scores[step]), truth != -1))
            if truth != -1:
                false_alarms.add(ratings[step] == -1)
    f1 = processbench_f1(found, passed)
    return Comparison(suggested, found, passed, false_alarms, len(scored), f1, auroc(scored))


def ratings_from(scores: Sequence[float | None]) -> Ratings:
    """Read chances of being correct as ratings."""
    return [None if score is None else -1 if score < _NO_OPINION else 1 for score in scores]


def processbench_f1(found: Share, passed: Share) -> float | None:
    """The harmonic mean of the accuracies on traces with an error and on sound ones."""
    if found.rate is None or passed.rate is None:
        return None
    return 200 * found.rate * passed.rate / ((found.rate + passed.rate) or 1)


def auroc(scored: Sequence[tuple[float, bool]]) -> float | None:
    """The chance that a sound step outscores an incorrect one. A tie counts half."""
    wins, sound, incorrect = 0.0, 0, 0
    for _, group in groupby(sorted(scored), key=lambda each: each[0]):
        tied = [is_sound for _, is_sound in group]
        wins += tied.count(True) * (incorrect + tied.count(False) / 2)
        sound, incorrect = sound + tied.count(True), incorrect + tied.count(False)
    return wins / (sound * incorrect) if sound and incorrect else None


def _score(rating: int | None, score: object) -> float:
    if isinstance(score, float | int):
        return score
    return _NO_OPINION if rating is None else float(rating != -1)


def _first_error(ratings: Ratings) -> int | None:
    return ratings.index(-1) if -1 in ratings else None
