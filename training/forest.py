"""Grow extremely randomised trees (Geurts et al., 2006), a level of all the trees at a time."""

import numpy as np
from numpy.typing import NDArray

from inference.reward.features import Matrix
from inference.reward.forest import Forest
from inference.reward.protocol import Floats
from training.steps import Steps

Indexes = NDArray[np.intp]

_TREES_A_MEMBER = 12
_DEPTH = 10
_SPLITS_TRIED = 16
_MOST_STEPS_A_TREE = 20_000
_LEAST_WEIGHT_A_SIDE = 2.0
# A node's error rate leans on its parent's as if by this many steps.
_PARENT_WEIGHT = 4.0
_LEAST_CHANCE = 1e-3


def grow_forest(
    steps: Steps, seen: NDArray[np.bool_], columns: int, chance: np.random.Generator
) -> Forest:
    """`seen` says which steps each member learns from. Only the first `columns` are split on."""
    inputs = np.ascontiguousarray(steps.inputs[:, :columns])
    members = [_grow(inputs, steps, np.flatnonzero(own), chance) for own in seen]
    split_on, thresholds, leaves = (np.stack(part) for part in zip(*members, strict=True))
    leaves = leaves.clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE)
    return Forest(split_on.astype(np.int16), thresholds, leaves.astype(np.float32))


def _grow(
    inputs: Matrix, steps: Steps, own: Indexes, chance: np.random.Generator
) -> tuple[Indexes, Matrix, Floats]:
    each = min(len(own), _MOST_STEPS_A_TREE)
    rows = np.concatenate([chance.permutation(own)[:each] for _ in range(_TREES_A_MEMBER)])
    # A level's nodes are numbered on through all the trees, so node n leads to 2n and 2n + 1.
    nodes = np.repeat(np.arange(_TREES_A_MEMBER), each)
    weight, incorrect = steps.weight.astype(float), steps.incorrect.astype(float)
    rates = np.full(_TREES_A_MEMBER, incorrect.sum() / weight.sum())
    columns, thresholds = [], []
    for _ in range(_DEPTH):
        column, threshold = np.zeros(len(rates), np.intp), np.full(len(rates), np.inf, np.float32)
        if len(rows):
            live, places = np.unique(nodes, return_inverse=True)
            column[live], threshold[live] = _splits(
                inputs, rows, places, weight[rows], incorrect[rows], chance
            )
        goes_on = np.isfinite(threshold[nodes])
        rows, nodes = rows[goes_on], nodes[goes_on]
        nodes = 2 * nodes + (inputs[rows, column[nodes]] > threshold[nodes])
        wrong, total = (np.bincount(nodes, w[rows], 2 * len(rates)) for w in (incorrect, weight))
        rates = (wrong + _PARENT_WEIGHT * rates.repeat(2)) / (total + _PARENT_WEIGHT)
        columns.append(column.reshape(_TREES_A_MEMBER, -1))
        thresholds.append(threshold.reshape(_TREES_A_MEMBER, -1))
    return np.hstack(columns), np.hstack(thresholds), rates.reshape(_TREES_A_MEMBER, -1)


def _splits(
    inputs: Matrix,
    rows: Indexes,
    nodes: Indexes,
    weight: Floats,
    incorrect: Floats,
    chance: np.random.Generator,
) -> tuple[Indexes, Matrix]:
    """Return each node's best of a few random splits. An infinite threshold means none helps."""
    order, sizes = np.argsort(nodes, kind="stable"), np.bincount(nodes)
    rows, weight, incorrect = rows[order], weight[order], incorrect[order]
    starts, shape = sizes.cumsum() - sizes, (_SPLITS_TRIED, len(sizes))
    columns = chance.integers(inputs.shape[1], size=shape)
    values = inputs.take(rows * inputs.shape[1] + columns.repeat(sizes, axis=1))
    least, most = (end.reduceat(values, starts, axis=1) for end in (np.minimum, np.maximum))
    thresholds = least + chance.random(shape, np.float32) * (most - least)
    is_over = values > thresholds.repeat(sizes, axis=1)
    total, wrong = (np.add.reduceat(each, starts) for each in (weight, incorrect))
    over, wrong_over = (np.add.reduceat(is_over * w, starts, axis=1) for w in (weight, incorrect))
    # How much the split lowers the squared error, but for a factor that is the same in a node.
    gain = (wrong_over - over * wrong / total) ** 2 / (over * (total - over)).clip(1e-9)
    gain[np.minimum(over, total - over) < _LEAST_WEIGHT_A_SIDE] = 0
    best = gain.argmax(axis=0), np.arange(len(sizes))
    return columns[best], np.where(gain[best] > 1e-12, thresholds[best], np.float32(np.inf))
