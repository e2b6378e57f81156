"""The backup file: a zip of one JSON Lines file a table, the stored files, and a manifest."""

import hashlib
import zipfile
import zlib
from collections.abc import Iterable
from datetime import datetime
from pathlib import PurePosixPath, PureWindowsPath

import msgspec
from django.core.files.storage import Storage
from msgspec import Struct

from annotate import storage
from annotate.errors import InvalidError

FORMAT = 1
MANIFEST = "manifest.json"
# The folders of the zip: rows, uploads and snapshots, and the reward models.
TABLES, FILES, MODELS = "tables", "files", "models"
CHUNK = 1 << 20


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


class _Stamp(Struct):
    format: int


def add(archive: zipfile.ZipFile, manifest: Manifest, name: str, chunks: Iterable[bytes]) -> None:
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


def verified(archive: zipfile.ZipFile) -> Manifest:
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
    if msgspec.json.decode(content, type=_Stamp).format > FORMAT:
        raise InvalidError("A newer Steplabel made this backup. Upgrade, and then restore it.")
    return msgspec.json.decode(content, type=Manifest)


def _stays_inside(name: str) -> bool:
    folder, *parts = PureWindowsPath(name).parts or [""]
    is_plain = bool(parts) and ".." not in parts and str(PurePosixPath(name)) == name
    return is_plain and folder in (TABLES, FILES, MODELS)
