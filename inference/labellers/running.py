"""Run a labeller over a stream of traces."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TypeVar

from msgspec import Struct

from inference.backends import table as backends
from inference.backends.protocol import ModelSpec, RequestError
from inference.feeding import feed
from inference.grading import Grader
from inference.labellers.protocol import Finding, Labeller, Tools, Trace
from inference.sampling import Budget, Sampler, SampleStore

Key = TypeVar("Key")
Outcome = Finding | RequestError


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
    await feed(
        tools.model,
        traces,
        lambda trace: labeller.label(trace, settings, tools),
        lambda trace: labeller.cost(trace, settings).likely_tokens if labeller.cost else 0,
        deliver,
        "trace",
    )
