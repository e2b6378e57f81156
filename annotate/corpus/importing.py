"""Import a file into a project, a batch to a transaction."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import IO, get_args

import msgspec
from django.db import transaction
from django.db.models import F

from annotate.corpus import identity
from annotate.corpus.report import ImportReport
from annotate.corpus.sightings import store_sightings
from annotate.corpus.storing import store_traces
from annotate.corpus.storing_labels import store_annotations, store_suggestions
from annotate.db import refresh_statistics, writing
from annotate.errors import InvalidError
from annotate.formats.reading import ReadOptions, read_file
from annotate.formats.records import Rejection, Split, TraceRecord
from annotate.labelling import ranking
from annotate.models import Import, Project, Trace, User

# Small enough that people who are labelling on SQLite don't notice the wait.
BATCH_RECORDS = 1000
BATCH_CHARACTERS = 2_000_000


@dataclass(frozen=True)
class ImportOptions(ReadOptions):
    split: Split | None = None
    without_labels: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.split is not None and self.split not in get_args(Split):
            raise InvalidError(f"“{self.split}” is not a split. Choose train, validation or test.")


class Importer:
    """One import. Its caller holds the transactions."""

    def __init__(self, run: Import, options: ImportOptions) -> None:
        self.run, self.options, self.report = run, options, ImportReport()

    def batches(self, stream: IO[bytes]) -> Iterator[list[TraceRecord]]:
        return _batches(stream, self.options, self.report)

    def store(self, batch: list[TraceRecord]) -> None:
        project = self.run.project
        # The lock makes two imports into one project take turns, batch by batch.
        project.lock()
        stored = store_traces(project, batch, self.report)
        store_sightings(self.run, stored)
        store_annotations(project, stored, self.report)
        store_suggestions(project, stored, self.report)

    def finish(self) -> None:
        self.run.report = msgspec.to_builtins(self.report)
        self.run.save(update_fields=["report"])
        self.announce()

    def announce(self) -> None:
        """Tell the queue and the scheduler of the new traces, also when the import stops short."""
        project = Project.objects.filter(pk=self.run.project_id)
        project.update(imports_to_follow=F("imports_to_follow") + 1)
        transaction.on_commit(partial(ranking.restart_searches, self.run.project))
        if self.report.added >= BATCH_RECORDS:
            transaction.on_commit(partial(refresh_statistics, Trace))


def new_import(project: Project, name: str, user: User | None) -> Import:
    with writing():
        return Import.objects.create(project=project, user=user, file_name=_printable(name)[-255:])


def import_file(
    project: Project,
    stream: IO[bytes],
    name: str,
    options: ImportOptions,
    user: User | None = None,
) -> ImportReport:
    """Store every good record. After a crash, importing the file again adds the rest."""
    importer = Importer(new_import(project, name, user), options)
    for batch in importer.batches(stream):
        with writing():
            importer.store(batch)
    with writing():
        importer.finish()
    return importer.report


def dry_run(
    project: Project | None, stream: IO[bytes], options: ImportOptions, seen: set[str] | None = None
) -> ImportReport:
    """Count the traces and faults that an import would find. `seen` carries over files."""
    report = ImportReport(dry_run=True)
    seen = set() if seen is None else seen
    for batch in _batches(stream, options, report):
        digests = [digest for digest in map(identity.trace_digest, batch) if digest]
        if project:
            seen.update(project.traces.filter(digest__in=digests).values_list("digest", flat=True))
        new = set(digests) - seen
        seen.update(new)
        report.added += len(new)
        report.duplicates += len(digests) - len(new)
        report.problems_without_trace += len(batch) - len(digests)
        report.annotations += sum(len(trace.annotations) for trace in batch)
        report.suggestions += sum(len(trace.suggestions) for trace in batch)
    return report


def _batches(
    stream: IO[bytes], options: ImportOptions, report: ImportReport
) -> Iterator[list[TraceRecord]]:
    batch: list[TraceRecord] = []
    size = 0
    for trace in _traces(stream, options, report):
        batch.append(trace)
        size += len(trace.problem) + sum(len(step.text) for step in trace.steps or ())
        if len(batch) >= BATCH_RECORDS or size >= BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _traces(
    stream: IO[bytes], options: ImportOptions, report: ImportReport
) -> Iterator[TraceRecord]:
    try:
        for reading in read_file(stream, options):
            if isinstance(reading, Rejection):
                report.reject(reading)
                continue
            if reading.format not in report.formats:
                report.formats.append(reading.format)
            trace = reading.trace
            for warning in trace.warnings:
                report.warn(warning)
            trace.split = options.split or trace.split
            if options.without_labels:
                trace.annotations, trace.history, trace.suggestions = [], [], []
            yield trace
    except InvalidError as error:
        report.reject(Rejection(1, str(error)))
    if not report.formats and not report.rejected:
        report.reject(Rejection(1, "The file holds no records."))


def _printable(name: str) -> str:
    return "".join(character if character.isprintable() else "\ufffd" for character in name)
