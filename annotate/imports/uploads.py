"""Uploaded files: each waits in storage, can be previewed, and is imported by a worker."""

import secrets
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import islice
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple, cast

import msgspec
from django.core.files import File
from django.core.files.storage import default_storage
from django.utils import timezone
from msgspec import Struct

from annotate.db import bulk_pragmas, write_transaction
from annotate.errors import InvalidError
from annotate.formats.files.detection import raw_records
from annotate.formats.json_values import parse_json, storable
from annotate.formats.reader import ReadOptions
from annotate.formats.records import TraceRecord
from annotate.formats.rejects import RejectedRows
from annotate.imports.importer import (
    Importer,
    ImportOptions,
    batches,
    count_new,
    new_import,
    traces_in,
)
from annotate.imports.report import ImportReport
from annotate.jobs import lifecycle
from annotate.jobs.runner import JobRunner
from annotate.models import Batch, Import, Job, Project, User
from annotate.storage import StorageError

KIND = "import"
# Short batches hold up annotators less, and a background job can afford them.
_BATCH_RECORDS = 200
KEPT_UNIMPORTED = timedelta(days=1)
KEPT_REJECTED = _KEPT_UNFINISHED = timedelta(days=30)

SHOWN = 3
_SECONDS = 2.0
_RECORDS_FOR_NAMES, _MOST_NAMES = 20, 200


class StagedFile(NamedTuple):
    """A file in storage, and what its owner calls it."""

    path: str
    name: str

    @contextmanager
    def opened(self) -> Iterator[IO[bytes]]:
        with default_storage.open(self.path) as file:
            yield cast(IO[bytes], file.file)


def stage(stream: IO[bytes], name: str) -> StagedFile:
    return StagedFile(default_storage.save(f"uploads/{secrets.token_hex(16)}", File(stream)), name)


@dataclass
class Preview:
    report: ImportReport = field(default_factory=lambda: ImportReport(dry_run=True))
    traces: list[TraceRecord] = field(default_factory=list)
    # False if the report is only of the file's start.
    is_whole: bool = True


def preview_of(project: Project, stream: IO[bytes], options: ImportOptions) -> Preview:
    preview, deadline = Preview(), time.monotonic() + _SECONDS

    def first_traces() -> Iterator[TraceRecord]:
        for trace in filter(None, traces_in(project, stream, options, preview.report)):
            if len(preview.traces) < SHOWN:
                preview.traces.append(trace)
            elif time.monotonic() > deadline:
                preview.is_whole = False
                return
            yield trace

    count_new(project, first_traces(), options, preview.report, set())
    return preview


class Layout(NamedTuple):
    """The fields of a file's first records, and its sheets if it is a workbook."""

    fields: list[str]
    sheets: list[str]


def layout_of(
    stream: IO[bytes], encoding: str | None, delimiter: str | None, sheet: str | None
) -> Layout:
    """Return what there is to choose from. The preview reports errors."""
    names: dict[str, Any] = {}
    sheets: list[str] = []
    with suppress(InvalidError):
        options = ReadOptions(encoding=encoding, delimiter=delimiter, sheet=sheet).parse_options()
        options = options._replace(on_sheets=sheets.extend)
        for record in islice(raw_records(stream, options), _RECORDS_FOR_NAMES):
            with suppress(InvalidError):
                fields = record.cells or parse_json(record.text)
                if isinstance(fields, dict):
                    # Label Studio keeps a task's fields in `data`, where --map finds them.
                    names |= fields | (data if isinstance(data := fields.get("data"), dict) else {})
    return Layout(_offered(names), _offered(dict.fromkeys(sheets)))


def _offered(names: Iterable[str]) -> list[str]:
    return [name for name in map(storable, islice(names, _MOST_NAMES)) if name.strip()]


class _Upload(Struct):
    path: str
    import_id: int
    options: ImportOptions


def queue_import(
    project: Project,
    file: StagedFile,
    options: ImportOptions,
    user: User | None = None,
    first_file: int | None = None,
) -> Job:
    """A staged file is imported once, however often this is asked for."""
    size = 0
    # Outside the transaction, for storage may be slow. The file is gone once its job is done.
    with suppress(FileNotFoundError):
        size = default_storage.size(file.path)
    with write_transaction():
        project.lock()
        if earlier := project.jobs.filter(kind=KIND, arguments__path=file.path).first():
            return earlier
        run = new_import(project, file.name, user, options.rules, first_file)
        run.job = lifecycle.add(
            Job(
                project=project,
                user=user,
                kind=KIND,
                title=f"Import {run.file_name}",
                unit="byte",
                total=size,
                arguments=msgspec.to_builtins(_Upload(file.path, run.pk, options)),
            )
        )
        run.save(update_fields=["job"])
    return run.job


@bulk_pragmas()
def work(runner: JobRunner, whole: Batch) -> None:
    """Each batch of records is committed with the report so far, and a retry starts after it."""
    upload = msgspec.convert(runner.job.arguments, _Upload)
    if not default_storage.exists(upload.path):
        raise InvalidError(_why_missing(runner.job))
    importer = Importer(Import.objects.get(pk=upload.import_id))
    with StagedFile(upload.path, "").opened() as file, TemporaryFile() as rejected:
        rejects = RejectedRows(rejected)
        traces = traces_in(importer.run.project, file, upload.options, importer.report, rejects)
        with rejects.collecting(upload.options.encoding):
            if runner.job.result:
                _pass_over(importer, traces, msgspec.convert(runner.job.result, ImportReport))
            for records in batches(traces, _BATCH_RECORDS):
                entries = importer.prepare(importer.entries_of(records))
                with runner.committing() as job:
                    importer.store_prepared(entries)
                    job.done = job.total if file.closed else file.tell()  # reading closes it
                    job.result = msgspec.to_builtins(importer.report)
                    if job.state != Job.State.ACTIVE:
                        importer.announce()
                        return
        if rejects.count:
            name = f"rejected/{secrets.token_hex(16)}{rejects.suffix}"
            importer.run.rejects_path = default_storage.save(name, File(rejected))
    with runner.committing() as job:
        importer.finish()
        job.done, job.result = job.total, msgspec.to_builtins(importer.report)
        runner.finish(whole)
    with suppress(StorageError):  # tidying then removes it
        default_storage.delete(upload.path)


def _pass_over(
    importer: Importer, traces: Iterator[TraceRecord | None], saved: ImportReport
) -> None:
    """Read up to where an earlier attempt stopped, and find its rejections again."""
    left = saved.records_stored
    while left and (batch := next(batches(islice(filter(None, traces), left)), None)):
        may_reject = saved.rejected_count and any(each.reject for each in batch)
        left -= len(importer.prepare(importer.entries_of(batch)) if may_reject else batch)
    importer.report.restore(saved)


def paths_of(project: Project) -> list[str]:
    jobs = project.jobs.filter(kind=KIND)
    return [arguments["path"] for arguments in jobs.values_list("arguments", flat=True)]


def paths_in_use() -> set[str]:
    """Return the files of jobs that are at work, or can still be resumed."""
    unfinished = Job.objects.filter(kind=KIND).exclude(state=Job.State.DONE)
    recent = unfinished.exclude(ended_at__lt=timezone.now() - _KEPT_UNFINISHED)
    return {arguments["path"] for arguments in recent.values_list("arguments", flat=True)}


def _why_missing(job: Job) -> str:
    if timezone.now() - job.created_at > _KEPT_UNFINISHED:
        return (
            f"The uploaded file is gone: it is kept for {_KEPT_UNFINISHED.days} days after its job "
            "stops. Import it again, which passes over the traces that are stored already."
        )
    return (
        "The worker cannot see the uploaded file. Share the data folder with it, or give it "
        "the site's STEPLABEL_STORAGE."
    )
