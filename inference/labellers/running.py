"""Run a labeller over a stream of traces, with enough of them under way to keep a model busy."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TypeVar

from msgspec import Struct

from inference.backends import table as backends
from inference.backends.protocol import ModelSpec, RequestError, TooLongError
from inference.errors import ModelError
from inference.grading import Grader
from inference.labellers.protocol import Finding, Labeller, Tools, Trace
from inference.sampling import Budget, Sampler, SampleStore

Key = TypeVar("Key")
Outcome = Finding | RequestError

_AT_ONCE_WITHOUT_MODEL = 500
_MAX_REFUSALS = 20


class _Room:
    """Lets in as many traces as keep the model busy, and as the budget is likely to finish."""

    def __init__(self, model: Sampler | None) -> None:
        # Twice what the model takes, because a trace also spends time being graded and stored.
        self.size = 2 * model.backend.concurrency if model else _AT_ONCE_WITHOUT_MODEL
        self._budget = model.budget if model else Budget()
        self._traces = self._tokens = 0
        self._one_left = asyncio.Event()

    async def enter(self, tokens: int) -> None:
        while self._traces and not (
            self._traces < self.size and self._budget.covers(self._tokens + tokens)
        ):
            self._one_left.clear()
            await self._one_left.wait()
        self._traces, self._tokens = self._traces + 1, self._tokens + tokens

    def leave(self, tokens: int) -> None:
        self._traces, self._tokens = self._traces - 1, self._tokens - tokens
        self._one_left.set()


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
    room, refusals_in_a_row = _Room(tools.model), 0

    async def label_one(key: Key, trace: Trace, tokens: int) -> None:
        nonlocal refusals_in_a_row
        outcome: Outcome
        try:
            outcome = await labeller.label(trace, settings, tools)
            refusals_in_a_row = 0
        except Exception as error:
            if not isinstance(cause := _first_of(error), RequestError):
                raise
            outcome = cause
            refusals_in_a_row += not isinstance(cause, TooLongError)
        # Refusals come back at once, so the traces under way beside them may all be sound.
        if refusals_in_a_row >= room.size + _MAX_REFUSALS:
            raise ModelError(f"{refusals_in_a_row} traces in a row failed. {outcome}")
        await deliver(key, outcome)
        room.leave(tokens)

    try:
        async with asyncio.TaskGroup() as group:
            async for key, trace in traces:
                tokens = labeller.cost(trace, settings).likely_tokens if labeller.cost else 0
                await room.enter(tokens)
                group.create_task(label_one(key, trace, tokens))
    except ExceptionGroup as errors:
        raise _first_of(errors) from None


def _first_of(error: Exception) -> Exception:
    return _first_of(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error
