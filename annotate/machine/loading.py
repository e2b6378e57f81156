"""Read stored traces in the shape that labellers take."""

from collections import defaultdict
from collections.abc import Collection

from annotate.corpus.families import stored_families
from annotate.corpus.loading import load_traces
from annotate.formats.records import Json, Ratings, TraceRecord, given_answer
from annotate.machine.recipes import Recipe
from annotate.models import Project, Sighting, Suggestion, Trace
from inference.grading import Grader
from inference.labellers import protocol


def as_labeller_trace(record: TraceRecord) -> protocol.Trace:
    steps = record.steps or []
    return protocol.Trace(
        problem=record.problem,
        steps=[step.text for step in steps],
        rateable=[step.takes_rating for step in steps],
        kinds=[step.kind for step in steps],
        reference_answer=record.references.answer,
        reference_solution=record.references.reference_solution,
        own_answer=given_answer(steps, record.final_answer),
        separators=record.separators,
        meta={name: value for each in record.seen for name, value in each.meta.items()},
    )


def load(ids: Collection[int], recipe: Recipe) -> dict[int, protocol.Trace]:
    """Traces come sorted by their text, so that those which share a prefix go out together."""
    traces = {pk: as_labeller_trace(record) for pk, record in load_traces(ids).items()}
    for pk, rated_by in _ratings_built_on(ids, recipe).items():
        traces[pk].rated_by = rated_by
    if recipe.labeller.reads == "meta":
        _add_fields_of_problems(traces)
    elif recipe.labeller.reads == "family" and traces:
        _add_families(traces)
    return dict(sorted(traces.items(), key=lambda each: (each[1].problem, each[1].steps)))


def _ratings_built_on(ids: Collection[int], recipe: Recipe) -> dict[int, dict[str, Ratings]]:
    rated_by: dict[int, dict[str, Ratings]] = defaultdict(dict)
    if sources := [recipe.settings[method] for method in recipe.labeller.builds_on]:
        others = Suggestion.objects.filter(trace__in=ids, run__name__in=sources, abstention="")
        for other in others.select_related("run").defer("transcripts", "run__settings"):
            if other.implied_ratings:
                rated_by[other.trace_id][other.run.name] = other.implied_ratings
    return rated_by


def _add_fields_of_problems(traces: dict[int, protocol.Trace]) -> None:
    """A problem that was imported alone, with its tests or tools, lends them to its traces."""
    problem_of = _problems_of(traces)
    fields: dict[int, Json] = defaultdict(dict)
    alone = Sighting.objects.filter(problem__in=set(problem_of.values()), trace=None)
    for problem, meta in alone.order_by("pk").values_list("problem", "meta"):
        fields[problem] |= meta
    for pk, problem in problem_of.items():
        traces[pk].meta = {**fields[problem], **traces[pk].meta}


def _add_families(traces: dict[int, protocol.Trace]) -> None:
    problem_of = _problems_of(traces)
    rule = Project.including_deleted.get(traces=next(iter(traces))).split_rule
    with Grader() as grader:
        families = stored_families(set(problem_of.values()), grader.grade, rule)
    for pk, problem in problem_of.items():
        traces[pk].family = families[problem]


def _problems_of(trace_ids: Collection[int]) -> dict[int, int]:
    return dict(Trace.objects.filter(pk__in=trace_ids).values_list("pk", "problem"))
