"""Make a backup, while people go on working."""

import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from typing import IO

import msgspec
from django.db import models
from django.utils import timezone

from annotate import schema, storage
from annotate.backups import archive, inventory
from annotate.backups.archive import Manifest, Table
from annotate.db import read_snapshot

_ROWS_AT_ONCE = 200


def write(file: IO[bytes], advance: Callable[[str], None]) -> Manifest:
    """The rows are of one moment. Files follow them, for a file is whole before a row names it."""
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as packed:
        with read_snapshot():
            migration = schema.current()
            manifest = Manifest(archive.FORMAT, version("steplabel"), migration, timezone.now())
            for name, model in schema.models_at(migration).items():
                advance(name)
                table = manifest.tables[name] = Table([f.attname for f in model._meta.fields], 0)
                archive.add(packed, manifest, archive.table_file(name), _lines(model, table))
            needed = list(inventory.needed()) if migration == schema.newest() else []
        for folder, store in archive.stores().items():
            for path in storage.names_in(store):
                advance(name := f"{folder}/{path}")
                # An upload or a checkpoint may be deleted meanwhile.
                with suppress(FileNotFoundError), store.open(path) as source:
                    chunks = iter(partial(source.read, archive.CHUNK), b"")
                    archive.add(packed, manifest, name, chunks)
        manifest.lacking = [name for name in needed if name not in manifest.sha256]
        packed.writestr(archive.MANIFEST, msgspec.json.encode(manifest))
    return manifest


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
