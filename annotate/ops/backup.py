"""Back up a whole site into one file, while people go on working.

The file is a zip of one JSON Lines file a table, the stored files, and a manifest.
"""

import hashlib
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from importlib.metadata import version
from pathlib import PurePosixPath, PureWindowsPath
from typing import IO

import msgspec
from django.core.files.storage import Storage
from django.db import models
from django.db.models import Max
from django.utils import timezone
from msgspec import Struct

from annotate import schema, storage
from annotate.db import read_snapshot
from annotate.errors import InvalidError
from annotate.models import Image, ModelVersion, Snapshot
from annotate.ops import staging
from annotate.reward_models import model_files
from annotate.storage import ownership
from annotate.traces import images
from annotate.traces.load import PAGE, PAGE_CHARACTERS, length_of
from annotate.words import pluralize
from inference.reward.loader import MANIFEST_FILE

FORMAT = 1
MANIFEST = "manifest.json"
# The folders of the zip: rows, uploads and snapshots, and the reward models.
TABLES, FILES, MODELS = "tables", "files", "models"
CHUNK = 1 << 20
_COUNTED_MODELS = ("project", "trace", "annotation", "user")
# Large, and worked out again when it is next needed.
_LEFT_OUT = "tracefeatures"


class Table(Struct):
    columns: list[str]
    rows: int


class Manifest(Struct):
    """`migration` names the schema that the rows are in. `tables` go by their model's name."""

    format: int
    steplabel: str
    migration: str
    made_at: datetime
    tables: dict[str, Table] = {}
    sha256: dict[str, str] = {}
    # Files that the rows name, and that storage did not have.
    lacking: list[str] = []
    # The id of the database that it was made from.
    database: str = ""

    def rows(self, model: str) -> int:
        return self.tables[model].rows if model in self.tables else 0

    def counts(self) -> dict[str, int]:
        counts = {f"{model}s": self.rows(model) for model in _COUNTED_MODELS}
        return counts | {"files": sum(not name.startswith(f"{TABLES}/") for name in self.sha256)}

    def describe(self) -> str:
        return ", ".join(pluralize(count, noun[:-1]) for noun, count in self.counts().items())


class _FormatOnly(Struct):
    format: int


def _add_member(
    archive: zipfile.ZipFile, manifest: Manifest, name: str, chunks: Iterable[bytes]
) -> None:
    digest = hashlib.sha256()
    with archive.open(name, "w", force_zip64=True) as member:
        for chunk in chunks:
            digest.update(chunk)
            member.write(chunk)
    manifest.sha256[name] = digest.hexdigest()


def stores() -> dict[str, Storage]:
    """The storage that each of the zip's other folders stands for."""
    return {FILES: storage.files(), MODELS: storage.models()}


def table_file(model: str) -> str:
    return f"{TABLES}/{model}.jsonl"


def verify(archive: zipfile.ZipFile) -> Manifest:
    """Read every byte before anything is changed."""
    name = MANIFEST
    try:
        manifest = _manifest(archive.read(MANIFEST))
        for name in {*manifest.sha256, *map(table_file, manifest.tables)}:
            if not _stays_inside(name):
                raise InvalidError(f"The backup names a file outside its folders: {name[:200]}")
            with archive.open(name) as member:
                if hashlib.file_digest(member, "sha256").hexdigest() != manifest.sha256[name]:  # type: ignore[call-overload]
                    raise zipfile.BadZipFile
    except KeyError:
        raise InvalidError(f"This is no whole Steplabel backup: it lacks {name[:200]}.") from None
    except _DAMAGE:
        raise InvalidError(f"The backup is damaged, in {name[:200]}. Use another copy.") from None
    return manifest


# A changed byte in a header can ask for any method, a password or a place outside the file.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)


def _manifest(content: bytes) -> Manifest:
    if msgspec.json.decode(content, type=_FormatOnly).format > FORMAT:
        raise InvalidError("A newer Steplabel made this backup. Upgrade, and then restore it.")
    return msgspec.json.decode(content, type=Manifest)


def _stays_inside(name: str) -> bool:
    folder, *parts = PureWindowsPath(name).parts or [""]
    is_plain = bool(parts) and ".." not in parts and str(PurePosixPath(name)) == name
    return is_plain and folder in (TABLES, FILES, MODELS)


def _needed_files() -> Iterator[str]:
    """Yield the backup's names for the files that rows refer to and nothing could make again.

    A model's manifest is written last, so it stands for the whole model.
    """
    snapshots = Snapshot.objects.filter(project__deleted_at=None).exclude(path="")
    yield from (f"{FILES}/{path}" for path in snapshots.values_list("path", flat=True))
    shown = Image.objects.filter(project__deleted_at=None).values_list("project", "name")
    yield from (f"{FILES}/{images.path_of(*each)}" for each in shown.iterator())
    trained = ModelVersion.objects.filter(project__deleted_at=None, origin__isnull=True)
    for model in trained.exclude(finished_at=None).select_related("project").defer("losses"):
        yield f"{MODELS}/{model_files.stored_as(model)}/{MANIFEST_FILE}"


def missing_files() -> list[str]:
    places = ((name, *name.split("/", 1)) for name in _needed_files())
    return [name for name, folder, path in places if not stores()[folder].exists(path)]


def describe_missing(lacking: Sequence[str]) -> str:
    files = pluralize(len(lacking), "stored file")
    return f"{files} of snapshots, images or models, such as {lacking[0]}"


def write_backup(file: IO[bytes], advance: Callable[[str], None]) -> Manifest:
    """The rows are of one moment. Files follow them, for a file is whole before a row names it."""

    def add_files(folder: str, within: str = "") -> None:
        store = stores()[folder]
        for path in (within + each for each in storage.names_in(store, within.rstrip("/"))):
            name = f"{folder}/{path}"
            if name not in manifest.sha256 and not path.startswith(staging.PREFIX):
                advance(name)
                # An upload or a checkpoint may be deleted meanwhile.
                with suppress(FileNotFoundError), store.open(path) as source:
                    chunks = iter(partial(source.read, CHUNK), b"")
                    _add_member(packed, manifest, name, chunks)

    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as packed:
        migration = schema.current()
        manifest = Manifest(FORMAT, version("steplabel"), migration, timezone.now())
        manifest.database = ownership.database_id()
        # An import that ends while the rows are read deletes the upload that they still name.
        add_files(FILES, "uploads/")
        with read_snapshot():
            manifest.made_at = timezone.now()
            for name, model in schema.models_at(migration).items():
                if name == _LEFT_OUT:
                    continue
                advance(name)
                table = manifest.tables[name] = Table([f.attname for f in model._meta.fields], 0)
                _add_member(packed, manifest, table_file(name), _lines(model, table))
            needed = list(_needed_files()) if migration == schema.newest() else []
        for folder in stores():
            add_files(folder)
        manifest.lacking = [name for name in needed if name not in manifest.sha256]
        packed.writestr(MANIFEST, msgspec.json.encode(manifest))
    return manifest


def _rows_at_once(model: type[models.Model]) -> int:
    """As many as fit in a page if all were as large as the largest."""
    texts = [
        f.name for f in model._meta.fields if isinstance(f, models.TextField | models.JSONField)
    ]
    largest = model._base_manager.aggregate(most=Max(length_of(*texts)))["most"] if texts else 0
    return max(1, min(PAGE, PAGE_CHARACTERS // (largest or 1)))


def _lines(model: type[models.Model], table: Table) -> Iterator[bytes]:
    rows = model._base_manager.order_by("pk").values_list(*table.columns)
    encoder, buffer = msgspec.json.Encoder(), bytearray()
    for row in rows.iterator(_rows_at_once(model)):
        encoder.encode_into(row, buffer, -1)
        buffer += b"\n"
        table.rows += 1
        if len(buffer) >= CHUNK:
            yield bytes(buffer)
            buffer.clear()
    yield bytes(buffer)
