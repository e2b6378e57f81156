"""Find the traces that pass a `Filter`, for the browser, its actions, pre-labels and exports.

`Selection` walks the project a window of ids at a time, so a caller can stop at any window. SQL
narrows each window, and Python then checks text and labels. So both databases give the same
traces, and a label is the one that exports hold.
"""

import json
import re
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Annotated, Any, Literal, NamedTuple, Self, get_args

import msgspec
from django.db.models import Exists, F, OuterRef, Q, QuerySet, TextField
from django.db.models.functions import Cast
from msgspec import Meta, Struct

from annotate.acceptance import sample
from annotate.errors import InvalidError, NotFoundError
from annotate.formats.records import AnnotationRecord, Json, Label, LabelSource, Ratings, Split
from annotate.labels.resolution import settled_error
from annotate.labels.stored import Resolver
from annotate.models import (
    Import,
    JournalEntry,
    PoolEntry,
    Project,
    ReviewCase,
    SourceRecord,
    Suggestion,
    Trace,
    TraceBatch,
)
from annotate.projects.progress import held, standing_of
from annotate.sql import MAX_ID
from annotate.traces.load import pages_of
from inference.grading.quick import Verdict

Status = Literal[
    "unlabelled",
    "begun",
    "labelled",
    "in_review",
    "gold",
    "bad_problem",
    "bad_split",
    "empty",
    "archived",
    "any",
]
RatingFilter = Literal["incorrect", "sound", "neutral", "flagged", "marked"]
_Text = Annotated[str, Meta(max_length=500, pattern=r"^[^\x00\ud800-\udfff]*$")]

_WORD_OR_PHRASE = re.compile(r'["“]([^"“”]+)["”]|(\S+)')
_PLAIN = re.compile(r"[a-z0-9]+")

WINDOW = 2000
LABEL_SOURCES = get_args(LabelSource)
_STANDING = standing_of(OuterRef("pk"))
_ACCEPTED = PoolEntry.objects.filter(PoolEntry.ACCEPTED, trace=OuterRef("pk"))
MAY_HAVE_LABEL = Q(Exists(_STANDING)) | Q(Exists(_ACCEPTED))


class Filter(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """A trace must meet every condition. With no `status`, archived traces are left out."""

    search: Annotated[
        _Text,
        Meta(title="Search", description="words in the problem or steps, or an id; quote a phrase"),
    ] = ""
    status: Annotated[
        Status | None,
        Meta(title="Status", description="the trace's status; default: all but the archived"),
    ] = None
    outcome: Annotated[
        Verdict | None, Meta(title="Final answer", description="whether the final answer is right")
    ] = None
    rating: Annotated[
        RatingFilter | None, Meta(title="Label", description="what the trace's label contains")
    ] = None
    annotator: Annotated[
        _Text,
        Meta(
            title="Annotator",
            description="who annotated it: a username, a pseudonym or a name from a file",
        ),
    ] = ""
    source: Annotated[
        _Text,
        Meta(
            title="Source",
            description="where its label came from (human, assisted or machine), or the name of a "
            "source that made a suggestion for it",
        ),
    ] = ""
    disagrees: Annotated[bool, Meta(description="people and a machine disagree on a step")] = False
    split: Annotated[Split | None, Meta(title="Split", description="only this split")] = None
    meta: Annotated[
        list[_Text],
        Meta(
            max_length=20,
            title="Meta",
            description="a field of its record, as KEY=VALUE or just KEY; dots reach into objects",
        ),
    ] = []
    trace: Annotated[list[_Text], Meta(max_length=1000, description="a trace_id")] = []
    import_id: Annotated[
        Annotated[int, Meta(ge=1, le=2**62)] | None,
        Meta(title="Import", description="the id of an import that held or labelled the trace"),
    ] = msgspec.field(default=None, name="import")
    batch: Annotated[
        Annotated[int, Meta(ge=1, le=2**62)] | None,
        Meta(title="Batch", description="the id of a batch in which it was sent to named people"),
    ] = None

    @classmethod
    def within(cls, larger: "Filter") -> Self:
        """Take the conditions out of options that hold more."""
        return cls(**{name: getattr(larger, name) for name in cls.__struct_fields__})

    def __bool__(self) -> bool:
        return bool(msgspec.to_builtins(self))


class SearchWindow(NamedTuple):
    ids: list[int]
    # The id to go on after, or None at the end of the project.
    resume_after: int | None


class Selection:
    def __init__(self, project: Project, conditions: Filter, *further: Q) -> None:
        """An annotator, a source or an import that the project lacks fails now."""
        self.project, self.conditions = project, Filter.within(conditions)
        self._words = _words_in(conditions.search)
        self._asks_of_label = (
            conditions.rating or conditions.disagrees or conditions.source in LABEL_SOURCES
        )
        if conditions.status == "labelled":
            further += (~Q(pk__in=held(project).values("pk")),)
        self._narrowed = project.traces.filter(
            _status(conditions.status), *self._of_labels(), *self._of_record(), *further
        )

    def windows(self, after: int = 0) -> Iterator[SearchWindow]:
        ids = self.project.traces.order_by("pk").values_list("pk", flat=True)
        while True:
            last = next(iter(ids.filter(pk__gt=after)[WINDOW - 1 : WINDOW]), None)
            window = Q(pk__gt=after, pk__lte=last) if last else Q(pk__gt=after)
            yield SearchWindow(self._passing(window), last)
            if last is None:
                return
            after = last

    def ids(self) -> Iterator[int]:
        return chain.from_iterable(found.ids for found in self.windows())

    def among(self, ids: Collection[int]) -> list[int]:
        return self._passing(Q(pk__among=ids))

    def first(self, most: int, seconds: float, after: int = 0) -> SearchWindow:
        """Stop at `most` traces, or with fewer at the first window after the time is up."""
        ids, deadline = [], time.monotonic() + seconds
        for found in self.windows(after):
            ids += found.ids
            if len(ids) > most:
                return SearchWindow(ids[:most], ids[most - 1])
            if time.monotonic() > deadline:
                break
        return SearchWindow(ids, found.resume_after)

    def _passing(self, candidates: Q) -> list[int]:
        asked = self.conditions
        ids = list(self._narrowed.filter(candidates).order_by("pk").values_list("pk", flat=True))
        checks = (
            (asked.meta, self._with_meta),
            (self._asks_of_label, self._with_label),
            (self._words, self._with_words),
        )
        for is_asked, check in checks:
            if is_asked:
                passed = set(chain.from_iterable(map(check, pages_of(ids))))
                ids = [pk for pk in ids if pk in passed]
        return ids

    def _of_labels(self) -> Iterator[Q | Exists]:
        asked = self.conditions
        if asked.annotator:
            yield Exists(_STANDING.filter(by__in=self._annotators()))
        if self._asks_of_label:
            yield MAY_HAVE_LABEL
        if asked.disagrees or asked.source not in ("", *LABEL_SOURCES):
            yield Exists(self._suggestions.filter(trace=OuterRef("pk")))

    def _of_record(self) -> Iterator[Q | Exists]:
        asked = self.conditions
        if asked.outcome:
            yield Q(outcome__in=("unknown", "") if asked.outcome == "unknown" else [asked.outcome])
        if asked.split:
            yield Q(problem__split=asked.split)
        if asked.trace:
            yield Q(digest__in=asked.trace)
        if asked.import_id:
            files = list(import_numbered(self.project, asked.import_id).files.values_list("pk"))
            yield _held_by([pk for (pk,) in files])
        if asked.batch:
            yield Exists(
                batch_numbered(self.project, asked.batch).sent.filter(trace=OuterRef("pk"))
            )
        if part := _sql_prefilter(self._words):
            ids = SourceRecord.objects.alias(as_text=Cast("record_id", TextField()))
            steps = Trace.objects.alias(as_text=Cast("text__raw_steps", TextField()))
            yield (
                Q(problem__text__icontains=part)
                | Q(digest=self._words[0])
                | Q(Exists(steps.filter(pk=OuterRef("pk"), as_text__icontains=part)))
                | Q(Exists(ids.filter(trace=OuterRef("pk"), as_text__icontains=part)))
            )

    def _annotators(self) -> list[int]:
        name = self.conditions.annotator
        named = self.project.annotators.filter(Q(name=name) | Q(user__username__iexact=name))
        if not named:
            raise InvalidError(f"No one called “{name}” has labelled in this project.")
        return [each.pk for each in named]

    @cached_property
    def _suggestions(self) -> QuerySet[Suggestion]:
        source, made = self.conditions.source, Suggestion.objects.filter(abstention="")
        if source in ("", *LABEL_SOURCES):
            return made
        return made.filter(run=run_named(self.project, source))

    def _with_meta(self, ids: Collection[int]) -> Iterator[int]:
        for pk, meta in SourceRecord.objects.filter(trace__in=ids).values_list("trace", "meta"):
            if all(_meta_has(meta, each) for each in self.conditions.meta):
                yield pk

    def _with_words(self, ids: Collection[int]) -> Iterator[int]:
        named = SourceRecord.objects.filter(trace__in=ids).values_list("trace", "record_id")
        whole = self.conditions.search.strip()
        yield from (pk for pk, name in named if name is not None and str(name) == whole)
        texts = Trace.objects.filter(pk__in=ids)
        for pk, digest, problem, steps in texts.values_list(
            "pk", "digest", "problem__text", "text__raw_steps"
        ):
            text = "\n".join([problem, *(step["text"] for step in steps)])
            if digest == whole or _holds_all(text, self._words):
                yield pk

    def _with_label(self, ids: Collection[int]) -> Iterator[int]:
        asked = self.conditions
        suggested: dict[int, list[Any]] = defaultdict(list)
        if asked.disagrees:
            audited = Exists(sample.under_audit(OuterRef("trace")))
            rows = self._suggestions.filter(~audited, trace__in=ids).select_related("run")
            for row in rows.only("trace", "ratings", "scores", "run__kind"):
                suggested[row.trace_id].append(row.implied_ratings)
        for pk, (annotations, label, *_) in Resolver(self.project).of(ids).items():
            if asked.source in LABEL_SOURCES and (label is None or label.source != asked.source):
                continue
            if asked.rating and not _has_rating(asked.rating, label, annotations):
                continue
            if not asked.disagrees or any(differ(label, each) for each in suggested[pk]):
                yield pk


def run_named(project: Project, name: str) -> int:
    runs = dict(project.suggestion_runs.order_by("pk").values_list("name", "pk"))
    if name not in runs:
        known = ", ".join(list(runs)[-20:]) or "none yet"
        raise InvalidError(f"This project has no source called “{name}”. Its sources: {known}.")
    return runs[name]


def import_numbered(project: Project, import_id: int) -> Import:
    """Return the first file of the import."""
    imports = project.imports.defer("report")
    if not 0 < import_id <= MAX_ID or (run := imports.filter(pk=import_id).first()) is None:
        latest = imports.filter(first_file=None).order_by("-pk")[:5]
        known = ", ".join(f"{each.pk} ({each.file_name})" for each in latest) or "none yet"
        raise NotFoundError(f"This project has no import {import_id}. Its latest: {known}.")
    return run.first_file or run


def batch_numbered(project: Project, batch_id: int) -> TraceBatch:
    if (batch := project.trace_batches.filter(pk=min(batch_id, MAX_ID)).first()) is None:
        raise NotFoundError(f"This project has no batch {batch_id}.")
    return batch


def _held_by(files: list[int]) -> Q:
    """Source records stand in for the journal where that is younger, and for a reviewer's split."""
    own = {"trace": OuterRef("pk")}
    # The sum keeps SQLite off the index of imports, which it would walk for each trace.
    entries = JournalEntry.objects.filter(**own).alias(by=F("origin") + 0).filter(by__in=files)
    return Q(Exists(entries)) | Q(Exists(SourceRecord.objects.filter(**own, last_import__in=files)))


def _status(status: str | None) -> Q:
    if status in ("any", "archived"):
        return Q() if status == "any" else Q(is_archived=True)
    conditions: dict[str | None, Q] = {
        None: Q(),
        "unlabelled": Q(~Exists(_STANDING), annotations_needed__gt=0),
        "begun": Q(Exists(_STANDING), annotations_needed__gt=0),
        "labelled": Q(annotations_needed=0, rateable_steps__gt=0),
        "in_review": Q(Exists(ReviewCase.objects.filter(trace=OuterRef("pk")))),
        "gold": Q(gold__isnull=False),
        "bad_problem": Q(Exists(_STANDING.filter(finish="bad_problem")))
        & ~Q(Exists(_STANDING.filter(purpose="ruling", finish="complete"))),
        "bad_split": Q(Exists(_STANDING.filter(reports_split=True))),
        "empty": Q(rateable_steps=0),
    }
    return conditions[status] & Q(is_archived=False)


def _words_in(search: str) -> list[str]:
    found = (phrase or word for phrase, word in _WORD_OR_PHRASE.findall(search.lower()))
    return [" ".join(each.split()) for each in found if each.strip()]


def _sql_prefilter(words: Sequence[str]) -> str:
    """Return a part of the words that JSON does not escape, and whose case any database folds."""
    return max(_PLAIN.findall(" ".join(words)), key=len, default="")


def _holds_all(text: str, words: Sequence[str]) -> bool:
    text = text.lower()
    if any(" " in each for each in words):
        text = " ".join(text.split())
    return all(each in text for each in words)


def _meta_has(meta: Json, condition: str) -> bool:
    key, equals, wanted = (part.strip() for part in condition.partition("="))
    value: Any = meta
    for name in [key] if key in meta else key.split("."):
        if not isinstance(value, dict) or name not in value:
            return False
        value = value[name]
    choices = value if isinstance(value, list) else [value]
    return not equals or any(wanted.lower() in _spellings(each) for each in choices)


def _spellings(value: Any) -> set[str]:
    if isinstance(value, str):
        return {value.lower()}
    is_whole = isinstance(value, float) and value.is_integer()
    return {json.dumps(value), *([str(int(value))] if is_whole else [])}


def _has_rating(kind: str, label: Label | None, annotations: Sequence[AnnotationRecord]) -> bool:
    if kind == "flagged":
        return any(note.flagged for each in annotations for note in each.notes)
    if label is None:
        return False
    if kind == "sound":
        return settled_error(label, annotations) == 0
    if kind == "marked":
        return label.marks is not None
    return (-1 if kind == "incorrect" else 0) in label.ratings


def differ(label: Label | None, suggested: Ratings | None) -> bool:
    pairs = zip(label.ratings if label else (), suggested or (), strict=False)
    return any(None not in pair and pair.count(-1) == 1 for pair in pairs)
