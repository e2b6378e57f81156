"""The event loop's side of the back end. One thread loads, runs and frees the model."""

import asyncio
import threading
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import asynccontextmanager

from inference.backends.local.inbox import Inbox, Ready, settle
from inference.backends.protocol import Backend, ModelSpec, Reply, Request
from inference.errors import ModelError


class LocalBackend:
    def __init__(self, inbox: Inbox, ready: Ready) -> None:
        self._inbox = inbox
        self._facts = ready.facts
        self.concurrency = self.max_samples = ready.max_rows

    async def sample(self, request: Request) -> Reply:
        return await asyncio.wrap_future(self._inbox.put(request))

    async def describe(self) -> dict[str, str]:
        return dict(self._facts)


@asynccontextmanager
async def opened(spec: ModelSpec) -> AsyncIterator[Backend]:
    inbox = Inbox()
    ready: Future[Ready] = Future()
    # A download cannot be interrupted, so it must not hold up the caller's exit, or Python's.
    thread = threading.Thread(target=_work, args=(spec, inbox, ready), name="model", daemon=True)
    thread.start()
    try:
        yield LocalBackend(inbox, await asyncio.wrap_future(ready))
    finally:
        inbox.close()
        if not ready.cancelled():
            await asyncio.to_thread(thread.join)


def _work(spec: ModelSpec, inbox: Inbox, ready: Future[Ready]) -> None:
    try:
        from inference.backends.local.engine import serve
    except Exception as error:  # A broken installation raises more than ImportError.
        problem = ModelError(
            f"Running a model here needs the ml extra ({error}). "
            "Install it with: pip install '.[ml]'"
        )
        settle(ready, problem)
        return
    try:
        serve(spec, inbox, ready)
    finally:
        inbox.close()
