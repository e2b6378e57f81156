"""Read stored traces in the shape that labellers take."""

from collections import defaultdict
from collections.abc import Collection

from annotate.formats.records import Ratings, Step, given_answer
from annotate.machine.recipes import Recipe
from annotate.models import Suggestion, Trace
from inference.labellers import protocol


def as_labeller_trace(
    problem: str,
    steps: list[Step],
    reference: str | None,
    final_answer: str | None,
    rated_by: dict[str, Ratings],
) -> protocol.Trace:
    texts, rateable = [step.text for step in steps], [step.takes_rating for step in steps]
    return protocol.Trace(
        problem, texts, rateable, reference, given_answer(steps, final_answer), rated_by
    )


def load(ids: Collection[int], recipe: Recipe) -> dict[int, protocol.Trace]:
    """Traces come sorted by their text, so that those which share a prefix go out together."""
    rated_by: dict[int, dict[str, Ratings]] = defaultdict(dict)
    if sources := [recipe.settings[method] for method in recipe.labeller.builds_on]:
        others = Suggestion.objects.filter(trace__in=ids, run__name__in=sources, abstention="")
        for other in others.select_related("run").defer("transcripts", "run__settings"):
            if other.implied_ratings:
                rated_by[other.trace_id][other.run.name] = other.implied_ratings
    traces = {
        trace.pk: as_labeller_trace(
            trace.problem.text,
            trace.text.steps,
            trace.references.answer,
            trace.text.final_answer,
            rated_by[trace.pk],
        )
        for trace in Trace.objects.filter(pk__in=ids).select_related("problem", "text")
    }
    return dict(sorted(traces.items(), key=lambda each: (each[1].problem, each[1].steps)))
