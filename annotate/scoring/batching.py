"""One model in a thread of its own, which scores together whatever has come in meanwhile."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import NamedTuple

from annotate.scoring.shapes import BusyError
from inference.reward.loading import RewardModel, release_memory
from inference.reward.protocol import Scorer, Scores, Trace

LONGEST_WAIT_SECONDS = 60.0
# Longer batches gain nothing, and keep their first caller waiting for their last.
_BATCH_SECONDS, _BATCH_TRACES = 5.0, 256


class _Waiting(NamedTuple):
    traces: Sequence[Trace]
    characters: int
    scores: Future[list[Scores]]


class Batcher:
    def __init__(self, load: Callable[[], RewardModel]) -> None:
        self.model: Future[RewardModel] = Future()
        self._changed = threading.Condition()
        self._line: deque[_Waiting] = deque()
        self._backlog, self._seconds_a_character = 0, 0.0
        self._is_closed = False
        self._thread = threading.Thread(target=self._work, args=(load,), daemon=True)
        self._thread.start()

    def score(self, traces: Sequence[Trace]) -> list[Scores]:
        characters = sum(len(each.problem) + sum(map(len, each.steps)) for each in traces)
        waiting = _Waiting(traces, characters, Future())
        with self._changed:
            if (wait := self._backlog * self._seconds_a_character) > LONGEST_WAIT_SECONDS:
                raise BusyError(f"The scorer is overloaded, with {wait:.0f} s of work in hand.")
            self._backlog += characters
            self._line.append(waiting)
            self._changed.notify()
        return waiting.scores.result()

    def close(self) -> None:
        """Let go of the model, so that its memory is free before another is loaded."""
        with self._changed:
            self._is_closed = True
            self._changed.notify()
        self._thread.join()
        del self.model

    def _work(self, load: Callable[[], RewardModel]) -> None:
        try:
            self.model.set_result(load())
        except Exception as error:
            self.model.set_exception(error)
            return
        while batch := self._next_batch():
            began, characters = time.monotonic(), sum(each.characters for each in batch)
            _score_together(self.model.result().scorer, batch)
            with self._changed:
                self._backlog -= characters
                # A tiny batch is all overhead, and would make the model seem far slower.
                pace = (time.monotonic() - began) / max(characters, 2000)
                self._seconds_a_character = (pace + (self._seconds_a_character or pace)) / 2

    def _next_batch(self) -> list[_Waiting]:
        with self._changed:
            self._changed.wait_for(lambda: self._line or self._is_closed)
            batch: list[_Waiting] = []
            traces, seconds = 0, 0.0
            while self._line and traces < _BATCH_TRACES and seconds < _BATCH_SECONDS:
                batch.append(waiting := self._line.popleft())
                traces += len(waiting.traces)
                seconds += waiting.characters * self._seconds_a_character
            return batch


def _score_together(scorer: Scorer, batch: Sequence[_Waiting]) -> None:
    """One caller's trace must not fail the others, so after a failure each goes alone."""
    try:
        scores = iter(scorer.score([trace for each in batch for trace in each.traces]))
    except Exception as error:
        if len(batch) == 1:
            batch[0].scores.set_exception(error)
            return
    else:
        for each in batch:
            each.scores.set_result([next(scores) for _ in each.traces])
        return
    release_memory()
    for each in batch:
        _score_together(scorer, [each])
