"""Commit one batch of an import while the next is being read.

A commit checks the batch's foreign keys and waits for the disk, which takes about as long as
reading a batch and needs no Python. Nothing else overlaps: a thread that read during the whole
transaction would keep it waiting for the interpreter, and with it the annotators.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from contextvars import copy_context
from typing import Self

from django.db import connection

from annotate.db import bulk_pragmas, write_transaction


class BackgroundCommits(ExitStack):
    """Runs write transactions in turn. At the end of its block, all have been committed."""

    def __enter__(self) -> Self:
        self._thread: ThreadPoolExecutor | None = None
        self._last: Future[None] | None = None
        self._is_first = True
        return self

    def write(self, work: Callable[[], None]) -> None:
        """Do the work in a transaction, and return once only the commit is left."""
        # One batch is not worth a connection, and no other could see an open transaction's writes.
        if self._is_first or connection.in_atomic_block:
            self._is_first = False
            with write_transaction():
                work()
            return
        self.wait()
        may_go_on = threading.Event()

        def transact() -> None:
            with write_transaction():
                work()
                may_go_on.set()

        self._thread = self._thread or self._start()
        self._last = self._thread.submit(copy_context().run, transact)
        self._last.add_done_callback(lambda _: may_go_on.set())
        may_go_on.wait()
        if self._last.done():
            self.wait()

    def wait(self) -> None:
        """Return once the last transaction is committed, or raise its error."""
        if last := self._last:
            self._last = None
            last.result()

    def _start(self) -> ThreadPoolExecutor:
        thread, in_thread = self.enter_context(ThreadPoolExecutor(1, "commit")), ExitStack()
        in_thread.callback(lambda: connection.close())  # the thread's own, so looked up there
        self.callback(thread.submit, in_thread.close)
        self.callback(self.wait)
        thread.submit(in_thread.enter_context, bulk_pragmas()).result()
        return thread
