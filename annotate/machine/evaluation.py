"""Measure a labeller against the labels in a file. Nothing is stored."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from typing import NamedTuple

from annotate import labels
from annotate.errors import InvalidError
from annotate.formats.ratings import first_unrated
from annotate.formats.records import Ratings, TraceRecord
from annotate.machine.loading import as_labeller_trace
from annotate.machine.recipes import Recipe
from annotate.machine.tally import Tally
from inference.comparison import Comparison, Pair, compare
from inference.errors import ModelError
from inference.labellers.protocol import Finding, Trace
from inference.labellers.running import Outcome, label_all, tools_for
from inference.sampling import Budget, BudgetSpentError, MemoryStore


class Example(NamedTuple):
    trace: Trace
    truth: Ratings


def examples_in(records: Iterable[TraceRecord]) -> list[Example]:
    """Keep the traces whose label settles where the first error is, if anywhere."""
    examples = []
    for record in records:
        label, steps = labels.resolve(record.annotations), record.steps or []
        if label and first_unrated(label.ratings, steps, "first_error") is None:
            rated_by = {
                name: each.ratings
                for each in record.suggestions
                for name in (each.method, each.source)
                if each.ratings
            }
            trace = as_labeller_trace(
                record.problem, steps, record.references.answer, record.final_answer, rated_by
            )
            examples.append(Example(trace, label.ratings))
    return examples


def evaluate(
    examples: list[Example], recipe: Recipe, budget: Budget, advance: Callable[[], None]
) -> tuple[Comparison, Tally, str]:
    """Also returns why the run stopped early, if it did after finishing some traces."""
    pairs, tally = [], Tally(recipe.method)

    async def traces() -> AsyncIterator[tuple[Ratings, Trace]]:
        for example in examples:
            yield example.truth, example.trace

    async def deliver(truth: Ratings, outcome: Outcome) -> None:
        found = outcome if isinstance(outcome, Finding) else Finding()
        pairs.append(Pair(truth, found.ratings, found.scores, found.abstention))
        tally.count(outcome)
        advance()

    async def run() -> None:
        async with tools_for(recipe.spec, MemoryStore(), budget) as tools:
            await label_all(recipe.labeller, recipe.typed_settings, tools, traces(), deliver)

    stop = ""
    try:
        asyncio.run(run())
    except (BudgetSpentError, ModelError) as error:
        if not pairs:
            raise InvalidError(str(error)) from None
        stop = str(error)
    return compare(pairs), tally, stop
