"""Put a backup in place of all that a site holds."""

import hashlib
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
from django.contrib.sessions.models import Session
from django.core.files import File
from django.core.management.color import no_style
from django.db import connection, models

from annotate import schema, storage
from annotate.backups import archive
from annotate.backups.archive import Manifest, Table
from annotate.db import in_bulk, insert, refresh_statistics, writing
from annotate.errors import InvalidError
from annotate.formats.batching import bounded_batches
from annotate.models import ModelServer, Presence, Project, User
from inference.reward.manifest import FILE_NAME

_BATCH_ROWS, _BATCH_BYTES = 2000, 4_000_000


@contextmanager
def opened(path: Path) -> Iterator[tuple[zipfile.ZipFile, Manifest]]:
    """Yield a backup that is whole, and that this program can restore."""
    try:
        packed = zipfile.ZipFile(path)
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        raise InvalidError(f"{path} is not a Steplabel backup, or it is cut short.") from None
    with packed:
        manifest = archive.verified(packed)
        if not schema.is_known(manifest.migration):
            raise InvalidError(
                f"A newer Steplabel ({manifest.steplabel[:40]}) made this backup. "
                "Upgrade, and then restore it."
            )
        yield packed, manifest


def holds_data() -> bool:
    return any(model._base_manager.exists() for model in (Project, User, ModelServer))


def holds_other_models(manifest: Manifest) -> bool:
    """Storage may be another site's, though this database is empty."""
    for name in storage.names_in(storage.models()):
        if name.endswith(f"/{FILE_NAME}"):
            with storage.models().open(name) as file:
                digest = hashlib.sha256(file.read()).hexdigest()
            if digest != manifest.sha256.get(f"{archive.MODELS}/{name}"):
                return True
    return False


@in_bulk()
def restore(packed: zipfile.ZipFile, manifest: Manifest, advance: Callable[[str], None]) -> None:
    """The rows go into the schema that they came from, and the usual migrations bring them on."""
    if manifest.migration != schema.current():
        with writing():
            _empty()
        schema.migrate(manifest.migration)
    tables = schema.models_at(manifest.migration)
    with writing():
        _empty()
        for name, table in manifest.tables.items():
            advance(name)
            _load(packed, name, tables[name], table)
        with connection.cursor() as cursor:
            for statement in connection.ops.sequence_reset_sql(no_style(), [*tables.values()]):
                cursor.execute(statement)
        _put_files(packed, manifest, advance)
    refresh_statistics(*tables.values())
    schema.migrate()
    with writing():
        Presence.objects.all().delete()  # those were the other site's workers


def remove_other_models(manifest: Manifest) -> None:
    """A folder is named for its project and version, so a former one would be taken for ours."""
    for name in list(storage.names_in(storage.models())):
        if f"{archive.MODELS}/{name}" not in manifest.sha256:
            storage.models().delete(name)


def _empty() -> None:
    """Sessions go too: they name users by ids that may now be other people's."""
    tables = [model._meta.db_table for model in schema.models_at(schema.current()).values()]
    tables.append(Session._meta.db_table)
    connection.ops.execute_sql_flush(connection.ops.sql_flush(no_style(), tables))


def _load(packed: zipfile.ZipFile, name: str, model: type[models.Model], table: Table) -> None:
    from_text = {
        field.attname: field.to_python
        for field in model._meta.fields
        if isinstance(field, models.DateTimeField | models.UUIDField)
    }

    def row_of(line: bytes) -> dict[str, Any]:
        row = dict(zip(table.columns, msgspec.json.decode(line), strict=True))
        return row | {column: read(row[column]) for column, read in from_text.items()}

    with packed.open(archive.table_file(name)) as lines:
        for batch in bounded_batches(lines, len, _BATCH_ROWS, _BATCH_BYTES):
            insert(model, list(map(row_of, batch)))


def _put_files(packed: zipfile.ZipFile, manifest: Manifest, advance: Callable[[str], None]) -> None:
    """Nothing is deleted here, so a restore that fails costs no file."""
    stores = archive.stores()
    for name in manifest.sha256:
        folder, _, path = name.partition("/")
        if folder in stores:
            advance(name)
            with packed.open(name) as member:
                stores[folder].save(path, File(member))
