"""The pre-label job: take batch after batch through a labeller, with the model opened once."""

from collections.abc import AsyncIterator

import msgspec
from msgspec import Struct

from annotate.jobs.shift import Shift, until_over
from annotate.machine import loading
from annotate.machine.ledger import Item, Ledger
from annotate.machine.recipes import Recipe
from annotate.models import Batch, SuggestionRun
from inference.backends.protocol import ModelSpec
from inference.backends.table import KINDS
from inference.labellers.protocol import Trace
from inference.labellers.running import label_all, tools_for

KIND, TRIAL = "prelabel", "trial"
# A model that took minutes to load is not given up lightly.
_TURN_WITH_LOADED_MODEL = 900.0


class Task(Struct):
    """The job's arguments. A trial has no run."""

    recipe: Recipe
    run_id: int | None


def work(shift: Shift, first: Batch) -> None:
    task = msgspec.convert(shift.job.arguments, Task)
    runs = SuggestionRun.objects.select_related("project")
    run = runs.get(pk=task.run_id) if task.run_id else None
    spec = task.recipe.current_spec()
    if spec and KINDS[spec.kind].loads_model:
        shift.turn_seconds = _TURN_WITH_LOADED_MODEL
    until_over(shift, _label(shift, first, task.recipe, spec, run))


async def _label(
    shift: Shift, first: Batch, recipe: Recipe, spec: ModelSpec | None, run: SuggestionRun | None
) -> None:
    ledger = Ledger(shift, run)

    async def traces() -> AsyncIterator[tuple[Item, Trace]]:
        batch: Batch | None = first
        while batch:
            for pk, trace in (await ledger.query(_undone, shift, batch, recipe, run)).items():
                yield Item(batch, pk), trace
            batch = await ledger.query(shift.claim)

    async with ledger.opened(), tools_for(spec, ledger, ledger.budget) as tools:
        await label_all(recipe.labeller, recipe.typed_settings, tools, traces(), ledger.deliver)


def _undone(
    shift: Shift, batch: Batch, recipe: Recipe, run: SuggestionRun | None
) -> dict[int, Trace]:
    """Load the batch's traces, and cross off those that another job has done meanwhile."""
    stored = run.suggestions.filter(trace__in=batch.items) if run else None
    done = set(stored.values_list("trace", flat=True)) if stored is not None else set()
    traces = loading.load(set(batch.items) - done, recipe)
    if gone := set(batch.items) - set(traces):
        with shift.committing() as job:
            job.done += len(gone)
            shift.finish(batch, gone)
    return traces
