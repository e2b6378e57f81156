"""Read what `training.combined` takes: the sources' opinions of traces, and people's labels."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple, TypeVar

from django.db.models import Exists, Min, OuterRef

from annotate.formats.records import Ratings, Step
from annotate.jobs.lifecycle import in_batches
from annotate.labels.stored import Resolver, standing_by_trace
from annotate.models import Annotation, Project, Suggestion, SuggestionRun, Trace, TraceText
from annotate.models.suggestions import COMBINED, REWARD_MODEL
from inference.labellers.registry import LABELLERS
from training.combined import LabelledTrace, Opinion, TraceOpinions

T = TypeVar("T")

# More labels than this change the fit very little, and only make it slower.
MAX_LABELLED, _MAX_LABELLED_STEPS = 3000, 60_000
# One in so many of those is among the newest, or new labels would count for nothing in a large set.
_NEWEST_EVERY = 4
_PAGE, _TEXTS_AT_ONCE = 1000, 20
_EXACT = {name for name, labeller in LABELLERS.items() if labeller.is_exact}
_REVEALING = {name for name, labeller in LABELLERS.items() if labeller.reveals_reference}


class Layout(NamedTuple):
    """Where a trace's rateable steps stand among all its steps. The model knows only those."""

    length: int
    rateable: Sequence[int]

    @classmethod
    def of(cls, steps: Sequence[Step]) -> "Layout":
        return cls(len(steps), [at for at, step in enumerate(steps) if step.takes_rating])

    def pick(self, by_step: Sequence[T]) -> list[T]:
        if len(self.rateable) == len(by_step):
            return list(by_step)
        return [by_step[at] for at in self.rateable]

    def spread(self, values: Sequence[T]) -> list[T | None]:
        """Return one entry a step, with None for context."""
        if len(values) == self.length:
            return list(values)
        placed = dict(zip(self.rateable, values, strict=True))
        return [placed.get(at) for at in range(self.length)]


class TraceInputs(NamedTuple):
    opinions: TraceOpinions
    layout: Layout
    problem: int


class _Row(NamedTuple):
    run: int
    ratings: Ratings | None
    scores: list[float | None] | None


def source_key(run: SuggestionRun, is_version: bool) -> str:
    """The key survives a rename. All versions of the project's reward model are one source."""
    return REWARD_MODEL if is_version else str(run.pk)


def weighed_runs(project: Project, only: SuggestionRun | None = None) -> dict[int, SuggestionRun]:
    runs = project.suggestion_runs.exclude(method=COMBINED).defer("settings")
    return (runs.filter(pk=only.pk) if only else runs.filter(is_shown=True)).in_bulk()


def sources_by_key(project: Project) -> dict[str, SuggestionRun]:
    """Return the runs that the keys of a `Combiner` stand for."""
    versions = set(project.versions.values_list("run", flat=True))
    runs = sorted(weighed_runs(project).items())
    return {source_key(run, pk in versions): run for pk, run in runs}


def reveals_reference(run: SuggestionRun) -> bool:
    return run.method in _REVEALING


def opinion_of(
    run: SuggestionRun, ratings: Ratings | None, scores: list[float | None] | None, layout: Layout
) -> Opinion:
    return Opinion(
        ratings and layout.pick(ratings),
        scores and layout.pick(scores),
        run.kind,
        run.method in _EXACT,
    )


def is_right(outcome: str) -> bool | None:
    return {"right": True, "wrong": False}.get(outcome)


def opinions_of(
    project: Project, trace_ids: Collection[int], only: SuggestionRun | None = None
) -> dict[int, TraceOpinions]:
    """Return what the sources that are not hidden say, or `only` that one.

    A trace on which none has an opinion is left out.
    """
    return {pk: each.opinions for pk, each in inputs_of(project, trace_ids, only)}


def inputs_of(
    project: Project, trace_ids: Collection[int], only: SuggestionRun | None = None
) -> Iterator[tuple[int, TraceInputs]]:
    """Like `opinions_of`, with what it takes to turn an estimate back into a rating a step."""
    runs = weighed_runs(project, only)
    # The newest annotation that each version can have learnt. A ready-made one learnt none.
    versions = project.versions.values_list("run", "last_annotation_id", "origin")
    learnt_through = {run: 0 if origin else last for run, last, origin in versions}
    for page in in_batches(list(trace_ids) if runs else [], _PAGE):
        rows = _unbiased_rows(page, runs, learnt_through)
        found = Trace.objects.filter(pk__among=rows, rateable_steps__gt=0)
        traces = list(found.values_list("pk", "rateable_steps", "outcome", "problem"))
        layouts = _layouts({pk: steps for pk, steps, _, _ in traces}, rows)
        for pk, steps, outcome, problem in traces:
            # Of the reward model's versions the latest comes last, and so stays.
            opinions = {
                source_key(runs[run], run in learnt_through): opinion_of(
                    runs[run], ratings, scores, layouts[pk]
                )
                for run, ratings, scores in rows[pk]
            }
            said = TraceOpinions(steps, opinions, is_right(outcome))
            yield pk, TraceInputs(said, layouts[pk], problem)


def labelled_traces(
    project: Project, only: SuggestionRun | None = None
) -> dict[int, LabelledTrace]:
    """Return people's labels beside the sources' opinions. Accepted labels are not among them.

    Of more than `MAX_LABELLED` it takes the newest, and a random sample: the lowest draws.
    """
    runs = weighed_runs(project, only)
    suggested = Suggestion.objects.filter(trace=OuterRef("pk"), run__in=runs, abstention="")
    annotated = project.annotations.filter(superseded_at=None).values("trace")
    traces = Trace.objects.filter(Exists(suggested), pk__in=annotated, is_archived=False, gold=None)
    if project.has_batches:  # traces that a researcher chose would pull the calibration their way
        traces = traces.filter(undrawn=None)
    ids = list(traces.order_by("draw").values_list("pk", flat=True)[:MAX_LABELLED])
    newest = annotated.order_by("-pk").values_list("trace", flat=True)
    newest_ids = list(newest[: MAX_LABELLED // _NEWEST_EVERY])
    usable = set(traces.filter(pk__among=newest_ids).values_list("pk", flat=True))
    ids = _mixed([pk for pk in newest_ids if pk in usable], ids)[:MAX_LABELLED]
    resolver, labelled, steps = Resolver(project), {}, 0
    for page in in_batches(ids, _PAGE):
        standing, inputs = standing_by_trace(page), dict(inputs_of(project, page, only))
        for pk in page:
            if pk in inputs and (label := resolver.resolve(standing[pk])):
                opinions, layout, problem = inputs[pk]
                ratings = layout.pick(label.ratings)
                labelled[pk] = LabelledTrace(opinions, ratings, problem, label.source == "human")
                if (steps := steps + opinions.steps) >= _MAX_LABELLED_STEPS:
                    return dict(sorted(labelled.items()))
    return dict(sorted(labelled.items()))


def _mixed(newest: list[int], at_random: list[int]) -> list[int]:
    """However early the list is cut, the newest have their share of it."""
    others = in_batches(at_random, _NEWEST_EVERY - 1)
    turns = zip_longest(in_batches(newest, 1), others, fillvalue=())
    return list(dict.fromkeys(pk for new, drawn in turns for pk in (*new, *drawn)))


def _unbiased_rows(
    trace_ids: Sequence[int], runs: Collection[int], learnt_through: dict[int, int]
) -> dict[int, list[_Row]]:
    """Leave out a reward model's scores of the labels that it learnt, which would flatter it."""
    first_label = {}
    if any(learnt_through.values()):
        taught = Annotation.objects.filter(
            trace__among=trace_ids, trace__problem__split="train", purpose__in=("", "ruling")
        )
        # No model learns from gold, which must be estimated like any trace in the queue.
        first_label = dict(taught.filter(trace__gold=None).values_list("trace").annotate(Min("pk")))
    rows = defaultdict(list)
    # The runs are filtered here, or SQLite might walk a whole run's index for each page.
    made = Suggestion.objects.filter(trace__among=trace_ids, abstention="").order_by("trace", "run")
    for pk, run, *said in made.values_list("trace", *_Row._fields):
        is_learnt = pk in first_label and first_label[pk] <= learnt_through.get(run, 0)
        if run in runs and not is_learnt and any(said):
            rows[pk].append(_Row(run, *said))
    return rows


def _layouts(rateable_steps: dict[int, int], rows: dict[int, list[_Row]]) -> dict[int, Layout]:
    """Read a trace's text only where its suggestions do not show which steps are context."""
    layouts = {}
    for pk, count in rateable_steps.items():
        for _, ratings, scores in rows[pk]:
            if count == (length := len(ratings or scores or ())):
                layouts[pk] = Layout(length, range(length))
                break
            rated = [at for at, rating in enumerate(ratings or ()) if rating is not None]
            if count == len(rated):
                layouts[pk] = Layout(length, rated)
    texts = TraceText.objects.filter(pk__in=rateable_steps.keys() - layouts).only("raw_steps")
    return layouts | {text.pk: Layout.of(text.steps) for text in texts.iterator(_TEXTS_AT_ONCE)}
