"""Find the traces that pass a filter, a window of ids at a time.

SQL narrows each window, and Python has the last word on text and labels. So both databases give
the same traces, a label is the one that exports hold, and a caller can stop at any window.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple, get_args

from django.db.models import Exists, OuterRef, Q, QuerySet, TextField
from django.db.models.functions import Cast

from annotate import labels
from annotate.corpus import matching
from annotate.corpus.filters import Filter
from annotate.corpus.paging import pages_of
from annotate.errors import InvalidError
from annotate.formats.records import LabelSource
from annotate.labelling import sample
from annotate.models import PoolEntry, Project, ReviewCase, Sighting, Suggestion, Trace
from annotate.projects.progress import held, standing_of

WINDOW = 2000
LABEL_SOURCES = get_args(LabelSource)
_STANDING = standing_of(OuterRef("pk"))
_ACCEPTED = PoolEntry.objects.filter(trace=OuterRef("pk"), is_accepted=True)
MAY_HAVE_LABEL = Q(Exists(_STANDING)) | Q(Exists(_ACCEPTED))


class Found(NamedTuple):
    ids: list[int]
    # The id to go on after, or None at the end of the project.
    resume_after: int | None


class Selection:
    def __init__(self, project: Project, conditions: Filter, *further: Q) -> None:
        """An annotator or a source that the project lacks fails now."""
        self.project, self.conditions = project, Filter.within(conditions)
        self._words = matching.words_in(conditions.search)
        self._asks_of_label = (
            conditions.rating or conditions.disagrees or conditions.source in LABEL_SOURCES
        )
        if conditions.status == "labelled":
            further += (~Q(pk__in=held(project).values("pk")),)
        self._narrowed = project.traces.filter(
            _status(conditions.status), *self._of_labels(), *self._of_record(), *further
        )

    def windows(self, after: int = 0) -> Iterator[Found]:
        ids = self.project.traces.order_by("pk").values_list("pk", flat=True)
        while True:
            last = next(iter(ids.filter(pk__gt=after)[WINDOW - 1 : WINDOW]), None)
            window = Q(pk__gt=after, pk__lte=last) if last else Q(pk__gt=after)
            yield Found(self._passing(window), last)
            if last is None:
                return
            after = last

    def ids(self) -> Iterator[int]:
        return chain.from_iterable(found.ids for found in self.windows())

    def among(self, ids: Collection[int]) -> list[int]:
        return self._passing(Q(pk__in=ids))

    def first(self, most: int, seconds: float, after: int = 0) -> Found:
        """Stop at `most` traces, or with fewer at the first window after the time is up."""
        ids, deadline = [], time.monotonic() + seconds
        for found in self.windows(after):
            ids += found.ids
            if len(ids) > most:
                return Found(ids[:most], ids[most - 1])
            if time.monotonic() > deadline:
                break
        return Found(ids, found.resume_after)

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
        if clue := matching.clue_to(self._words):
            ids = Sighting.objects.alias(as_text=Cast("record_id", TextField()))
            steps = Trace.objects.alias(as_text=Cast("text__raw_steps", TextField()))
            yield (
                Q(problem__text__icontains=clue)
                | Q(digest=self._words[0])
                | Q(Exists(steps.filter(pk=OuterRef("pk"), as_text__icontains=clue)))
                | Q(Exists(ids.filter(trace=OuterRef("pk"), as_text__icontains=clue)))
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
        for pk, meta in Sighting.objects.filter(trace__in=ids).values_list("trace", "meta"):
            if all(matching.meta_has(meta, each) for each in self.conditions.meta):
                yield pk

    def _with_words(self, ids: Collection[int]) -> Iterator[int]:
        named = Sighting.objects.filter(trace__in=ids).values_list("trace", "record_id")
        whole = self.conditions.search.strip()
        yield from (pk for pk, name in named if name is not None and str(name) == whole)
        texts = Trace.objects.filter(pk__in=ids)
        for pk, digest, problem, steps in texts.values_list(
            "pk", "digest", "problem__text", "text__raw_steps"
        ):
            text = "\n".join([problem, *(step["text"] for step in steps)])
            if digest == whole or matching.holds_all(text, self._words):
                yield pk

    def _with_label(self, ids: Collection[int]) -> Iterator[int]:
        asked = self.conditions
        suggested: dict[int, list[Any]] = defaultdict(list)
        if asked.disagrees:
            audited = Exists(sample.under_audit(OuterRef("trace")))
            rows = self._suggestions.filter(~audited, trace__in=ids).select_related("run")
            for row in rows.only("trace", "ratings", "scores", "run__kind"):
                suggested[row.trace_id].append(row.implied_ratings)
        for pk, (annotations, label, *_) in labels.Resolver(self.project).of(ids).items():
            if asked.source in LABEL_SOURCES and (label is None or label.source != asked.source):
                continue
            if asked.rating and not matching.has_rating(asked.rating, label, annotations):
                continue
            if not asked.disagrees or any(matching.differ(label, each) for each in suggested[pk]):
                yield pk


def run_named(project: Project, name: str) -> int:
    runs = dict(project.suggestion_runs.order_by("pk").values_list("name", "pk"))
    if name not in runs:
        known = ", ".join(list(runs)[-20:]) or "none yet"
        raise InvalidError(f"This project has no source called “{name}”. Its sources: {known}.")
    return runs[name]


def _status(status: str | None) -> Q:
    if status in ("any", "archived"):
        return Q() if status == "any" else Q(is_archived=True)
    conditions: dict[str | None, Q] = {
        None: Q(),
        "unlabelled": Q(~Exists(_STANDING), wanted__gt=0),
        "begun": Q(Exists(_STANDING), wanted__gt=0),
        "labelled": Q(wanted=0, rateable_steps__gt=0),
        "in_review": Q(Exists(ReviewCase.objects.filter(trace=OuterRef("pk")))),
        "gold": Q(gold__isnull=False),
        "bad_problem": Q(Exists(_STANDING.filter(finish="bad_problem")))
        & ~Q(Exists(_STANDING.filter(purpose="ruling", finish="complete"))),
        "bad_split": Q(Exists(_STANDING.filter(reports_split=True))),
        "empty": Q(rateable_steps=0),
    }
    return conditions[status] & Q(is_archived=False)
