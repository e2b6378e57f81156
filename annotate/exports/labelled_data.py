"""The exports of labelled traces that are one file of lines. Each imports again."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Annotated

import msgspec
from django.db.models import Q
from msgspec import Meta
from msgspec.structs import replace

from annotate.exports.context import ExportContext
from annotate.exports.exporter import Exporter
from annotate.formats import native_format
from annotate.formats.datasets import math_shepherd, processbench, rlhflow, stepwise
from annotate.formats.flat_steps import SOURCE_FIELD
from annotate.formats.prm800k import writer as prm800k
from annotate.formats.protocol import WriteOptions
from annotate.formats.ratings import first_unrated
from annotate.formats.records import REMARKS, AnnotationRecord, Finish, Json, TraceRecord
from annotate.formats.tables import step_rows
from annotate.labels import resolution
from annotate.traces import images
from annotate.traces.search import Filter

_UNUSABLE = "alternatives left out, as they are unrated, flagged, disputed or the step itself"
# Sorted keys inside `meta` and the like, because the two databases return them in other orders.
_encode_sorted = msgspec.json.Encoder(order="deterministic").encode


class Prm800k(Exporter):
    title = "PRM800K"
    description = "For sharing each person's ratings and corrections, in OpenAI's format."
    is_importable = True
    handled_remarks = REMARKS

    def rows(self, context: ExportContext) -> Iterator[Json]:
        return chain(_prm800k_by_people(context), _prm800k_by_machine(context))


class Stepwise(Exporter):
    title = "Stepwise"
    description = "For training a process reward model, with a true or false label for each step."
    is_importable = True
    handled_remarks = ("alternatives",)

    for_training: Annotated[
        bool, Meta(title="Add the split and the outcome", description="add `split` and `outcome`")
    ] = False

    def rows(self, context: ExportContext) -> Iterator[Json]:
        context.write_options.for_training = self.for_training
        for trace in context.may_be_labelled():
            yield from _stepwise_rows(trace, context)


class ProcessBench(Exporter):
    title = "ProcessBench"
    description = "For testing a judge: each trace with its first wrong step, if it has one."
    is_importable = True

    def rows(self, context: ExportContext) -> Iterator[Json]:
        return _row_per_trace(processbench.write, context)


class MathShepherd(Exporter):
    title = "Math-Shepherd"
    description = "For trainers that read Math-Shepherd, where each step ends in + or −."
    is_importable = True

    def rows(self, context: ExportContext) -> Iterator[Json]:
        return _row_per_trace(math_shepherd.write, context)


class RlhFlow(Exporter):
    title = "RLHFlow"
    description = "For training a chat model as a reward model: it answers each step with + or −."
    is_importable = True

    def rows(self, context: ExportContext) -> Iterator[Json]:
        return _row_per_trace(rlhflow.write, context)


class Csv(Exporter):
    title = "CSV"
    description = "For a spreadsheet or pandas, with a row for every step, labelled or not."
    suffix = ".csv"
    content_type = "text/csv; charset=utf-8"
    is_importable = True
    handled_remarks = REMARKS - {"checks"}

    def rows(self, context: ExportContext) -> Iterator[Json]:
        for trace in context.traces():
            if rows := step_rows.write(trace, context.write_options):
                context.count([trace], trace.label_source, len(rows), is_named=True)
                yield from rows

    def chunks(self, context: ExportContext) -> Iterator[bytes]:
        return step_rows.lines(self.rows(context))


class Traces(Exporter):
    title = "Steplabel traces"
    description = "For a complete copy of the traces and labels, which imports again without loss."
    is_importable = True
    holds_everything = True
    holds_images = True
    handled_remarks = REMARKS

    def rows(self, context: ExportContext) -> Iterator[Json]:
        asked = context.selection.conditions
        # A problem that has no trace can meet no condition but the split.
        is_whole = replace(asked, split=None) == Filter(status="any")
        problems = context.loader.problems_without_trace(asked.split) if is_whole else ()
        for trace in chain(context.traces(with_suggestions=True), problems):
            context.count([trace], trace.label_source, is_named=True)
            fields = native_format.write(images.with_data_urls(context.project.pk, trace))
            yield {key: msgspec.Raw(_encode_sorted(value)) for key, value in fields.items()}


def _row_per_trace(
    write: Callable[[TraceRecord, WriteOptions], Json | None], context: ExportContext
) -> Iterator[Json]:
    for trace, label in context.labelled():
        if row := write(trace, context.write_options):
            context.count([trace], label.source)
            yield row


def _stepwise_rows(trace: TraceRecord, context: ExportContext) -> Iterator[Json]:
    """The trace's own row, and one for each rated alternative or correction."""
    if row := stepwise.write(trace, context.write_options):
        context.count([trace], trace.label_source)
        yield row
    written = 0
    for other in resolution.alternatives_of(trace):
        # What the steps before it lose is counted once, with the trace.
        uncounted = dataclasses.replace(context.write_options, losses=Counter())
        if other.label and first_unrated(other.label.ratings, other.steps or (), "every_step"):
            continue
        if row := stepwise.write(other, uncounted):
            written += 1
            context.count([trace], other.label_source)
            yield row
    if not (trace.label or written):
        context.leave_out_unlabelled(trace)
    noted = {
        (n.step, a.text) for each in trace.annotations for n in each.notes for a in n.alternatives
    }
    context.count_dropped(_UNUSABLE, len(noted) - written)


def _prm800k_by_people(context: ExportContext) -> Iterator[Json]:
    for trace, annotation in context.annotations():
        ruling = trace.annotations and resolution.ruling_in(trace.annotations)
        if ruling and not annotation.purpose and resolution.is_overruled(annotation, ruling):
            context.count_dropped("annotations left out, as a reviewer overruled them")
            continue
        context.count([trace], "assisted" if annotation.suggested_by else "human")
        yield prm800k.write(trace, annotation, context.write_options)


def _prm800k_by_machine(context: ExportContext) -> Iterator[Json]:
    # People's gold is in the lines above, and must not be counted as left out.
    for trace, label in context.labelled(None, Q(gold=None)) if context.has_machine_labels else ():
        if label.source == "machine":
            source = trace.accepted.source if trace.accepted else context.options.machine_labels
            ratings = label.ratings
            is_whole = first_unrated(ratings, trace.steps or (), "first_error") is None
            finish: Finish = "complete" if is_whole else "partial"
            annotation = AnnotationRecord(f"machine:{source}", ratings, finish)
            context.count([trace], "machine")
            yield prm800k.write(trace, annotation, context.write_options) | {
                SOURCE_FIELD: "machine"
            }
