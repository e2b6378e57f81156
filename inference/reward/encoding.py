"""Turn a trace into tokens, and say at which token each step is scored.

Training, scoring and cached step states all come through here. Each piece is tokenised on its
own and positions are counted, never searched for, so no text can move a step's position, and
the tokens of a trace begin with the tokens of any of its prefixes.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inference.errors import ModelError
from inference.reward.protocol import Trace

_TRACES_AT_ONCE = 256


@dataclass(frozen=True)
class Layout:
    """The model's own text around a trace. A step is scored at the end of its `after_step`."""

    before_problem: str = ""
    after_problem: str = "\n\n"
    after_step: str = "\n\n"


@dataclass(frozen=True, eq=False)
class Encoded:
    """The tokens end at the last position, and there are none where there is no position."""

    ids: NDArray[np.int32]
    # For each rateable step that fits whole within the limit: where it is scored, and begins.
    positions: tuple[int, ...]
    starts: tuple[int, ...]
    # How many rateable steps lie beyond the limit, and so have no position.
    beyond: int = 0

    def __len__(self) -> int:
        return len(self.ids)

    def first(self, steps: int) -> "Encoded":
        """Keep only so many positions, and the tokens that they need."""
        positions = self.positions[:steps]
        end = positions[-1] + 1 if positions else 0
        return Encoded(self.ids[:end], positions, self.starts[:steps], self.beyond)


class Encoder:
    def __init__(self, tokenizer: Any, max_tokens: int, layout: Layout | None = None) -> None:
        self.tokenizer, self.max_tokens = tokenizer, max_tokens
        self.layout = layout or Layout(before_problem=tokenizer.bos_token or "")
        self._before_problem, self._after_problem, self._after_step = self._tokenised(
            [self.layout.before_problem, self.layout.after_problem, self.layout.after_step],
            is_literal=False,
        )
        if not self._after_step:
            raise ModelError(
                f"The tokenizer has no token for {self.layout.after_step!r}, which ends each step."
            )

    def encode(self, traces: Sequence[Trace]) -> list[Encoded]:
        encoded: list[Encoded] = []
        for start in range(0, len(traces), _TRACES_AT_ONCE):
            some = traces[start : start + _TRACES_AT_ONCE]
            texts = chain.from_iterable((trace.problem, *trace.steps) for trace in some)
            pieces = iter(self._tokenised(texts, is_literal=True))
            for trace in some:
                problem, *steps = islice(pieces, 1 + len(trace.steps))
                encoded.append(self._joined(trace, problem, steps))
        return encoded

    def _joined(self, trace: Trace, problem: list[int], steps: list[list[int]]) -> Encoded:
        ids = self._before_problem + problem + self._after_problem
        positions, starts = [], []
        for index, step in enumerate(steps):
            start = len(ids)
            ids += step + self._after_step
            if len(ids) > self.max_tokens:
                break
            if index not in trace.context:
                starts.append(start)
                positions.append(len(ids) - 1)
        needed = np.array(ids[: positions[-1] + 1] if positions else [], np.int32)
        beyond = len(trace.rateable) - len(positions)
        return Encoded(needed, tuple(positions), tuple(starts), beyond)

    def _tokenised(self, texts: Iterable[str], is_literal: bool) -> list[list[int]]:
        """In literal text, something that looks like a special token is read as its letters."""
        ids: list[list[int]] = self.tokenizer(
            [without_surrogates(text) for text in texts],
            add_special_tokens=False,
            split_special_tokens=is_literal,
            return_attention_mask=False,
            verbose=False,
        )["input_ids"]
        return ids


def without_surrogates(text: str) -> str:
    """JSON can hold half of a surrogate pair, which a tokenizer cannot."""
    return text.encode(errors="replace").decode()
