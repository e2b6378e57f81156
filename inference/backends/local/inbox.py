"""What passes between the event loop and the model's thread."""

import threading
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import NamedTuple, TypeVar

from inference.backends.protocol import Reply, Request
from inference.errors import ModelError

T = TypeVar("T")


class Ready(NamedTuple):
    max_rows: int
    facts: dict[str, str]


class Inbox:
    """Requests in order of arrival. Closing it fails those that have no answer yet."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._unread: list[tuple[Request, Future[Reply]]] = []
        self._unanswered: set[Future[Reply]] = set()
        self.is_closed = False

    def put(self, request: Request) -> Future[Reply]:
        reply: Future[Reply] = Future()
        with self._changed:
            if self.is_closed:
                raise _closed()
            self._unread.append((request, reply))
            self._unanswered.add(reply)
            reply.add_done_callback(self._unanswered.discard)
            self._changed.notify()
        return reply

    def take(self, wait: bool) -> list[tuple[Request, Future[Reply]]]:
        with self._changed:
            self._changed.wait_for(lambda: self._unread or self.is_closed or not wait)
            taken, self._unread = self._unread, []
        return taken

    def close(self) -> None:
        with self._changed:
            self.is_closed = True
            self._changed.notify()
        for reply in self._unanswered.copy():
            settle(reply, _closed())


def settle(future: Future[T], outcome: T | ModelError) -> None:
    with suppress(InvalidStateError):  # The caller may cancel at any moment.
        if isinstance(outcome, ModelError):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)


def _closed() -> ModelError:
    return ModelError("The model has been closed.")
