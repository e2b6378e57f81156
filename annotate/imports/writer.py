"""Store batches of one file's entries. An import does that once, and a replay again."""

from collections.abc import Sequence
from datetime import datetime

import msgspec
from msgspec.structs import replace

from annotate.imports import corrections, journal
from annotate.imports.journal import Entry, Kind, Rules
from annotate.imports.report import ImportReport
from annotate.imports.store import (
    by_digest,
    keep_one_split_in_use,
    store_outcomes,
    store_source_records,
    store_traces,
)
from annotate.imports.store_labels import (
    store_accepted,
    store_annotations,
    store_gold,
    store_suggestions,
)
from annotate.models import Import, Problem, Project, SourceRecord, Trace

_TRACE_IS_GONE = "Its labels were left out: the import that brought their trace has been undone."


def rules_of(run: Import) -> Rules:
    return msgspec.convert(run.rules or {}, Rules)


class Writer:
    """Its caller holds the transaction and the project."""

    def __init__(self, run: Import, report: ImportReport) -> None:
        self._run, self._report = run, report
        files = set(run.files.values_list("pk", flat=True))
        self._corrector = corrections.Corrector(run.project, files, rules_of(run).other_references)

    def store(self, batch: Sequence[Entry], now: datetime) -> None:
        run, project, report = self._run, self._run.project, self._report
        whole = [each for each in batch if each.kind != Kind.LABELS and not each.is_left_out]
        changes = self._corrector.changes_in(whole)
        report.corrected += len(changes)
        report.withdrawn += corrections.apply(project, changes)
        store_traces(project, whole, report)
        store_source_records(run.pk, whole)
        _find_rows(project, [each for each in batch if not each.problem_id])
        for each in batch:
            if each.kind == Kind.LABELS:
                report.attached += 1
                if not each.trace_id:
                    report.warn(_TRACE_IS_GONE)
        stored = [each for each in batch if each.trace_id and not each.is_left_out]
        store_outcomes(stored, report)
        store_annotations(run, stored, now, report)
        store_suggestions(run, stored, report)
        store_gold(run, stored, report)
        store_accepted(run, stored)
        keep_one_split_in_use(project, whole, report)
        journal.write([each for each in batch if each.problem_id])


def _find_rows(project: Project, entries: list[Entry]) -> None:
    """These make no trace. They go by digests, as an undo may change ids while a file is read."""
    if not entries:
        return
    traces = by_digest(project, {each.trace_digest for each in entries}, Trace, "problem_id", "id")
    named = {each.problem_digest for each in entries if each.trace_digest not in traces}
    problems = by_digest(project, named, Problem, "id")
    for each in entries:
        if each.trace_digest and each.trace_digest in traces:
            each.problem_id, each.trace_id = traces[each.trace_digest]
        else:
            [each.problem_id] = problems.get(each.problem_digest, [0])


def store_resplit(project: Project, old_id: int, entry: Entry) -> None:
    """The entry gives the steps, and the trace that was split gives all else."""
    from annotate.traces import load

    given = entry.record
    entry.record = replace(
        load.load_traces([old_id])[old_id],
        steps=given.steps,
        separators=given.separators,
        is_archived=False,
    )
    reserved = entry.ids
    if len(reserved.source_records) < len(entry.record.seen):
        entry.sizes = journal.sizes_of(entry.record)
        journal.reserve([entry])
        entry.ids.traces = reserved.traces or entry.ids.traces
    store_traces(project, [entry], ImportReport())
    if entry.trace_is_new:
        first = SourceRecord.objects.filter(trace=old_id).earliest("pk")
        store_source_records(first.last_import_id, [entry])
        Trace.objects.filter(pk=entry.trace_id).update(cut_from=old_id)
    journal.write([entry])
