"""Imports that a worker does: the file waits in storage until its job is done."""

import secrets
from typing import IO, cast

import msgspec
from django.core.files import File
from django.core.files.storage import default_storage
from msgspec import Struct

from annotate.corpus.importing import Importer, ImportOptions, new_import
from annotate.corpus.report import ImportReport
from annotate.db import writing
from annotate.errors import InvalidError
from annotate.jobs import lifecycle
from annotate.jobs.shift import Shift
from annotate.models import Batch, Import, Job, Project, User

KIND = "import"


class _Upload(Struct):
    path: str
    import_id: int
    options: ImportOptions
    batches_stored: int = 0


def queue_import(
    project: Project, stream: IO[bytes], name: str, options: ImportOptions, user: User | None = None
) -> Job:
    path = default_storage.save(f"uploads/{secrets.token_hex(16)}", File(stream))
    with writing():
        run = new_import(project, name, user)
        run.job = lifecycle.add(
            Job(
                project=project,
                user=user,
                kind=KIND,
                title=f"Import {run.file_name}",
                unit="byte",
                total=default_storage.size(path),
                arguments=msgspec.to_builtins(_Upload(path, run.pk, options)),
            )
        )
        run.save(update_fields=["job"])
    return run.job


def work(shift: Shift, whole: Batch) -> None:
    """Each batch of records is committed with the report so far, and a retry starts after it."""
    upload = msgspec.convert(shift.job.arguments, _Upload)
    if not default_storage.exists(upload.path):
        raise InvalidError(
            "The worker cannot see the uploaded file. Share the data folder with it."
        )
    importer = Importer(Import.objects.get(pk=upload.import_id), upload.options)
    with default_storage.open(upload.path) as file:
        batches = importer.batches(cast(IO[bytes], file.file))
        for _ in range(upload.batches_stored):
            next(batches)
        if upload.batches_stored:
            importer.report.restore(msgspec.convert(shift.job.result, ImportReport))
        for records in batches:
            with shift.committing() as job:
                importer.store(records)
                upload.batches_stored += 1
                job.done = job.total if file.closed else file.tell()  # reading ends by closing it
                job.result = msgspec.to_builtins(importer.report)
                Job.objects.filter(pk=job.pk).update(arguments=msgspec.to_builtins(upload))
                if job.state != Job.State.ACTIVE:
                    importer.announce()
                    return
    with shift.committing() as job:
        importer.finish()
        job.done, job.result = job.total, msgspec.to_builtins(importer.report)
        shift.finish(whole)
    default_storage.delete(upload.path)
