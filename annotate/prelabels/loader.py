"""Read stored traces in the shape that labellers take."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import partial

from annotate.formats.images import as_data_url
from annotate.formats.records import Json, Ratings, References, TraceRecord, given_answer
from annotate.models import Project, SourceRecord, Suggestion, Trace
from annotate.models.suggestions import COMBINED
from annotate.prelabels.config import RunConfig
from annotate.prelabels.suggestions import siblings_checksums
from annotate.storage import OutageError, StorageError
from annotate.traces import images
from annotate.traces.load import load_traces, pages_of
from annotate.traces.trees import stored_prefix_trees
from inference.errors import RequestError
from inference.grading.grader import Grader
from inference.labellers.protocol import LabellerTrace
from inference.prefix_tree import PrefixTree


def as_labeller_trace(record: TraceRecord) -> LabellerTrace:
    steps = record.steps or []
    shown = enumerate([record.images, *(step.images for step in steps)])
    return LabellerTrace(
        problem=record.problem,
        steps=[step.text for step in steps],
        rateable=[step.takes_rating for step in steps],
        kinds=[step.kind for step in steps],
        agents=[step.agent for step in steps],
        reference_answer=record.references.answer,
        reference_solution=record.references.reference_solution,
        own_answer=given_answer(steps, record.final_answer),
        separators=record.separators,
        meta={name: value for each in record.seen for name, value in each.meta.items()},
        images=[(number, image) for number, each in shown for image in each],
        read_image=partial(as_data_url, record.image_files.__getitem__),
    )


class LabellerInputLoader:
    """A problem's traces may run over many batches, so the last page's trees are kept."""

    def __init__(self, config: RunConfig) -> None:
        self._config = config
        self._trees: dict[tuple[int, int], PrefixTree] = {}
        # For each trace that is loaded with its problem's tree, that problem's checksum.
        self.checksums: dict[int, int] = {}
        # The references that each trace was loaded with.
        self.references: dict[int, References] = {}

    def pages(self, ids: Sequence[int]) -> Iterator[dict[int, LabellerTrace]]:
        """Traces come sorted by their text, so that those which share a prefix go out together."""
        problem_of, reads = _problems_of(ids), self._config.labeller.reads
        checksums = siblings_checksums(set(problem_of.values())) if reads == "tree" else {}
        for page in pages_of(ids):
            traces = {pk: as_labeller_trace(record) for pk, record in load_traces(page).items()}
            for pk, rated_by in _ratings_built_on(page, self._config).items():
                traces[pk].rated_by = rated_by
            _read_images_from_storage(traces)
            if reads == "guess":
                _add_guesses(traces)
            if reads == "meta":
                add_fields_of_problems(traces)
            else:
                for trace in traces.values():
                    trace.meta = {}
            if reads == "tree" and traces:
                keys = {pk: (problem_of[pk], checksums.get(problem_of[pk], 0)) for pk in traces}
                self._add_trees(traces, keys)
            yield dict(sorted(traces.items(), key=lambda each: (each[1].problem, each[1].steps)))

    def _add_trees(
        self, traces: dict[int, LabellerTrace], keys: dict[int, tuple[int, int]]
    ) -> None:
        trees = {key: self._trees[key] for key in self._trees.keys() & keys.values()}
        self._trees = trees
        if missing := dict(set(keys.values()) - trees.keys()):
            rule = Project.including_deleted.get(traces=next(iter(traces))).split_rule
            with Grader() as grader:
                loaded = stored_prefix_trees(missing, grader.grade, rule)
            trees |= {(problem, missing[problem]): each for problem, each in loaded.items()}
        for pk, key in keys.items():
            traces[pk].tree, self.checksums[pk] = trees[key], key[1]


def _ratings_built_on(ids: Collection[int], config: RunConfig) -> dict[int, dict[str, Ratings]]:
    rated_by: dict[int, dict[str, Ratings]] = defaultdict(dict)
    if sources := [config.settings[method] for method in config.labeller.builds_on]:
        others = Suggestion.objects.filter(trace__in=ids, run__name__in=sources, abstention="")
        for other in others.select_related("run").defer("transcripts", "run__settings"):
            if other.implied_ratings:
                rated_by[other.trace_id][other.run.name] = other.implied_ratings
    return rated_by


def _read_images_from_storage(traces: dict[int, LabellerTrace]) -> None:
    if ids := [pk for pk, trace in traces.items() if trace.images]:
        for pk, project_id in Trace.objects.filter(pk__in=ids).values_list("pk", "project"):
            traces[pk].read_image = partial(as_data_url, partial(_stored_image, project_id))


def _stored_image(project_id: int, name: str) -> bytes:
    try:
        return images.read(project_id, name)
    except OutageError:
        raise
    except StorageError as error:  # one lost file fails its trace, and not the job
        raise RequestError(str(error)) from None


def _add_guesses(traces: dict[int, LabellerTrace]) -> None:
    combined = Suggestion.objects.filter(trace__in=traces, run__method=COMBINED)
    for pk, ratings in combined.values_list("trace", "ratings"):
        traces[pk].guess = ratings


def add_fields_of_problems(traces: dict[int, LabellerTrace]) -> None:
    """A problem that was imported alone, with its tests or tools, lends them to its traces."""
    problem_of = _problems_of(traces)
    fields: dict[int, Json] = defaultdict(dict)
    alone = SourceRecord.objects.filter(problem__in=set(problem_of.values()), trace=None)
    for problem, meta in alone.order_by("pk").values_list("problem", "meta"):
        fields[problem] |= meta
    for pk, problem in problem_of.items():
        traces[pk].meta = {**fields[problem], **traces[pk].meta}


def _problems_of(trace_ids: Collection[int]) -> dict[int, int]:
    return dict(Trace.objects.filter(pk__in=trace_ids).values_list("pk", "problem"))
