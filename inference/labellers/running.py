"""Run a labeller over a stream of traces, with enough of them under way to keep a model busy."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TypeVar

from msgspec import Struct

from inference.backends import table as backends
from inference.backends.protocol import ModelSpec, RequestError
from inference.grading import Grader
from inference.labellers.protocol import Finding, Labeller, Tools, Trace
from inference.sampling import Budget, Sampler, SampleStore

Key = TypeVar("Key")
Outcome = Finding | RequestError

_AT_ONCE_WITHOUT_MODEL = 500


@asynccontextmanager
async def tools_for(
    spec: ModelSpec | None, store: SampleStore, budget: Budget
) -> AsyncIterator[Tools]:
    async with AsyncExitStack() as stack:
        grader, sampler = stack.enter_context(Grader()), None
        if spec is not None:
            backend = await stack.enter_async_context(backends.opened(spec))
            sampler = Sampler(backend, spec.model, store, budget)
        yield Tools(grader, sampler)


async def label_all(
    labeller: Labeller,
    settings: Struct,
    tools: Tools,
    traces: AsyncIterator[tuple[Key, Trace]],
    deliver: Callable[[Key, Outcome], Awaitable[None]],
) -> None:
    """A request that cannot be served fails its own trace. Any other error ends the run."""
    # Twice what the model takes, because a trace also spends time being graded and stored.
    room = asyncio.Semaphore(
        2 * tools.model.backend.concurrency if tools.model else _AT_ONCE_WITHOUT_MODEL
    )

    async def label_one(key: Key, trace: Trace) -> None:
        outcome: Outcome
        try:
            outcome = await labeller.label(trace, settings, tools)
        except Exception as error:
            if not isinstance(cause := _first_of(error), RequestError):
                raise
            outcome = cause
        await deliver(key, outcome)
        room.release()

    try:
        async with asyncio.TaskGroup() as group:
            async for key, trace in traces:
                await room.acquire()
                group.create_task(label_one(key, trace))
    except ExceptionGroup as errors:
        raise _first_of(errors) from None


def _first_of(error: Exception) -> Exception:
    return _first_of(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error
