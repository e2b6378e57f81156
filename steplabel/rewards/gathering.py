"""verl and OpenRLHF ask for one reward at a time, from many threads. This joins them up."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Generic, TypeVar

Asked = TypeVar("Asked")
Told = TypeVar("Told")

# While one request is being scored, the next is on its way.
_REQUESTS_AT_ONCE = 2


class Gatherer(Generic[Asked, Told]):
    def __init__(self, send: Callable[[Sequence[Asked]], Sequence[Told]]) -> None:
        self._send, self._lock = send, threading.Lock()
        self._senders = threading.Semaphore(_REQUESTS_AT_ONCE)
        self._waiting: list[tuple[Asked, Future[Told]]] = []

    def __call__(self, asked: Sequence[Asked]) -> list[Told]:
        """Whichever caller's turn comes sends all that is waiting."""
        own = [(each, Future[Told]()) for each in asked]
        with self._lock:
            self._waiting += own
        with self._senders:
            with self._lock:
                batch, self._waiting = self._waiting, []
            self._settle(batch)
        return [future.result() for _, future in own]

    def _settle(self, batch: list[tuple[Asked, Future[Told]]]) -> None:
        try:
            told = self._send([each for each, _ in batch]) if batch else []
        except BaseException as error:  # even an interrupt, or the others would wait for ever
            for _, future in batch:
                future.set_exception(error)
            raise
        for (_, future), each in zip(batch, told, strict=True):
            future.set_result(each)
