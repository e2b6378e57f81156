"""Batches by token count. A batch's traces are laid end to end in one row, with no padding."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from inference.reward.encoding import Encoded


@dataclass(frozen=True, eq=False)
class Pack:
    ids: NDArray[np.int64]
    # Each token's place within its own trace.
    places: NDArray[np.int64]
    # Where in the row each step is scored, and where it begins.
    positions: NDArray[np.int64]
    starts: NDArray[np.int64]
    lengths: list[int]

    @classmethod
    def of(cls, traces: Sequence[Encoded]) -> "Pack":
        lengths = [len(trace) for trace in traces]
        placed = list(zip(np.cumsum([0, *lengths[:-1]]), traces, strict=True))
        return cls(
            np.concatenate([trace.ids for trace in traces], dtype=np.int64),
            np.concatenate([np.arange(length) for length in lengths], dtype=np.int64),
            np.array([at + each for at, trace in placed for each in trace.positions], np.int64),
            np.array([at + each for at, trace in placed for each in trace.starts], np.int64),
            lengths,
        )


def batches(lengths: Sequence[int], order: Iterable[int], tokens: int) -> Iterator[list[int]]:
    """Cut `order` into runs of at most so many tokens. A longer trace makes a run by itself."""
    batch: list[int] = []
    size = 0
    for index in order:
        if batch and size + lengths[index] > tokens:
            yield batch
            batch, size = [], 0
        batch.append(index)
        size += lengths[index]
    if batch:
        yield batch
