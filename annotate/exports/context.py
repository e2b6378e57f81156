"""What every export format is given: the shared options, the chosen traces, and the report."""

import math
import time
from array import array
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import groupby
from typing import Annotated

from django.db.models import Exists, OuterRef, Q
from django.utils.text import capfirst
from msgspec import Meta, Struct, field
from msgspec.structs import replace

from annotate.acceptance import sample
from annotate.errors import InvalidError
from annotate.formats.flat_steps import SOURCE_FIELD
from annotate.formats.protocol import WriteOptions
from annotate.formats.records import (
    AnnotationRecord,
    Json,
    Label,
    LabelSource,
    Split,
    TraceRecord,
    dropped_remarks,
)
from annotate.labels import resolution
from annotate.labels.stored import standing_by_trace
from annotate.models import Acceptance, Project, Suggestion, Trace
from annotate.projects.progress import archived, standing_of
from annotate.traces.load import TraceLoader, pages_of
from annotate.traces.search import MAY_HAVE_LABEL, Filter, Selection, run_named
from annotate.traces.trees import without_large_fields
from annotate.words import pluralize
from inference.distillation import Teacher

_IN_DOUBT = "accepted labels left out, as their audit no longer supports them"
_AUDITED = "suggestions left out until the audit of their traces ends"
_HELD = "annotations left out, as their annotator is paused"
_GOLD = "gold traces left out (--with-gold adds them)"
_NO_LABEL = "traces left out, as their annotations give no label"
_UNMARKED = "assisted labels that the rows do not mark as such (--label-source marks them)"
IMAGES_LEFT_OUT = "images left out, which only the formats traces and huggingface hold"
_PROBLEMS_A_PAGE = 50
_MOST_IN_A_SET = 50_000


class ExportOptions(Filter, kw_only=True):
    """The options of every format. One that only some take is a field of their `Exporter`."""

    machine_labels: Annotated[
        str,
        Meta(
            title="Where people have given no label, use the suggestions of",
            description="where people have given no label, use this source's",
        ),
    ] = ""
    neutral: Annotated[
        bool,
        Meta(
            title="In formats with only two labels, a neutral step is",
            description="the label of a neutral step, where there are only two",
        ),
    ] = True
    people_only: Annotated[
        bool, Meta(description="leave out the machine labels that an audit accepted")
    ] = False
    blind_only: Annotated[
        bool, Meta(description="use only blind annotations, made with no suggestion in sight")
    ] = False
    with_gold: Annotated[
        bool, Meta(description="include gold traces (PRM800K and Steplabel traces always do)")
    ] = False
    label_source: Annotated[
        bool, Meta(description="say in each row if its label is human, assisted or machine")
    ] = False
    forgive_corrected: Annotated[
        bool, Meta(description="count a step that is corrected later as neutral")
    ] = False


class ExportReport(Struct):
    """`traces` counts those that the rows come from, and is null in an early snapshot.

    `labels` counts those written, by source. `losses` counts what the format could not hold.
    """

    rows: int = 0
    labels: dict[str, int] = field(default_factory=Counter)
    losses: dict[str, int] = field(default_factory=Counter)
    traces: int | None = None

    def summary(self) -> str:
        traces = "" if self.traces is None else f" from {pluralize(self.traces, 'trace')}"
        sources = ", ".join(f"{count:,} {source}" for source, count in self.labels.items())
        return f"{pluralize(self.rows, 'row')}{traces}." + (
            f" Labels: {sources}." if sources else ""
        )

    def details(self) -> list[str]:
        return [f"{capfirst(what)}: {count:,}." for what, count in self.losses.items()]


class OutOfTimeError(Exception):
    """A preview has used up its time."""


class ExportContext:
    """An exporter reads its traces from this, and counts here what it writes and drops."""

    def __init__(
        self,
        project: Project,
        options: ExportOptions,
        teacher: Teacher | None,
        *,
        holds_everything: bool,
        holds_images: bool,
        handles: Collection[str],
        deadline: float = math.inf,
    ) -> None:
        source = options.machine_labels
        if source and options.people_only:
            raise InvalidError(
                "An export cannot both leave out machine labels and add a source's. Choose one."
            )
        self._run_id = run_named(project, source) if source else None
        # A filter chooses what the trace browser lists for it, in every format.
        is_filtered = Filter.within(replace(options, split=None))
        if options.status is None and (options.trace or (holds_everything and not is_filtered)):
            options = replace(options, status="any")
        self.project, self.options, self.teacher = project, options, teacher
        self.selection = Selection(project, options)
        self.loader = TraceLoader(
            project, people_only=options.people_only, blind_only=options.blind_only
        )
        accepted = project.acceptances.filter(state=Acceptance.State.DONE, accepted__gt=0)
        accepted = accepted if self.loader.loads_accepted else accepted.none()
        self.has_machine_labels = bool(source) or accepted.exists()
        self._holds_gold = holds_everything or options.with_gold or options.status == "gold"
        self.write_options = WriteOptions(
            neutral=options.neutral,
            forgive_corrected=options.forgive_corrected,
            names_source=options.label_source or self.has_machine_labels,
        )
        self.count_dropped = self.write_options.count_dropped
        self._handles, self._holds_images, self._deadline = handles, holds_images, deadline
        # Some formats go through the traces more than once.
        self._left_out: defaultdict[str, set[object]] = defaultdict(set)
        # Hashes of the traces that gave rows, and the ids of those on the present page.
        self._included, self._included_lately = array("q"), set[str | None]()
        self.report = ExportReport(losses=self.write_options.losses)
        self._accepted, self._holds_everything = accepted, holds_everything

    def start_report(self) -> None:
        """Count the labels that the project keeps out of its exports."""
        project, options = self.project, self.options
        self.count_dropped(
            _IN_DOUBT, sum(each.accepted for each in self._accepted if each.is_in_doubt)
        )
        if project.audit and (self._holds_everything or self._run_id):
            sampled = sample.entries_of(project.audit).values("trace")
            self.count_dropped(_AUDITED, Suggestion.objects.filter(trace__in=sampled).count())
        if not self._holds_everything:
            held = project.annotations.filter(is_set_aside=True, is_held=True, purpose="")
            self.count_dropped(_HELD, held.count())
        if options.status is None:
            labelled = archived(project).filter(Exists(standing_of(OuterRef("pk"))))
            self.count_dropped("labelled traces in the archive, left out", labelled.count())

    def labelled(
        self, split: Split | None = None, *further: Q, with_suggestions: bool = False
    ) -> Iterator[tuple[TraceRecord, Label]]:
        """Yield the chosen traces that have a label, each with that label."""
        for trace in self.may_be_labelled(split, *further, with_suggestions=with_suggestions):
            if trace.label:
                yield trace, trace.label
            elif not further:
                self.leave_out_unlabelled(trace)

    def may_be_labelled(
        self, split: Split | None = None, *further: Q, with_suggestions: bool = False
    ) -> Iterator[TraceRecord]:
        """Skip in SQL the traces that can have no label, or the first byte might take minutes."""
        conditions = replace(self.selection.conditions, split=split or self.options.split)
        has_opinion = MAY_HAVE_LABEL
        if self._run_id:
            suggested = Suggestion.objects.filter(trace=OuterRef("pk"), run=self._run_id)
            has_opinion |= Q(Exists(suggested))
        selection = Selection(self.project, conditions, has_opinion, *further)
        return self._traces(selection, with_suggestions)

    def leave_out_unlabelled(self, trace: TraceRecord) -> None:
        if trace.annotations:
            self._leave_out(_NO_LABEL, trace.trace_id)

    def annotations(self) -> Iterator[tuple[TraceRecord, AnnotationRecord]]:
        def chosen_among(ids: set[int]) -> list[int]:
            self._check_time()
            self._included_lately.clear()
            return self.selection.among(ids)

        return self.loader.annotations(chosen_among)

    def traces(self, *, with_suggestions: bool = False) -> Iterator[TraceRecord]:
        """Yield the chosen traces, labelled or not."""
        return self._traces(self.selection, with_suggestions)

    def by_problem(self) -> Iterator[dict[int, TraceRecord]]:
        """Yield each problem's chosen traces together, with their text, labels and outcomes."""
        traces = self._in_order_of_problems()
        for _, group in groupby(traces, lambda each: (each[1].problem, each[1].images)):
            self._included_lately.clear()
            yield {pk: without_large_fields(trace) for pk, trace in group}

    def _in_order_of_problems(self) -> Iterator[tuple[int, TraceRecord]]:
        problems, last = self.project.problems.order_by("pk").values_list("pk", flat=True), 0
        while some := list(problems.filter(pk__gt=last)[:_PROBLEMS_A_PAGE]):
            traces = Trace.objects.filter(problem__in=some).order_by("problem", "pk")
            ids = list(traces.values_list("pk", flat=True))
            for page in pages_of(ids, with_suggestions=bool(self._run_id)):
                loaded = dict(self._loaded(self.selection.among(page)))
                yield from ((pk, loaded[pk]) for pk in page if pk in loaded)
            last = some[-1]

    def _traces(
        self, selection: Selection, with_suggestions: bool = False
    ) -> Iterator[TraceRecord]:
        is_suggested = with_suggestions or bool(self._run_id)
        for found in selection.windows():
            self._check_time()
            for ids in pages_of(found.ids, with_suggestions=is_suggested):
                self._included_lately.clear()
                yield from (trace for _, trace in self._loaded(ids, with_suggestions))

    def _loaded(
        self, ids: list[int], with_suggestions: bool = False
    ) -> Iterator[tuple[int, TraceRecord]]:
        self._check_time()
        source = self.options.machine_labels
        page = self.loader.some_traces(ids, with_suggestions=with_suggestions or bool(source))
        # Annotations that are left out as not blind still overrule a machine.
        hinted = standing_by_trace(ids) if source and self.options.blind_only else {}
        for pk, trace in page.items():
            if trace.gold and not self._holds_gold:
                self._leave_out(_GOLD, pk)
                continue
            if source and trace.label is None and pk not in hinted:
                trace.label = resolution.suggested(trace, source)
            yield pk, trace
            self._check_time()  # grading one trace can take seconds

    def row(self, fields: Json, source: LabelSource | None, *traces: TraceRecord) -> Json:
        """Count a row in the report, and return it, with `label_source` if that is asked for."""
        self.count(traces, source)
        return fields | {SOURCE_FIELD: source} if self.write_options.names_source else fields

    def count(
        self,
        traces: Iterable[TraceRecord],
        source: LabelSource | None,
        rows: int = 1,
        *,
        is_named: bool = False,
    ) -> None:
        """Count rows, the traces that they come from, and the remarks that those lose.

        With `is_named`, the rows say by themselves whose label they hold.
        """
        self.report.rows += rows
        if source:
            self.report.labels[source] += 1
        if source == "assisted" and not (is_named or self.write_options.names_source):
            self.count_dropped(_UNMARKED)
        for trace in traces:
            if trace.trace_id and trace.trace_id not in self._included_lately:
                self._included_lately.add(trace.trace_id)
                self._included.append(hash(trace.trace_id))
                if lost := dropped_remarks(trace.annotations, self._handles):
                    self.write_options.losses.update(lost)
                if not self._holds_images:
                    self.count_dropped(IMAGES_LEFT_OUT, len(trace.all_images))

    def finish_report(self) -> None:
        # A set is quicker than loading numpy, but takes ten times the memory.
        if len(self._included) < _MOST_IN_A_SET:
            self.report.traces = len(set(self._included))
        else:
            import numpy as np

            self.report.traces = len(np.unique(self._included))

    def _leave_out(self, what: str, key: object) -> None:
        self._left_out[what].add(key)
        self.write_options.losses[what] = len(self._left_out[what])

    def _check_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise OutOfTimeError
