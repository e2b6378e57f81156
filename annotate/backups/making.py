"""Make a backup, while people go on working."""

import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import IO, Any

import msgspec
from django.conf import settings
from django.core.files.storage import default_storage
from django.db import connection, models, transaction
from django.utils import timezone

from annotate import schema
from annotate.backups import archive
from annotate.backups.archive import Manifest, Table

_ROWS_AT_ONCE = 200


def write(file: IO[bytes], advance: Callable[[str], None]) -> Manifest:
    """The rows are of one moment. Files follow them, for a file is whole before a row names it."""
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as packed:
        with _one_moment():
            migration = schema.current()
            manifest = Manifest(archive.FORMAT, version("steplabel"), migration, timezone.now())
            for name, model in schema.models_at(migration).items():
                advance(name)
                table = manifest.tables[name] = Table([f.attname for f in model._meta.fields], 0)
                archive.add(packed, manifest, archive.table_file(name), _lines(model, table))
        for name, open_it in (*_stored_files(), *_model_files()):
            advance(name)
            # An upload or a checkpoint may be deleted meanwhile.
            with suppress(FileNotFoundError), open_it() as source:
                archive.add(packed, manifest, name, iter(partial(source.read, archive.CHUNK), b""))
        packed.writestr(archive.MANIFEST, msgspec.json.encode(manifest))
    return manifest


@contextmanager
def _one_moment() -> Iterator[None]:
    """Neither database makes a writer wait for this."""
    if connection.vendor == "postgresql":
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            yield
        return
    with connection.cursor() as cursor:
        cursor.execute("BEGIN DEFERRED")  # Django's own would take the write lock
        try:
            yield
        finally:
            cursor.execute("ROLLBACK")


def _lines(model: type[models.Model], table: Table) -> Iterator[bytes]:
    rows = model._base_manager.order_by("pk").values_list(*table.columns)
    encoder, buffer = msgspec.json.Encoder(), bytearray()
    for row in rows.iterator(_ROWS_AT_ONCE):
        encoder.encode_into(row, buffer, -1)
        buffer += b"\n"
        table.rows += 1
        if len(buffer) >= archive.CHUNK:
            yield bytes(buffer)
            buffer.clear()
    yield bytes(buffer)


def _stored_files(folder: str = "") -> Iterator[tuple[str, Callable[[], Any]]]:
    try:
        folders, names = default_storage.listdir(folder)
    except FileNotFoundError:
        return
    for name in sorted(names):
        yield f"{archive.FILES}/{folder}{name}", partial(default_storage.open, folder + name)
    for name in sorted(folders):
        yield from _stored_files(f"{folder}{name}/")


def _model_files() -> Iterator[tuple[str, Callable[[], Any]]]:
    for path in sorted(Path(settings.HOME, archive.MODELS).rglob("*")):
        if path.is_file():
            yield path.relative_to(settings.HOME).as_posix(), partial(path.open, "rb")
