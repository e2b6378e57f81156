"""A project's labels as training examples, and the snapshot of them that each version keeps."""

import gzip
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import msgspec
from django.core.files import File
from django.db.models import Max
from msgspec import Struct, structs

from annotate import storage
from annotate.formats.ratings import ratings_to_learn
from annotate.formats.records import AnnotationRecord, Label, Step, TraceRecord
from annotate.labels import resolution, skills
from annotate.labels.skills import Skills
from annotate.models import Annotation, PoolEntry, Project, Suggestion, UndrawnTrace
from annotate.models.suggestions import COMBINED
from annotate.projects.progress import archived
from annotate.traces.load import PAGE, TraceLoader, load_traces, pages_of, project_snapshot
from annotate.traces.trees import has_right_answer
from inference.grading.grader import Grader
from inference.grading.quick import quick_grade
from inference.reward.protocol import RewardTrace
from training.config import TrainingSettings
from training.data import DataSplits, Example
from training.splits import Split, hashed_split

_MADE_BY_ROLLOUTS = ("rollouts", "Math-Shepherd", "OmegaPRM", "RLHFlow")
# Shared, for even an empty set takes 200 bytes.
_NO_CONTEXT = frozenset[int]()


def as_reward_trace(
    problem: str, steps: Sequence[Step], key: int | None = None, has_images: bool = False
) -> RewardTrace:
    context = frozenset([index for index, step in enumerate(steps) if not step.takes_rating])
    texts = tuple([step.text for step in steps])
    return RewardTrace(problem, texts, context or _NO_CONTEXT, key, has_images)


def as_stored_trace(pk: int | None, record: TraceRecord) -> RewardTrace:
    """Its key finds its stored features."""
    return as_reward_trace(record.problem, record.steps or (), pk, bool(record.all_images))


def outcome_of(record: TraceRecord, grader: Grader | None = None) -> bool | None:
    """A worker may not have graded it yet, but most answers take no time, and no `grader`."""
    return has_right_answer(record, grader.grade if grader else quick_grade)


def example_of(
    record: TraceRecord,
    machine_source: str = "",
    skills: Skills | None = None,
    *,
    pk: int | None = None,
    with_outcome: bool = True,
) -> Example:
    """A held-out trace takes no rating from a machine, nor from anyone who saw a machine's."""
    trace = as_stored_trace(pk, record)
    split = record.split or hashed_split(record.problem)
    if split == "train":
        label = resolution.resolve(record.annotations, skills, record.accepted)
        label = label or _machine_label(record, machine_source)
    else:
        label = _unassisted_label(record, skills)
    is_bad_problem = label is None and resolution.is_bad_problem(record.annotations)
    ratings = label and ratings_to_learn(label)
    return Example(
        trace,
        tuple(ratings[index] if ratings else None for index in trace.rateable),
        split,
        outcome_of(record) if with_outcome and not is_bad_problem else None,
        is_machine=label is not None and label.source == "machine",
        by_rollouts=label is not None and _is_by_rollouts(record, label, machine_source),
    )


def _machine_label(record: TraceRecord, source: str) -> Label | None:
    """The combined estimate has scores only once it is calibrated, and before that is a guess."""
    for each in record.suggestions:
        if each.source == source and each.method == COMBINED and each.scores is None:
            return None
    return resolution.suggested(record, source)


def alternative_examples(record: TraceRecord, skills: Skills | None = None) -> list[Example]:
    """Only the last step is rated in each, or the steps before it would count many times over.

    A model is measured on models' steps, so a held-out trace gives no correction.
    """
    if not any(note.alternatives for each in record.annotations for note in each.notes):
        return []
    split, annotations = record.split or hashed_split(record.problem), record.annotations
    if split == "train":
        label = resolution.resolve(annotations, skills)
    else:
        label = _unassisted_label(record, skills)
        ruling = resolution.ruling_in(annotations)
        unassisted = (each for each in annotations if not each.suggested_by)
        annotations = [] if ruling and ruling.suggested_by else list(map(_uncorrected, unassisted))
    examples = []
    for each in resolution.alternatives_of(
        structs.replace(record, annotations=annotations, label=label)
    ):
        trace = as_reward_trace(each.problem, each.steps or ())
        last = each.label.ratings[-1] if each.label else None
        examples.append(Example(trace, (*[None] * (len(trace.rateable) - 1), last), split))
    return examples


def _uncorrected(annotation: AnnotationRecord) -> AnnotationRecord:
    notes = [
        structs.replace(
            note, alternatives=[each for each in note.alternatives if each.source == "model"]
        )
        for note in annotation.notes
    ]
    return structs.replace(annotation, notes=notes)


def _is_by_rollouts(record: TraceRecord, label: Label, machine_source: str) -> bool:
    """A file's labels can be taken for people's, and then go by the name of its data set."""
    if label.source != "machine":
        return any(each.annotator in _MADE_BY_ROLLOUTS for each in record.annotations)
    source = record.accepted.source if record.accepted else machine_source
    is_value = any(each.source == source and each.kind == "value" for each in record.suggestions)
    return is_value or source.partition(":")[0] in _MADE_BY_ROLLOUTS


def _unassisted_label(record: TraceRecord, skills: Skills | None) -> Label | None:
    """What a ruling overruled does not come back because the ruling cannot be used."""
    deciding = resolution.deciding(record.annotations)
    return resolution.resolve([each for each in deciding if not each.suggested_by], skills)


class _Line(Struct, omit_defaults=True):
    """A trace's text never changes, so its id stands for it."""

    trace_id: str
    split: Split
    ratings: tuple[int | None, ...]
    outcome: bool | None = None
    is_machine: bool = False
    by_rollouts: bool = False
    # So many of the trace's steps, and then this text in place of the next.
    alternative: tuple[int, str] | None = None


@dataclass
class TrainingSnapshot:
    """The labels that a version learnt from and was measured on, as they stood when it began."""

    # By the trace's opaque id, and 0 for the trace itself or the number of an alternative.
    examples: dict[tuple[str, int], Example]
    last_annotation_id: int

    @cached_property
    def data(self) -> DataSplits:
        return DataSplits.of(self.examples.values())

    @property
    def steps_labelled(self) -> int:
        by_people = (each.ratings for each in self.examples.values() if not each.is_machine)
        return sum(len(ratings) - ratings.count(None) for ratings in by_people)

    def fingerprint(self, asked: object) -> str:
        digest = hashlib.blake2b(msgspec.json.encode(asked), digest_size=16)
        for line in self._lines():
            digest.update(line)
        return digest.hexdigest()

    def save(self, name: str) -> None:
        with TemporaryFile() as file:
            with gzip.GzipFile("", "wb", fileobj=file) as packed:
                packed.writelines(self._lines())
            storage.models().save(name, File(file))

    def _lines(self) -> Iterator[bytes]:
        for (trace_id, number), each in self.examples.items():
            made = (each.is_machine, each.by_rollouts)
            line = _Line(trace_id, each.split, each.ratings, each.outcome, *made)
            if number:
                line.alternative = (len(each.trace.steps) - 1, each.trace.steps[-1])
            yield msgspec.json.encode(line) + b"\n"


def take_snapshot(project: Project, settings: TrainingSettings) -> TrainingSnapshot:
    with project_snapshot(project) as project:
        newest = Annotation.objects.aggregate(last=Max("pk"))["last"]
        return TrainingSnapshot(_examples(project, settings), newest or 0)


def _examples(project: Project, settings: TrainingSettings) -> dict[tuple[str, int], Example]:
    weights = skills.stored(project)
    corpus, source = TraceLoader(project), settings.machine_labels
    ids = set(project.annotations.values_list("trace", flat=True))
    # From the labels to their traces, so that the unlabelled pool is not searched.
    accepted = project.acceptances.filter(accepted__gt=0).values_list("pk", flat=True)
    for rows in (
        PoolEntry.objects.filter(acceptance__in=list(accepted), is_accepted=True),
        Suggestion.objects.filter(run__in=project.suggestion_runs.filter(name=source)),
    ):
        ids.update(rows.filter(trace__problem__split="train").values_list("trace", flat=True))
    if settings.beta:
        graded = project.traces.filter(outcome__in=("right", "wrong", ""), problem__split="train")
        ids.update(graded.values_list("pk", flat=True))
    ids.difference_update(archived(project).values_list("pk", flat=True))
    ids.difference_update(project.gold.values_list("pk", flat=True))
    if project.has_batches:
        # Held-out data must stay a random sample, so a batch's labels wait for their draw.
        undrawn = UndrawnTrace.objects.filter(project=project).values_list("trace", flat=True)
        ids.difference_update(undrawn.exclude(trace__problem__split="train"))
    examples = {}
    for page in pages_of(sorted(ids), with_suggestions=bool(source)):
        for pk, record in corpus.some_traces(page, with_suggestions=bool(source)).items():
            # Grading that finishes later is no news to a model that ignores it.
            own = example_of(record, source, weights, pk=pk, with_outcome=bool(settings.beta))
            for number, example in enumerate([own, *alternative_examples(record, weights)]):
                if settings.has_use_for(example):
                    examples[str(record.trace_id), number] = example
    return examples


def load_snapshot(
    project: Project, source: Path | IO[bytes], grader: Grader | None = None
) -> DataSplits:
    """With a `grader` each example gets its outcome, though the version had no use for that."""
    with gzip.open(source) as file:
        lines = msgspec.json.Decoder(_Line).decode_lines(file.read())
    examples = []
    for some in (lines[start : start + PAGE] for start in range(0, len(lines), PAGE)):
        ids = project.traces.filter(digest__in=[each.trace_id for each in some])
        traces = {
            record.trace_id: (
                as_stored_trace(pk, record),
                outcome_of(record, grader) if grader else None,
            )
            for page in pages_of(list(ids.values_list("pk", flat=True)))
            for pk, record in load_traces(page).items()
        }
        for line in some:
            (trace, graded), made = traces[line.trace_id], (line.is_machine, line.by_rollouts)
            outcome = graded if grader else line.outcome
            if line.alternative:
                at, text = line.alternative
                context = frozenset(each for each in trace.context if each < at)
                trace, outcome = (
                    RewardTrace(trace.problem, (*trace.steps[:at], text), context),
                    None,
                )
            examples.append(Example(trace, line.ratings, line.split, outcome, *made))
    return DataSplits.of(examples)
