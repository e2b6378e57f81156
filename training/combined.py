"""The combined estimate: weigh all sources, by people's labels, into chances for each step.

Fitting has two stages. The first gives each source a weight, which is never negative, so a useless
source drops out and two copies of one share its weight. The second fits logistic regressions on
the weighted mean of what the sources say of a step and its neighbours. Each source can also depart
from that mean, against a strong prior. With no labels the priors alone give the sources' majority.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from inference.reward.ensemble import sigmoid
from inference.reward.protocol import Floats

Flags = NDArray[np.bool_]

# It is calibrated once it has learnt from this many traces, and this many steps of each kind.
MIN_TRACES, MIN_STEPS_PER_CLASS = 30, 5
_FOLDS = 5

# A vote is 1 for "incorrect" and -1 for "sound". One vote alone is worth these log-odds.
_LOG_ODDS_PER_VOTE = 2.5
_MAX_LOG_ODDS = 7.0
_REFUTED = 0.999
# Votes are standardised as if this many steps with mean 0 and variance 1 had been seen too.
_PRIOR_STEPS = 2.0
_WEIGHT_DEVIATION, _UNMEASURED_WEIGHT = 0.7, 0.1
# Added to the weight of the sources that are present, so that a weak one alone says little.
_ABSENT_WEIGHT = 0.3
_POOLED_DEVIATION, _OWN_DEVIATION, _CONTEXT_DEVIATION, _BIAS_DEVIATION = 1.0, 0.15, 0.5, 2.0
_NEWTON_STEPS, _TOLERANCE = 30, 1e-3

# What each source says of a step. A stored `Combiner` depends on their order.
_SIGNALS = (
    "vote",
    "neutral",
    "previous_vote",
    "next_vote",
    "mean_vote",
    "is_first_error",
    "error_earlier",
    "no_error",
)
_VOTE, _NEUTRAL = _SIGNALS.index("vote"), _SIGNALS.index("neutral")


class Opinion(NamedTuple):
    """What one source says of a trace's rateable steps."""

    ratings: Sequence[int | None] | None
    scores: Sequence[float | None] | None = None
    kind: str = "correctness"
    # An exact check. A step that it calls incorrect is incorrect, whatever the others say.
    is_exact: bool = False


_SILENT = Opinion(None)


class TraceOpinions(NamedTuple):
    steps: int
    opinions: Mapping[str, Opinion]
    # Whether the final answer is right, where that is known.
    outcome: bool | None = None


class LabelledTrace(NamedTuple):
    trace: TraceOpinions
    ratings: Sequence[int | None]
    problem: int
    is_blind: bool = True


@dataclass(frozen=True)
class Estimate:
    """The chances for a trace's rateable steps."""

    # That a step is incorrect if no earlier one is.
    hazard: Floats
    incorrect: Floats
    neutral: Floats
    # That each step is the first error, and last that there is none.
    first_error: Floats
    # The steps that it rates. Until it is calibrated, only those where the sources have a majority.
    is_rated: Flags

    def ratings(self, mode: str) -> list[int | None]:
        """Return the likeliest label. In `first_error` mode it ends at the first error."""
        incorrect, is_rated = self.incorrect.tolist(), self.is_rated.tolist()
        pairs = zip(incorrect, self.neutral.tolist(), strict=True)
        ratings = [0 if 2 * neutral > 1 - wrong else 1 for wrong, neutral in pairs]
        if mode == "every_step":
            ratings = [-1 if p > 0.5 else r for r, p in zip(ratings, incorrect, strict=True)]
        elif (error := int(self.first_error.argmax())) < len(ratings):
            ratings[error], is_rated[error + 1 :] = -1, [False] * (len(ratings) - error - 1)
        return [r if rated else None for r, rated in zip(ratings, is_rated, strict=True)]

    def sound(self, mode: str) -> Floats:
        """In `first_error` mode, a step's chance assumes that the steps before it are sound."""
        return 1 - (self.incorrect if mode == "every_step" else self.hazard)

    def risk(self, mode: str) -> float:
        """Return the share of its steps that `ratings` should get wrong, or of its first error."""
        if mode == "every_step" and len(self.incorrect):
            return float(np.minimum(self.incorrect, 1 - self.incorrect).mean())
        return float(1 - max(self.first_error.tolist()))


@dataclass(frozen=True)
class SourceFit:
    weight: float
    # Of its votes on the labelled steps.
    mean: float = 0.0
    deviation: float = 1.0


@dataclass(frozen=True)
class Combiner:
    """With no `sources` it has learnt nothing, and gives the majority of those that it is given."""

    labelled: int = 0
    sources: dict[str, SourceFit] = field(default_factory=dict)
    # The coefficients for a first error, for an error after the first, and for a neutral step.
    hazard: list[float] = field(default_factory=list)
    later_error: list[float] = field(default_factory=list)
    neutral: list[float] = field(default_factory=list)

    @property
    def is_calibrated(self) -> bool:
        return bool(self.sources)

    @property
    def weights(self) -> dict[str, float]:
        """Return each source's share of the weight."""
        total = sum(each.weight for each in self.sources.values()) or 1
        return {name: each.weight / total for name, each in self.sources.items()}

    def predict(self, traces: Sequence[TraceOpinions]) -> list[Estimate]:
        return self._predict(_StepTable(traces))

    def _predict(self, table: "_StepTable") -> list[Estimate]:
        if self.is_calibrated:
            features = table.features(self.sources)
            heads = (self.hazard, self.later_error, self.neutral)
            hazard, later, neutral = (sigmoid(features @ np.array(head)) for head in heads)
            is_rated = np.ones(len(hazard), bool)
        else:
            hazard, neutral, is_rated = table.majority()
            later = hazard.copy()
        hazard[table.is_refuted] = later[table.is_refuted] = _REFUTED
        log_sound = np.log1p(-hazard.clip(max=_REFUTED))
        reached = np.exp(table.sum_before(log_sound))
        incorrect = reached * hazard + (1 - reached) * later
        first, clean = reached * hazard, np.exp(table.sum_by_trace(log_sound))
        neutral *= 1 - incorrect
        is_rated |= table.is_refuted
        return [
            Estimate(
                hazard[a:b], incorrect[a:b], neutral[a:b], np.append(first[a:b], c), is_rated[a:b]
            )
            for (a, b), c in zip(pairwise(table.starts.tolist()), clean, strict=True)
        ]


def fit(labelled: Sequence[LabelledTrace]) -> Combiner:
    table = _StepTable([each.trace for each in labelled])
    return _fit(table, _ratings_of(labelled), np.ones(len(labelled), bool))


def cross_validate(labelled: Sequence[LabelledTrace]) -> list[Estimate]:
    """Estimate each trace by a model that has seen no label of its problem."""
    table, ratings = _StepTable([each.trace for each in labelled]), _ratings_of(labelled)
    folds = np.unique([each.problem for each in labelled], return_inverse=True)[1] % _FOLDS
    estimates: dict[int, Estimate] = {}
    for fold in np.unique(folds):
        held_out = np.flatnonzero(folds == fold).tolist()
        # A fold is a little smaller than the whole, and must not fall back on the majority for it.
        combiner = _fit(table, ratings, folds != fold, can_calibrate=_can_calibrate(table, ratings))
        predicted = combiner.predict([labelled[at].trace for at in held_out])
        estimates.update(zip(held_out, predicted, strict=True))
    return [estimates[at] for at in range(len(labelled))]


def _ratings_of(labelled: Sequence[LabelledTrace]) -> Floats:
    return np.array([rating for each in labelled for rating in each.ratings], float)


def _can_calibrate(table: "_StepTable", ratings: Floats) -> bool:
    known = ~np.isnan(ratings) & table.is_present.any(axis=0)
    errors = int((ratings[known] == -1).sum())
    traces = np.count_nonzero(table.sum_by_trace(known))
    return bool(traces >= MIN_TRACES and min(errors, known.sum() - errors) >= MIN_STEPS_PER_CLASS)


def _fit(
    table: "_StepTable", ratings: Floats, traces: Flags, can_calibrate: bool | None = None
) -> Combiner:
    rated = ~np.isnan(ratings) & traces[table.trace]
    if not (_can_calibrate(table, ratings) if can_calibrate is None else can_calibrate):
        return Combiner(int(traces.sum()))
    is_error = ratings == -1
    is_later = table.sum_before(is_error) > 0
    # The steps of one trace are far from independent, above all those after its first error.
    counts = table.sum_by_trace(rated & is_later)[table.trace]
    weight = rated / np.where(is_later, np.sqrt(counts.clip(1)), 1)
    sources = _weigh_sources(table, is_error, weight)
    features = table.features(sources)
    own = features.shape[1] - len(_SIGNALS) - table.context.shape[1] - 1
    deviations = np.repeat(
        [_POOLED_DEVIATION, _OWN_DEVIATION, _CONTEXT_DEVIATION, _BIAS_DEVIATION],
        [len(_SIGNALS), own, table.context.shape[1], 1],
    )
    follows_vote, follows_neutral = np.eye(len(deviations))[[_VOTE, _NEUTRAL]]
    hazard = _logistic(features, is_error, weight * ~is_later, follows_vote, deviations)
    later = _logistic(features, is_error, weight * is_later, follows_vote, deviations)
    neutral = _logistic(features, ratings == 0, weight * ~is_error, follows_neutral, deviations)
    return Combiner(int(traces.sum()), sources, hazard.tolist(), later.tolist(), neutral.tolist())


def _weigh_sources(table: "_StepTable", is_error: Flags, weight: Floats) -> dict[str, SourceFit]:
    seen = table.is_present * weight
    counts = seen.sum(axis=1) + _PRIOR_STEPS
    means = (seen * table.votes).sum(axis=1) / counts
    centred = (table.votes - means[:, None]) * table.is_present
    deviations = np.sqrt(((seen * centred**2).sum(axis=1) + _PRIOR_STEPS) / counts)
    # With the context, a source that knows only where errors usually are gets no weight.
    inputs = np.vstack([centred / deviations[:, None], table.context.T, np.ones(len(weight))]).T
    kept, weights = np.ones(inputs.shape[1], bool), np.zeros(inputs.shape[1])
    widths = [len(means), table.context.shape[1], 1]
    is_source = np.repeat([True, False, False], widths)
    prior = _UNMEASURED_WEIGHT * is_source
    spread = np.repeat([_WEIGHT_DEVIATION, _CONTEXT_DEVIATION, _BIAS_DEVIATION], widths)
    while True:
        weights[kept] = _logistic(inputs[:, kept], is_error, weight, prior[kept], spread[kept])
        if not (is_negative := is_source & (weights < 0)).any():
            break
        weights[is_negative], kept[is_negative] = 0, False
    fits = zip(table.names, weights.tolist(), means.tolist(), deviations.tolist(), strict=False)
    return {name: SourceFit(*fit) for name, *fit in fits}


def _logistic(
    inputs: Floats, targets: Flags, weight: Floats, prior: Floats, deviations: Floats
) -> Floats:
    """Fit a logistic regression with a Gaussian prior, by Newton's method."""
    used = weight > 0
    inputs, targets, weight = inputs[used], targets[used], weight[used]
    precision, point = deviations**-2.0, np.zeros(len(prior))
    for _ in range(_NEWTON_STEPS):
        probs = sigmoid(inputs @ point)
        grad = inputs.T @ (weight * (probs - targets)) + precision * (point - prior)
        scaled = inputs * np.sqrt(weight * probs * (1 - probs))[:, None]
        step = np.linalg.solve(scaled.T @ scaled + np.diag(precision), grad)
        # A long step can overshoot where the classes are separable.
        point -= step / max(1.0, np.abs(step).max() / 2)
        if np.abs(step).max() < _TOLERANCE:
            break
    return point


class _StepTable:
    """The steps of many traces, end to end. A source's arrays have a row a source."""

    def __init__(self, traces: Sequence[TraceOpinions]) -> None:
        self.lengths = np.array([each.steps for each in traces], int)
        self.starts = np.append(0, self.lengths.cumsum())
        self.trace = np.repeat(np.arange(len(traces)), self.lengths)
        self.position = np.arange(len(self.trace)) - self.starts[self.trace]
        self.names = sorted({name for each in traces for name in each.opinions})
        self._read([[each.opinions.get(name, _SILENT) for each in traces] for name in self.names])
        outcomes = np.array([each.outcome for each in traces], float)[self.trace]
        length = self.lengths[self.trace]
        is_last = self.position == length - 1
        self.context = np.stack(
            [
                np.log(length / 8),
                np.log((self.position + 1) / 4),
                self.position == 0,
                is_last,
                2.0 * (outcomes == 0),
                2.0 * (outcomes == 1),
                2.0 * (outcomes == 0) * is_last,
            ],
            axis=1,
        )

    def _read(self, by_source: Sequence[Sequence[Opinion]]) -> None:
        nothing = [[None] * length for length in self.lengths.tolist()]
        pairs = [pair for row in by_source for pair in zip(row, nothing, strict=True)]
        shape = (len(by_source), len(self.trace))
        ratings = np.array([r for each, none in pairs for r in each.ratings or none], float)
        scores = np.array([s for each, none in pairs for s in each.scores or none], float)
        ratings, scores = ratings.reshape(shape), scores.reshape(shape)
        kinds = np.array([(each.kind == "correctness", each.is_exact) for each, _ in pairs], bool)
        is_chance, is_exact = kinds.T.reshape(2, len(by_source), len(nothing))[:, :, self.trace]
        has_rating, has_score = ~np.isnan(ratings), ~np.isnan(scores)
        by_rating = np.where(ratings == -1, 1.0, -1.0) * has_rating
        filled = np.where(has_score, scores, 0)
        chance = filled.clip(1e-9, 1 - 1e-9)
        log_odds = np.log(1 / chance - 1).clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS)
        # Other scores can have any range, and only their order is known to mean something.
        by_score = has_score * np.where(
            is_chance, log_odds / _LOG_ODDS_PER_VOTE, np.arcsinh(1 - 2 * filled) / 2
        )
        # A score of 0 or 1 beside a rating is a count of few votes, and says no more than it does.
        both = (by_rating + by_score.clip(-1, 1)) / 2
        self.votes = np.where(has_rating & has_score, both, by_rating + by_score)
        implied = np.where(has_score & is_chance, np.where(scores < 0.5, -1, 1), np.nan)
        self.ratings = np.where(has_rating, ratings, implied)
        self.is_present = has_rating | has_score
        self.is_refuted = np.any(is_exact & (ratings == -1), axis=0)

    def sum_by_trace(self, values: Floats | Flags) -> Floats:
        totals = _running_totals(values)[..., self.starts]
        return totals[..., 1:] - totals[..., :-1]

    def sum_before(self, values: Floats | Flags) -> Floats:
        """Return, for each step, the sum over the earlier steps of its trace."""
        totals = _running_totals(values)
        return totals[..., :-1] - totals[..., self.starts[self.trace]]

    def majority(self) -> tuple[Floats, Floats, Flags]:
        """Return the chances of "incorrect" and of "neutral", and where there is a majority."""
        has_rating = ~np.isnan(self.ratings)
        # A source that only scores on a scale of its own gives way to those that rate.
        counted = np.where(has_rating.any(axis=0), has_rating, self.is_present)
        vote = (self.votes * counted).sum(axis=0) / counted.sum(axis=0).clip(1)
        neutral = (self.ratings == 0).sum(axis=0) / (self.ratings >= 0).sum(axis=0).clip(1)
        incorrect = sigmoid(_LOG_ODDS_PER_VOTE * np.where(counted.any(axis=0), vote, -1))
        return incorrect, neutral, has_rating.any(axis=0) & (np.abs(vote) > 1e-9)

    def features(self, sources: Mapping[str, SourceFit]) -> Floats:
        """Return the pooled signals, each source's own, the context and a constant."""
        fits = [sources.get(name, SourceFit(_UNMEASURED_WEIGHT)) for name in self.names]
        numbers = np.array([(each.weight, each.mean, each.deviation) for each in fits])
        weights, means, deviations = numbers.reshape(-1, 3).T
        votes = self.is_present * (self.votes - means[:, None]) / deviations[:, None]
        signals, steps = self._signals(votes), len(self.trace)
        present = _ABSENT_WEIGHT + weights @ (self.sum_by_trace(self.is_present) > 0)
        pooled = weights @ signals / present[self.trace]
        own = np.zeros((len(sources), len(_SIGNALS), steps))
        top = max(each.weight for each in sources.values()) or 1
        for place, (name, source) in enumerate(sources.items()):
            if name in self.names:
                own[place] = signals[:, self.names.index(name)] * (source.weight / top) ** 0.5
        rows = [pooled, own.reshape(len(sources) * len(_SIGNALS), steps), self.context.T]
        return np.vstack([*rows, np.ones(steps)]).T

    def _signals(self, votes: Floats) -> Floats:
        """Return them by signal, source and step."""
        is_error, is_first = self.ratings == -1, self.position == 0
        earlier = self.sum_before(is_error) > 0
        rated = self.sum_by_trace(~np.isnan(self.ratings))
        is_clean = (rated > 0) & (self.sum_by_trace(is_error) == 0)
        return np.array(
            [
                votes,
                3.0 * (self.ratings == 0),
                np.roll(votes, 1, axis=1) * ~is_first,
                np.roll(votes * ~is_first, -1, axis=1),
                (self.sum_by_trace(votes) / np.maximum(self.lengths, 1))[:, self.trace],
                2.0 * (is_error & ~earlier),
                2.0 * earlier,
                2.0 * is_clean[:, self.trace],
            ]
        )


def _running_totals(values: Floats | Flags) -> Floats:
    """Along the last axis, from a first total of 0."""
    totals = np.zeros((*values.shape[:-1], values.shape[-1] + 1))
    values.cumsum(axis=-1, out=totals[..., 1:])
    return totals
