"""The processes that train together, one a GPU. Usually there is just the one."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from training.finetuning.lessons import Lesson


@dataclass(frozen=True)
class Team:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    def share(self, lessons: Sequence[Lesson]) -> list[int]:
        """Return the indexes of this process's lessons: each, longest first, to the least busy."""
        loads, own = [0] * self.size, []
        for index in sorted(range(len(lessons)), key=lambda index: -len(lessons[index].encoded)):
            taker = loads.index(min(loads))
            loads[taker] += len(lessons[index].encoded)
            if taker == self.rank:
                own.append(index)
        return own

    def add_up(self, tensor: torch.Tensor) -> None:
        """Replace the tensor with its sum over the processes, all of which must call this."""
        if self.size > 1:
            torch.distributed.all_reduce(tensor)
