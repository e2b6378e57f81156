"""How an outcome is shared out among steps, by the methods that policies are trained with."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from math import sqrt


def centred(rewards: Sequence[float], counts: Sequence[int]) -> list[float]:
    """Each reward less the mean. It stands for `count` alike attempts."""
    mean = sum(r * n for r, n in zip(rewards, counts, strict=True)) / sum(counts)
    return [reward - mean for reward in rewards]


def normalised(rewards: Sequence[float], counts: Sequence[int]) -> list[float]:
    """GRPO's advantage, by the sample's standard deviation. With no spread it is 0."""
    gaps = centred(rewards, counts)
    squares = sum(gap**2 * n for gap, n in zip(gaps, counts, strict=True))
    return [gap / sqrt(squares / (sum(counts) - 1)) if squares else 0.0 for gap in gaps]


def tree_grpo(
    rewards: Sequence[float], counts: Sequence[int], trees: Sequence[Hashable]
) -> list[float]:
    """A leaf's advantage among all the problem's leaves, plus that among its own tree's."""
    advantages, leaves = normalised(rewards, counts), defaultdict(list)
    for at, tree in enumerate(trees):
        leaves[tree].append(at)
    for own in leaves.values():
        within = normalised([rewards[at] for at in own], [counts[at] for at in own])
        for at, advantage in zip(own, within, strict=True):
            advantages[at] += advantage
    return advantages


def toolpo(
    rewards: Sequence[float], counts: Sequence[int], correct_calls: Sequence[int]
) -> list[tuple[float, float]]:
    """Return each run's advantage for all its steps, and what its tool calls get besides."""
    return list(zip(centred(rewards, counts), centred(correct_calls, counts), strict=True))
