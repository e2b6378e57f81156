"""What goes into an export: the chosen traces with the chosen labels, and a count of it all."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import Annotated, Literal

from django.db.models import Exists, OuterRef, Q
from django.utils.text import capfirst
from msgspec import Meta, Struct, field
from msgspec.structs import replace

from annotate import labels
from annotate.corpus.families import without_large_fields
from annotate.corpus.filters import Filter
from annotate.corpus.loading import Corpus
from annotate.corpus.paging import pages_of
from annotate.corpus.selecting import MAY_HAVE_LABEL, Selection, run_named
from annotate.formats.flattening import SOURCE_FIELD
from annotate.formats.protocol import Writing
from annotate.formats.records import Json, Label, LabelSource, Split, TraceRecord
from annotate.labels.stored import standing_by_trace
from annotate.models import Acceptance, Project, Suggestion, Trace
from annotate.projects.progress import archived, standing_of
from annotate.words import counted
from inference.distilling import Teacher

_IN_DOUBT = "accepted labels left out, as their audit no longer supports them"
_HELD = "annotations left out, as their annotator is paused"
_GOLD = "gold traces left out (--status gold exports them)"
_UNMARKED = "labels not marked as made with a suggestion in sight (--label-source marks them)"
_PROBLEMS_A_PAGE = 50

Credit = Literal["tree-grpo", "ms-grpo", "toolpo", "pure"]
_Name = Annotated[str, Meta(max_length=200, pattern=r"^[^\x00\ud800-\udfff]*$")]


class ExportOptions(Filter, kw_only=True):
    blind_only: Annotated[
        bool, Meta(description="use only annotations that were made with no hint")
    ] = False
    machine_labels: Annotated[
        str, Meta(description="where people have given no label, use this source's")
    ] = ""
    label_source: Annotated[
        bool, Meta(description="add `label_source` to each row, as machine labels always do")
    ] = False
    neutral: Annotated[
        bool, Meta(description="the label of a neutral step, where there are only two")
    ] = True
    forgive_corrected: Annotated[
        bool, Meta(description="count a step that is corrected later as neutral")
    ] = False
    for_training: Annotated[bool, Meta(description="in stepwise, add `split` and `outcome`")] = (
        False
    )
    trust_outcomes: Annotated[
        bool, Meta(description="count an unlabelled trace with a right answer as sound")
    ] = False
    min_trials: Annotated[
        int,
        Meta(ge=1, le=10**6, description="in step-dpo, attempts that a branch needs; default: 4"),
    ] = 4
    credit: Annotated[Credit, Meta(description="in advantages; default: tree-grpo")] = "tree-grpo"
    scores: Annotated[
        _Name, Meta(description="the source of pure's scores; default: the reward model in use")
    ] = ""
    stages: Annotated[int, Meta(ge=2, le=100, description="in reverse-curriculum; default: 5")] = 5
    balance: Annotated[
        bool, Meta(description="in critiques, as many rows with an error as without")
    ] = False
    server: Annotated[_Name, Meta(description="in lessons, the model server that distils them")] = (
        ""
    )


class ExportReport(Struct):
    """`labels` counts those written, by source. `losses` counts what the format could not hold."""

    rows: int = 0
    labels: dict[str, int] = field(default_factory=Counter)
    losses: dict[str, int] = field(default_factory=Counter)

    def summary(self) -> str:
        sources = ", ".join(f"{count:,} {source}" for source, count in self.labels.items())
        return f"{counted(self.rows, 'row')}." + (f" Labels: {sources}." if sources else "")

    def details(self) -> list[str]:
        return [f"{capfirst(what)}: {count:,}." for what, count in self.losses.items()]


class Material:
    def __init__(
        self,
        project: Project,
        options: ExportOptions,
        teacher: Teacher | None,
        *,
        holds_everything: bool,
    ) -> None:
        source = options.machine_labels
        self._run_id = run_named(project, source) if source else None
        if options.status is None and (holds_everything or options.trace):
            options = replace(options, status="any")
        self.project, self.options, self.teacher = project, options, teacher
        self.selection = Selection(project, options)
        self.corpus = Corpus(project, blind_only=options.blind_only)
        accepted = project.acceptances.filter(state=Acceptance.State.DONE, accepted__gt=0)
        self.has_machine_labels = bool(source) or (accepted.exists() and not options.blind_only)
        self._holds_gold = holds_everything or options.status in ("gold", "any")
        self.writing = Writing(
            neutral=options.neutral,
            forgive_corrected=options.forgive_corrected,
            for_training=options.for_training,
            names_source=options.label_source or self.has_machine_labels,
        )
        self._gold_left_out: set[int] = set()
        self.report = ExportReport(losses=self.writing.losses)
        if not options.blind_only:
            self.writing.lose(
                _IN_DOUBT, sum(each.accepted for each in accepted if each.is_in_doubt)
            )
        if not holds_everything:
            held = project.annotations.filter(is_set_aside=True, is_held=True, purpose="")
            self.writing.lose(_HELD, held.count())
        if options.status is None:
            labelled = archived(project).filter(Exists(standing_of(OuterRef("pk"))))
            self.writing.lose("labelled traces in the archive, left out", labelled.count())

    def labelled(
        self, split: Split | None = None, *further: Q, with_suggestions: bool = False
    ) -> Iterator[tuple[TraceRecord, Label]]:
        """Pass over the others unread, or a client might wait minutes for its first byte."""
        conditions = replace(self.selection.conditions, split=split or self.options.split)
        has_opinion = MAY_HAVE_LABEL
        if self._run_id:
            suggested = Suggestion.objects.filter(trace=OuterRef("pk"), run=self._run_id)
            has_opinion |= Q(Exists(suggested))
        selection = Selection(self.project, conditions, has_opinion, *further)
        traces = self._traces(selection, with_suggestions)
        return ((trace, trace.label) for trace in traces if trace.label)

    def traces(self, *, with_suggestions: bool = False) -> Iterator[TraceRecord]:
        return self._traces(self.selection, with_suggestions)

    def by_problem(self) -> Iterator[dict[int, TraceRecord]]:
        """Yield each problem's chosen traces together, with their text, labels and outcomes."""
        for _, group in groupby(self._in_order_of_problems(), lambda each: each[1].problem):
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
        for ids in selection.pages(with_suggestions=is_suggested):
            yield from (trace for _, trace in self._loaded(ids, with_suggestions))

    def _loaded(
        self, ids: list[int], with_suggestions: bool = False
    ) -> Iterator[tuple[int, TraceRecord]]:
        source = self.options.machine_labels
        page = self.corpus.some_traces(ids, with_suggestions=with_suggestions or bool(source))
        # Annotations that are left out as not blind still overrule a machine.
        hinted = standing_by_trace(ids) if source and self.options.blind_only else {}
        for pk, trace in page.items():
            if trace.gold and not self._holds_gold:
                self._gold_left_out.add(pk)
                self.writing.losses[_GOLD] = len(self._gold_left_out)
                continue
            if source and trace.label is None and pk not in hinted:
                trace.label = labels.suggested(trace, source)
            yield pk, trace

    def row(self, fields: Json, source: LabelSource | None) -> Json:
        """Count a row, and say whose label it rests on, where that is asked for."""
        self.count(source)
        return fields | {SOURCE_FIELD: source} if self.writing.names_source else fields

    def count(self, source: LabelSource | None, rows: int = 1, *, is_named: bool = False) -> None:
        self.report.rows += rows
        if source:
            self.report.labels[source] += 1
        if source == "assisted" and not (is_named or self.writing.names_source):
            self.writing.lose(_UNMARKED)
