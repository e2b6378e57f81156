"""`advantages`: the credit that each step of an attempt gets, by one of four methods."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated, Literal

from msgspec import Meta

from annotate.errors import InvalidError
from annotate.exports.context import ExportContext
from annotate.exports.exporter import Exporter
from annotate.exports.training_data.common import (
    UNGRADED,
    StoredName,
    by_sound_problem,
    context_in,
    on_sound_problem,
    ratings_of,
    texts_of,
)
from annotate.formats.records import Json, Label, Ratings, TraceRecord
from annotate.models import Project, Suggestion
from annotate.traces.search import run_named
from annotate.traces.trees import prefix_tree_of, stored_rollouts
from inference.grading.grader import Grader
from inference.labellers.protocol import NOTHING_FOUND
from inference.prefix_tree import Node, PrefixTree, TreeAttempt, merge_key
from inference.tool_calls import calls_in
from training import credit

Credit = Literal["tree-grpo", "ms-grpo", "toolpo", "pure"]
_TITLES = {"tree-grpo": "Tree-GRPO", "ms-grpo": "MS-GRPO", "toolpo": "ToolPO", "pure": "PURE"}
# An attempt's advantage as a whole, and each step's.
Credited = dict[TreeAttempt, tuple[float, list[float]]]

_NO_SPREAD = "attempts left out, as all at their problem would get an advantage of 0"
_UNRATED = "traces left out, as no one has rated their calls (--machine-labels tools checks them)"
_UNSCORED = "traces left out, as a step has no score"


class Advantages(Exporter):
    title = "Advantages"
    description = "For RL: an advantage for each step, by Tree-GRPO, MS-GRPO, ToolPO or PURE."

    credit: Annotated[Credit, Meta(title="Method", description="how steps get credit")] = (
        "tree-grpo"
    )
    scores: Annotated[
        StoredName,
        Meta(
            title="Source of the scores, for PURE",
            description="the source of pure's scores; default: the reward model in use",
        ),
    ] = ""

    @classmethod
    def choices(cls, project: Project) -> dict[str, list[tuple[str, str]]]:
        runs = [(run.name, run.title) for run in project.suggestion_runs.defer("settings")]
        return {"credit": list(_TITLES.items()), "scores": [("", "the model in use"), *runs]}

    def check(self, context: ExportContext) -> None:
        if self.credit == "pure":
            _source_of_scores(context, self.scores)

    def rows(self, context: ExportContext) -> Iterator[Json]:
        if self.credit == "pure":
            return _pure(context, _source_of_scores(context, self.scores))
        return _within_problems(context, self.credit)


def _within_problems(context: ExportContext, method: Credit) -> Iterator[Json]:
    rule = context.project.split_rule
    with Grader() as grader:
        for traces in by_sound_problem(context):
            if method == "toolpo":
                traces = _with_rated_calls(traces, context)
            by_id = {str(each.trace_id): each for each in traces.values()}
            written = stored_rollouts(traces) if method == "tree-grpo" else {}
            attempts = prefix_tree_of(traces, written, grader.grade, rule).attempts
            for ungraded in [each for each in attempts if each.is_right is None]:
                del attempts[ungraded]
                context.count_dropped(UNGRADED)
            credited = _credit(PrefixTree(attempts), by_id, method, context) if attempts else {}
            if not any(any(by_step) for _, by_step in credited.values()):
                context.count_dropped(_NO_SPREAD, len(credited))
                continue
            context_steps = context_in(traces.values())
            for attempt, (whole, by_step) in credited.items():
                steps = zip(attempt.steps, by_step, strict=True)
                context.count(filter(None, [by_id.get(attempt.trace_id)]), None)
                yield {
                    "prompt": next(iter(by_id.values())).problem,
                    "completions": attempt.steps,
                    "advantages": [None if text in context_steps else each for text, each in steps],
                    "advantage": whole,
                    "reward": float(bool(attempt.is_right)),
                    "count": attempts[attempt],
                    "trace_id": attempt.trace_id or None,
                }


def _credit(
    tree: PrefixTree, traces: dict[str, TraceRecord], method: Credit, context: ExportContext
) -> Credited:
    attempts, counts = list(tree.attempts), list(tree.attempts.values())
    rewards = [float(bool(each.is_right)) for each in attempts]
    if method == "tree-grpo":
        trees = [merge_key("".join(each.steps[:1])) for each in attempts]
        return _shared_out(tree, credit.tree_grpo(rewards, counts, trees))
    if method == "ms-grpo":
        each_gets = zip(attempts, credit.normalised(rewards, counts), strict=True)
        return {attempt: (whole, [whole] * len(attempt.steps)) for attempt, whole in each_gets}
    runs = [traces[each.trace_id] for each in attempts]
    parts = credit.toolpo(rewards, counts, [_correct_calls(run, context) for run in runs])
    return {
        attempt: (whole, [whole + extra * (s.kind == "tool_call") for s in run.steps or ()])
        for attempt, run, (whole, extra) in zip(attempts, runs, parts, strict=True)
    }


def _shared_out(tree: PrefixTree, of_leaves: list[float]) -> Credited:
    """A step gets the mean of the leaves below it, which sums to the same gradient."""
    paths = {each: list(tree.root.path(each.steps))[1:] for each in tree.attempts}
    totals: dict[Node, float] = defaultdict(float)
    for (attempt, path), advantage in zip(paths.items(), of_leaves, strict=True):
        for node in path:
            totals[node] += advantage * tree.attempts[attempt]
    return {
        attempt: (advantage, [totals[node] / node.trials for node in path])
        for (attempt, path), advantage in zip(paths.items(), of_leaves, strict=True)
    }


def _with_rated_calls(
    traces: dict[int, TraceRecord], context: ExportContext
) -> dict[int, TraceRecord]:
    """The tool check rates only what it faults, so the other calls of a run that it saw pass."""
    checked = Suggestion.objects.filter(
        trace__in=traces,
        run__name=context.options.machine_labels,
        run__method="tools",
        abstention__in=("", NOTHING_FOUND, "no_calls"),
    )
    for trace in (traces[pk] for pk in checked.values_list("trace", flat=True)):
        if trace.label is None or trace.label.source == "machine":
            passed: Ratings = [1 if each is None else each for each in ratings_of(trace, context)]
            trace.label = Label(passed, "machine")
    rated = {pk: each for pk, each in traces.items() if each.label}
    context.count_dropped(_UNRATED, len(traces) - len(rated))
    return rated


def _correct_calls(trace: TraceRecord, context: ExportContext) -> int:
    return sum(
        len(calls_in(step.text)[1]) or 1
        for step, rating in zip(trace.steps or (), ratings_of(trace, context), strict=True)
        if step.kind == "tool_call" and rating == 1
    )


def _source_of_scores(context: ExportContext, named: str) -> str:
    in_use = context.project.model_in_use
    if not (name := named or (in_use.source if in_use else "")):
        raise InvalidError(
            "PURE needs a reward model's scores. Train one, or name a source of scores."
        )
    run = context.project.suggestion_runs.get(pk=run_named(context.project, name))
    if run.kind == "similarity":
        raise InvalidError(f"The scores of {name} are similarities, not chances of being correct.")
    return name


def _pure(context: ExportContext, source: str) -> Iterator[Json]:
    import numpy as np  # slow to import, and most commands need none

    from inference.reward.protocol import pure_credit

    for trace in context.traces(with_suggestions=True):
        if not on_sound_problem(trace, context):
            continue
        given = next((each.scores for each in trace.suggestions if each.source == source), None)
        rateable = [at for at, step in enumerate(trace.steps or ()) if step.takes_rating]
        scores = [each for at in rateable if given and (each := given[at]) is not None]
        if not scores or len(scores) < len(rateable):
            context.count_dropped(_UNSCORED)
            continue
        shares = dict(zip(rateable, pure_credit(np.clip(scores, 0, 1)).tolist(), strict=True))
        texts = texts_of(trace)
        context.count([trace], None)
        yield {
            "prompt": trace.problem,
            "completions": texts,
            "advantages": [shares.get(at) for at in range(len(texts))],
            "reward": sum(shares.values()),
            "trace_id": trace.trace_id,
        }
