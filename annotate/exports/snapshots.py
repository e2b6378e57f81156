"""Snapshots: a job writes an export into storage once, and it is served from there for good."""

import hashlib
import re
import secrets
from collections.abc import Iterator
from datetime import datetime
from functools import partial
from tempfile import TemporaryFile
from typing import IO, Any

import msgspec
from django.core.files import File
from django.core.files.storage import default_storage
from msgspec import Struct

from annotate import audit_log
from annotate.db import write_transaction
from annotate.errors import ConflictError, InvalidError, NotFoundError
from annotate.exports.context import ExportOptions, ExportReport
from annotate.exports.registry import EXPORTERS, AllExportOptions, Export, exporter_for
from annotate.jobs import lifecycle
from annotate.jobs.runner import JobInterruptedError, JobRunner, run_cancellable
from annotate.models import Batch, Job, Project, Snapshot, User
from annotate.prelabels.config import server_key

KIND = "snapshot"
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")
_CHUNK_BYTES = 1 << 18


class SnapshotSummary(Struct):
    """`sha256`, `size` and `report` are null until its `job` is done."""

    name: str
    format: str
    options: dict[str, Any]
    created_at: datetime
    job: int | None
    sha256: str | None
    size: int | None
    report: ExportReport | None


def summary_of(snapshot: Snapshot) -> SnapshotSummary:
    return SnapshotSummary(
        snapshot.name,
        snapshot.format,
        snapshot.options,
        snapshot.created_at,
        snapshot.job_id,
        snapshot.sha256 or None,
        snapshot.size,
        snapshot.report and msgspec.convert(snapshot.report, ExportReport),
    )


def start(
    project: Project,
    name: str,
    format_name: str,
    options: ExportOptions,
    user: User | None = None,
    *,
    in_foreground: bool = False,
) -> Job:
    if not name:
        raise InvalidError("A snapshot needs a name, such as round-1.")
    if not _NAME.fullmatch(name):
        raise InvalidError(
            f"“{name[:100]}” cannot name a snapshot. Use up to 100 letters, digits, - _ and ., "
            "starting with a letter or digit."
        )
    teacher = exporter_for(format_name, options).teacher()
    Export(project, format_name, options, teacher)  # wrong choices fail now, not in the job
    with write_transaction():
        project.lock()
        # A name is taken for good only once it has bytes.
        named = project.snapshots.filter(name=name)
        named.filter(sha256="").exclude(job__state=Job.State.ACTIVE).delete()
        if named.exists():
            raise ConflictError(f"There is already a snapshot “{name}”, and it never changes.")
        job = Job(project=project, user=user, kind=KIND, title=f"Snapshot {name}")
        job.is_foreground = in_foreground
        if teacher:
            job.queue, job.server_key = Job.Queue.PRELABEL, server_key(teacher.spec, None)
        project.snapshots.create(
            name=name,
            format=format_name,
            options=msgspec.to_builtins(options),
            user=user,
            job=lifecycle.add(job),
        )
        summary = f"Asked for the snapshot {name}, as {format_name}."
        audit_log.record(
            project, "exports", "snapshot_started", summary, format=format_name, options=options
        )
    return job


def work(runner: JobRunner, whole: Batch) -> None:
    snapshot = Snapshot.objects.filter(job=runner.job).first()
    if snapshot is None:
        raise InvalidError("Another snapshot has since taken this one's name.")
    options = msgspec.convert(snapshot.options, AllExportOptions)
    teacher = exporter_for(snapshot.format, options).teacher()
    teacher = teacher and teacher._replace(run=partial(run_cancellable, runner))
    export = Export(snapshot.project, snapshot.format, options, teacher)
    digest = hashlib.sha256()
    with TemporaryFile() as file:
        for chunk in export.chunks:
            if runner.is_over.is_set():
                raise JobInterruptedError
            file.write(chunk)
            digest.update(chunk)
        snapshot.size, snapshot.sha256 = file.tell(), digest.hexdigest()
        # A name of its own, so that an attempt which has lost its lease overwrites nothing.
        snapshot.path = default_storage.save(f"snapshots/{secrets.token_hex(16)}", File(file))
    with runner.committing() as job:
        job.result = snapshot.report = msgspec.to_builtins(export.report)
        snapshot.save(update_fields=["size", "sha256", "path", "report"])
        _record(snapshot, "snapshot_made", "Made")
        runner.finish(whole)


def find(project: Project, name: str) -> Snapshot:
    snapshot = project.snapshots.filter(name=name).first() if _NAME.fullmatch(name) else None
    if snapshot is None:
        known = ", ".join(project.snapshots.order_by("-pk").values_list("name", flat=True)[:20])
        raise NotFoundError(f"There is no snapshot “{name}”. Snapshots: {known or 'none yet'}.")
    return snapshot


def file_name_of(snapshot: Snapshot) -> str:
    return f"{snapshot.project.slug}-{snapshot.name}{EXPORTERS[snapshot.format].suffix}"


def chunks_of(snapshot: Snapshot) -> Iterator[bytes]:
    """Raise at once if the file is missing, and before its last chunk if it was changed."""
    if not snapshot.sha256:
        raise ConflictError(f"“{snapshot.name}” is not made yet: see job {snapshot.job_id}.")
    if not default_storage.exists(snapshot.path):
        raise ConflictError(f"The file of “{snapshot.name}” is missing from storage.")
    chunks = _verified(default_storage.open(snapshot.path), snapshot)
    note = partial(_record, snapshot, "snapshot_downloaded", "Downloaded")
    return audit_log.recorded_when_read(chunks, note)


def _record(snapshot: Snapshot, action: str, verb: str) -> None:
    audit_log.record(
        snapshot.project,
        "exports",
        action,
        f"{verb} the snapshot {snapshot.name}.",
        format=snapshot.format,
        options=snapshot.options,
        sha256=snapshot.sha256,
    )


def _verified(file: IO[bytes], snapshot: Snapshot) -> Iterator[bytes]:
    digest, held = hashlib.sha256(), b""
    with file:
        while chunk := file.read(_CHUNK_BYTES):
            yield held
            digest.update(held := chunk)
    if digest.hexdigest() != snapshot.sha256:
        raise ConflictError(f"The file of “{snapshot.name}” has been changed in storage.")
    yield held
