"""Fit the ensemble of `quick` and `head`, with numpy alone.

Each member blends a softmax regression with extremely randomised trees (Geurts et al., 2006). It
learns from half of the problems, and the blend is fitted on the other half.
"""

from array import array
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from itertools import islice, pairwise, starmap
from typing import Self

import numpy as np
from numpy.typing import NDArray

from inference.reward.ensemble import Ensemble, Forest, Regression, sigmoid
from inference.reward.features import MEASURES, NAMES, Matrix
from inference.reward.protocol import CLASSES, CORRECT, INCORRECT, Floats
from training.calibration import calibrate
from training.data import SOUND, Example, Objective
from training.errors import TrainingError
from training.lbfgs import lbfgs
from training.task import Progress, ProgressCallback

_MAX_UPDATES = 80
_TOLERANCE = 1e-5

# The priors on the weights, in log-odds. Being priors, they fade as labels accumulate.
_MEASURE_DEVIATION, _WORD_DEVIATION, _BIAS_DEVIATION = 0.1, 0.7, 1.0
# Of all of a state's dimensions together, so that it holds for a model of any width.
_STATE_DEVIATION = 1.3
# Added to a measure's own deviation, so that a rare cue seen once does not look decisive.
_MIN_SCALE = 0.15
# A few labels may hold no false calculation, and it is evidence of an error all the same.
_FALSE_CALC, _FALSE_CALC_MEAN, _FALSE_CALC_DEVIATION = NAMES.index("false_calculation"), 3.0, 1.0

Indexes = NDArray[np.intp]

_TREES_PER_MEMBER = 12
_DEPTH = 10
_SPLITS_TRIED = 16
_MAX_STEPS_PER_TREE = 20_000
_MIN_WEIGHT_PER_SIDE = 2.0
# A node's error rate leans on its parent's as if by this many steps.
_PARENT_WEIGHT = 4.0
_MIN_PROB = 1e-3

Seen = NDArray[np.bool_]

_MEMBERS = 8
# Enough to plot a loss, or to judge a few numbers by.
_STEPS_PLOTTED, _STEPS_JUDGED = 2_000, 20_000
# The priors of `Ensemble.blend`: of its two factors' logarithms, and of its shift.
_BLEND, _BLEND_DEVIATIONS = np.array([np.log(0.65), np.log(0.4), 0]), np.array([0.4, 0.4, 0.5])
_STATE_DEVIATIONS = _STATE_DEVIATION * np.array([1, 2, 4])
_IMPOSSIBLE = -1e6

_WORDS = slice(len(MEASURES), len(NAMES))
# A row's hashed words are small whole numbers over one divisor. Up to 6, this loses nothing.
_WORD_LEVELS = 120
_TRACES_AT_ONCE, _BLOCK = 64, 1024


@dataclass(frozen=True)
class StepTable:
    """What an ensemble is fitted to: a row for each step that has a target."""

    # The measures, and then any state of a language model.
    dense: Matrix
    # The hashed words are most of the inputs, so each takes a byte, times its row's scale.
    words: NDArray[np.int8]
    word_scales: Matrix
    # As `Objective.targets` gives them.
    targets: Matrix
    # Numbered from 0.
    problems: NDArray[np.intp]

    @classmethod
    def of(
        cls, examples: Sequence[Example], inputs: Iterable[Matrix], objective: Objective
    ) -> Self | None:
        """`inputs` has a row for each of an example's rateable steps that could be read."""
        numbers: dict[str, int] = {}
        dense, words, scales, targets = array("f"), array("b"), array("f"), array("d")
        problems: list[int] = []
        pairs = zip(examples, inputs, strict=True)
        while some := list(islice(pairs, _TRACES_AT_ONCE)):
            weights = np.concatenate([objective.targets(each)[: len(rows)] for each, rows in some])
            labelled = weights.any(axis=1)
            owners = np.arange(len(some)).repeat([len(rows) for _, rows in some])[labelled]
            texts = [each.trace.problem for each, _ in some]
            problems += [numbers.setdefault(texts[at], len(numbers)) for at in owners.tolist()]
            kept = np.concatenate([rows for _, rows in some])[labelled]
            scale = np.abs(kept[:, _WORDS]).max(axis=1, initial=1e-9) / _WORD_LEVELS
            # Arrays of the standard library grow in place, so the table is never held twice.
            dense.frombytes(np.delete(kept, _WORDS, axis=1).tobytes())
            words.frombytes(np.rint(kept[:, _WORDS] / scale[:, None]).astype(np.int8).tobytes())
            scales.frombytes(scale.tobytes())
            targets.frombytes(weights[labelled].tobytes())
        if not problems:
            return None
        # Only the weights' ratios matter: against the priors, the heaviest step counts as one.
        weights = np.asarray(targets).reshape(len(problems), -1)
        return cls(
            np.asarray(dense).reshape(len(problems), -1),
            np.asarray(words).reshape(len(problems), -1),
            np.asarray(scales),
            (weights / weights.sum(axis=1).max()).astype(np.float32),
            np.array(problems),
        )

    def __len__(self) -> int:
        return len(self.problems)

    def __getitem__(self, rows: slice) -> Self:
        return type(self)(*(getattr(self, each.name)[rows] for each in fields(self)))

    def blocks(self) -> Iterator[slice]:
        """Cut the rows into runs whose work stays in the processor's cache."""
        return (slice(start, start + _BLOCK) for start in range(0, len(self), _BLOCK))

    @property
    def inputs(self) -> Matrix:
        """The rows as a model is given them. Take these a block at a time."""
        measures, states = np.hsplit(self.dense, [len(MEASURES)])
        return np.hstack([measures, self.words * self.word_scales[:, None], states])

    @property
    def has_states(self) -> bool:
        return bool(self.dense.shape[1] > len(MEASURES))

    @property
    def weight(self) -> Matrix:
        weight: Matrix = self.targets.sum(axis=1)
        return weight

    @property
    def incorrect(self) -> Matrix:
        """The part of each step's weight that says "incorrect"."""
        return self.targets[:, INCORRECT]

    @property
    def has_both_kinds(self) -> bool:
        return bool(self.incorrect.any() and (self.weight > self.incorrect).any())

    def stride(self, most: int) -> int:
        return -(-len(self) // most)

    def at_most(self, most: int) -> Self:
        """Return evenly spaced rows."""
        return self[:: self.stride(most)]


def fit_ensemble(
    steps: StepTable | None,
    seed: int,
    on_progress: ProgressCallback | None = None,
    validation: StepTable | None = None,
) -> Ensemble:
    """`validation` serves only to report a loss. The losses are the regression's."""
    if steps is None or not steps.has_both_kinds:
        raise TrainingError("Training needs both incorrect steps and sound ones.")
    rng = np.random.default_rng(seed)
    seen = _split_in_halves(steps, rng)
    forest = _grow_forest(steps, seen, rng)
    deviation = (
        _state_deviation(steps, seen, forest, on_progress) if steps.has_states else _STATE_DEVIATION
    )
    for update, regression in enumerate(_fit_regression(steps, seen, deviation)):
        if on_progress:
            loss = _mean_loss(regression, steps.at_most(_STEPS_PLOTTED))
            held = (
                _mean_loss(regression, validation.at_most(_STEPS_PLOTTED)) if validation else None
            )
            on_progress(Progress("Training", update, _MAX_UPDATES, loss, held))
    return Ensemble(NAMES, regression, forest, _blend(steps, seen, regression, forest)[0])


def calibrated(
    ensemble: Ensemble, examples: Sequence[Example], inputs: Sequence[Matrix]
) -> Ensemble | None:
    log_odds = (ensemble.log_odds(rows).mean(axis=1) for rows in inputs)
    # The log-odds are already against neutral and correct together.
    logits = [np.outer(each, (1, 0, 0)) + np.array([0, _IMPOSSIBLE, 0]) for each in log_odds]
    if (found := calibrate(examples, logits)) is None:
        return None
    shift = np.array([0, 0, found.bias[INCORRECT]])
    return replace(ensemble, blend=found.scale * ensemble.blend + shift)


def _split_in_halves(steps: StepTable, rng: np.random.Generator) -> Seen:
    """Members in a pair share no problem, so they differ as two projects' labels would."""
    problems = steps.problems.max() + 1
    first = np.array([rng.permutation(problems) % 2 == 0 for _ in range(_MEMBERS // 2)])
    return np.ascontiguousarray(np.concatenate([first, ~first])[:, steps.problems])


def _state_deviation(
    steps: StepTable, seen: Seen, forest: Forest, on_progress: ProgressCallback | None
) -> float:
    """Widen the prior on the language model's states for as long as the held-out loss falls."""
    best, least = _STATE_DEVIATION, np.inf
    for done, deviation in enumerate(_STATE_DEVIATIONS):
        if on_progress:
            on_progress(Progress("Tuning", done, len(_STATE_DEVIATIONS)))
        regression = deque(_fit_regression(steps, seen, deviation), maxlen=1)[0]
        if (loss := _blend(steps, seen, regression, forest)[1]) >= least:
            break
        best, least = deviation, loss
    return best


def _blend(
    steps: StepTable, seen: Seen, regression: Regression, forest: Forest
) -> tuple[Floats, float]:
    """Fit the blend to the members' out-of-fold predictions, and return it with its loss."""
    unseen = ~seen.T[:: steps.stride(_STEPS_JUDGED)]
    steps = steps.at_most(_STEPS_JUDGED)
    parts = [
        np.concatenate([each.log_odds(steps[block].inputs) for block in steps.blocks()])
        for each in (regression, forest)
    ]
    means = (each.mean(axis=1, where=unseen) for each in parts)
    design = np.column_stack([*means, np.ones(len(unseen))])
    weight, incorrect = steps.weight, steps.incorrect

    def blend(point: Floats) -> Floats:
        # Positive factors, so that a handful of labels cannot turn a model upside down.
        return np.append(np.exp(point[:2]), point[2])

    def cost(point: Floats) -> tuple[float, Floats]:
        log_odds, offset = design @ blend(point), (point - _BLEND) / _BLEND_DEVIATIONS
        loss = weight @ np.logaddexp(0, log_odds) - incorrect @ log_odds + offset @ offset / 2
        grad = (weight * sigmoid(log_odds) - incorrect) @ design * np.append(blend(point)[:2], 1)
        return float(loss), grad + offset / _BLEND_DEVIATIONS

    point = deque(lbfgs(cost, _BLEND, 1e-8), maxlen=1)[0]
    return blend(point), cost(point)[0]


def _fit_regression(
    steps: StepTable, seen: NDArray[np.bool_], state_deviation: float = _STATE_DEVIATION
) -> Iterator[Regression]:
    """Fit all members at once, yielding each update. `seen` says which steps each one has."""
    members, (lowest, highest, centre, variance) = len(seen), _column_statistics(steps)
    lowest[_FALSE_CALC], highest[_FALSE_CALC] = 0, 1
    # In these units every weight's prior is a standard normal. The last is the bias.
    units = np.append(_deviations(variance, state_deviation), _BIAS_DEVIATION)
    prior = np.zeros((CORRECT, members, len(units)))
    prior[INCORRECT, :, _FALSE_CALC] = _FALSE_CALC_MEAN / _FALSE_CALC_DEVIATION
    prior[..., -1] = _base_rate_logits(steps)[:, None] / _BIAS_DEVIATION
    whiten = _whitening(steps, centre, units)

    def cost(point: Floats) -> tuple[float, Floats]:
        offset = whiten(point)
        loss, grad = _loss_of_weights(steps, seen, centre, (prior + offset) * units)
        return loss + float(np.vdot(offset, offset)) / 2, whiten(grad * units + offset)

    for point in islice(lbfgs(cost, np.zeros_like(prior), _TOLERANCE), 1 + _MAX_UPDATES):
        whole = np.concatenate([prior + whiten(point), np.zeros_like(point[:1])]) * units
        weights = np.ascontiguousarray(whole[..., :-1].T)
        bias = whole[..., -1].T - np.tensordot(centre, weights, 1)
        yield Regression(weights, bias, lowest, highest)


def _column_statistics(steps: StepTable) -> tuple[Matrix, Matrix, Matrix, Floats]:
    """Return each input's lowest and highest value, its mean and its variance."""
    parts = [
        (rows.min(axis=0), rows.max(axis=0), rows.mean(axis=0, dtype=float), rows.var(axis=0))
        for rows in (steps[block].inputs for block in steps.blocks())
    ]
    lowest, highest, means, variances = map(np.array, zip(*parts, strict=True))
    sizes = [len(steps[block]) for block in steps.blocks()]
    mean = np.average(means, axis=0, weights=sizes)
    variance = np.average(variances + (means - mean) ** 2, axis=0, weights=sizes)
    return lowest.min(axis=0), highest.max(axis=0), mean.astype(np.float32), variance


def _whitening(steps: StepTable, centre: Matrix, units: Floats) -> Callable[[Floats], Floats]:
    """Return a change of variables after which the cost curves about equally in all directions.

    The measures are much alike, so without it L-BFGS needs several times as many updates.
    """
    if steps.has_states:  # too wide to decompose
        return lambda point: point
    weight, gram = steps.weight, np.zeros((len(units), len(units)))
    for block in steps.blocks():
        design = (steps[block].inputs - centre) * np.sqrt(weight[block])[:, None]
        gram[:-1, :-1] += design.T @ design
    gram[-1, -1] = weight.sum()
    spreads, axes = np.linalg.eigh(gram * np.outer(units, units))
    # The curvature at the base rates, for a member that sees half of the steps.
    rates = sigmoid(_base_rate_logits(steps))
    scales = (1 + np.outer(rates * (1 - rates) / 2, spreads.clip(0)))[:, None] ** -0.5
    return lambda point: (point @ axes * scales) @ axes.T


def _loss_of_weights(
    steps: StepTable, seen: Seen, centre: Matrix, weights: Floats
) -> tuple[float, Floats]:
    """Return the loss and its gradient. `weights` are by class, member and centred input."""
    flat, bias = np.hsplit(weights.reshape(-1, len(centre) + 1).astype(np.float32), [-1])
    is_dense = np.ones(len(centre), bool)
    is_dense[_WORDS] = False
    of_dense, of_words = np.ascontiguousarray(flat[:, is_dense]), flat[:, _WORDS].copy()
    # Words are centred through the bias, which spares a pass over them.
    bias = bias - of_words @ centre[_WORDS, None]
    loss, grad = 0.0, np.zeros((len(flat), len(centre) + 1))
    for block in steps.blocks():
        part = steps[block]
        dense, words = part.dense - centre[is_dense], part.words.astype(np.float32)
        # "Correct" is the class that the others are measured against, and its logit stays 0.
        logits = np.zeros((len(CLASSES) * len(seen), len(part)), np.float32)
        logits[: len(flat)] = of_dense @ dense.T + of_words @ words.T * part.word_scales + bias
        targets = np.ascontiguousarray(part.targets.T)[:, None] * seen[:, block]
        own_loss, errors = _loss(logits.reshape(len(CLASSES), len(seen), -1), targets)
        errors = errors[:CORRECT].reshape(len(flat), -1)
        loss += own_loss
        grad[:, :-1][:, is_dense] += errors @ dense
        grad[:, _WORDS] += (errors * part.word_scales) @ words
        grad[:, -1] += errors.sum(axis=1)
    grad[:, _WORDS] -= grad[:, -1:] * centre[_WORDS]
    return loss, grad.reshape(weights.shape)


def _mean_loss(regression: Regression, steps: StepTable) -> float:
    logits = regression.logits(steps.inputs).mean(axis=1).T.astype(np.float32)
    return _loss(logits, steps.targets.T)[0] / float(steps.targets.sum())


def _deviations(variance: Floats, state_deviation: float) -> Floats:
    """Return the deviation of the prior on each input's weight."""
    measures, states = variance[: len(MEASURES)], variance[len(NAMES) :]
    scales = np.sqrt(len(states) * (states + 1e-3 * states.sum() / max(len(states), 1)) + 1e-12)
    deviations = np.concatenate(
        [
            _MEASURE_DEVIATION / np.sqrt(measures + _MIN_SCALE**2),
            np.full(len(NAMES) - len(MEASURES), _WORD_DEVIATION),
            state_deviation / scales,
        ]
    )
    deviations[_FALSE_CALC] = _FALSE_CALC_DEVIATION
    return deviations


def _base_rate_logits(steps: StepTable) -> Floats:
    """A class that never occurs starts out very rare, and so stays out of the way."""
    counts = steps.targets.sum(axis=0, dtype=float) + 0.01
    logits: Floats = np.log(counts[:CORRECT] / (counts[CORRECT] + counts[SOUND]))
    return logits


def _loss(logits: Matrix, targets: Matrix) -> tuple[float, Matrix]:
    """Return the summed loss and its gradient. Classes and targets are on the first axis."""
    probs = np.exp((logits - logits.max(axis=0)).clip(-60))
    probs /= probs.sum(axis=0)
    sound = probs[1:].sum(axis=0)
    loss = (targets[:SOUND] * np.log(probs)).sum(dtype=float)
    loss += (targets[SOUND] * np.log(sound)).sum(dtype=float)
    grad = probs * targets.sum(axis=0) - targets[:SOUND]
    grad[1:] -= targets[SOUND] * (probs[1:] / sound)
    return -float(loss), grad


def _grow_forest(steps: StepTable, seen: NDArray[np.bool_], rng: np.random.Generator) -> Forest:
    """`seen` says which steps each member learns from. Only the measures are split on."""
    inputs = np.ascontiguousarray(steps.dense[:, : len(MEASURES)])
    members = [_grow_trees(inputs, steps, np.flatnonzero(own), rng) for own in seen]
    split_on, thresholds, leaves = (np.stack(part) for part in zip(*members, strict=True))
    leaves = leaves.clip(_MIN_PROB, 1 - _MIN_PROB)
    return Forest(split_on.astype(np.int16), thresholds, leaves.astype(np.float32))


def _grow_trees(
    inputs: Matrix, steps: StepTable, own: Indexes, rng: np.random.Generator
) -> tuple[Indexes, Matrix, Floats]:
    each = min(len(own), _MAX_STEPS_PER_TREE)
    rows = np.concatenate([np.sort(rng.permutation(own)[:each]) for _ in range(_TREES_PER_MEMBER)])
    # A level's nodes are numbered on through all the trees, so node n leads to 2n and 2n + 1.
    # `rows` stay in the order of their nodes.
    nodes = np.repeat(np.arange(_TREES_PER_MEMBER), each)
    weight, incorrect = steps.weight, np.ascontiguousarray(steps.incorrect)
    rates = np.full(_TREES_PER_MEMBER, incorrect.sum(dtype=float) / weight.sum(dtype=float))
    columns, thresholds = [], []
    for _ in range(_DEPTH):
        column, threshold = np.zeros(len(rates), np.intp), np.full(len(rates), np.inf, np.float32)
        if len(rows):
            sizes = np.bincount(nodes)
            live = np.flatnonzero(sizes)
            column[live], threshold[live] = _best_splits(
                inputs, rows, sizes[live], weight, incorrect, rng
            )
        goes_on = np.isfinite(threshold)[nodes]
        rows, nodes = rows[goes_on], nodes[goes_on]
        nodes = 2 * nodes + (inputs.take(rows * inputs.shape[1] + column[nodes]) > threshold[nodes])
        order = np.argsort(nodes.astype(np.uint16), kind="stable")  # a radix sort, at this width
        rows, nodes = rows[order], nodes[order]
        wrong, total = (np.bincount(nodes, w[rows], 2 * len(rates)) for w in (incorrect, weight))
        rates = (wrong + _PARENT_WEIGHT * rates.repeat(2)) / (total + _PARENT_WEIGHT)
        columns.append(column.reshape(_TREES_PER_MEMBER, -1))
        thresholds.append(threshold.reshape(_TREES_PER_MEMBER, -1))
    return np.hstack(columns), np.hstack(thresholds), rates.reshape(_TREES_PER_MEMBER, -1)


def _best_splits(
    inputs: Matrix,
    rows: Indexes,
    sizes: Indexes,
    weight: Matrix,
    incorrect: Matrix,
    rng: np.random.Generator,
) -> tuple[Indexes, Matrix]:
    """Return each node's best of a few random splits. An infinite threshold means none helps.

    The first `sizes[0]` of `rows` are the first node's, and so on.
    """
    starts, shape = sizes.cumsum() - sizes, (_SPLITS_TRIED, len(sizes))
    columns, thresholds = rng.integers(inputs.shape[1], size=shape), rng.random(shape, np.float32)
    weights = weight[rows], incorrect[rows]
    over, wrong_over = np.empty((2, *shape))
    # A few nodes at a time, so that their rows are still in the cache for the next split.
    firsts = np.unique(starts // _BLOCK, return_index=True)[1]
    for some in starmap(slice, pairwise([*firsts, len(sizes)])):
        counts, at = sizes[some], starts[some] - starts[some.start]
        own = slice(starts[some.start], starts[some.start] + counts.sum())
        places = columns[:, some].repeat(counts, axis=1)
        places += rows[own] * inputs.shape[1]
        values = inputs.take(places)
        least, most = (end.reduceat(values, at, axis=1) for end in (np.minimum, np.maximum))
        thresholds[:, some] = least + thresholds[:, some] * (most - least)
        is_over = (values > thresholds[:, some].repeat(counts, axis=1)).astype(np.float32)
        over[:, some], wrong_over[:, some] = (
            np.add.reduceat(is_over * each[own], at, axis=1) for each in weights
        )
    total, wrong = (np.add.reduceat(each, starts).astype(float) for each in weights)
    # How much the split lowers the squared error, but for a factor that is the same in a node.
    gain = (wrong_over - over * wrong / total) ** 2 / (over * (total - over)).clip(1e-9)
    gain[np.minimum(over, total - over) < _MIN_WEIGHT_PER_SIDE] = 0
    best = gain.argmax(axis=0), np.arange(len(sizes))
    return columns[best], np.where(gain[best] > 1e-12, thresholds[best], np.float32(np.inf))
