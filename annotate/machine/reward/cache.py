"""This machine's copies of models that are kept in a bucket, and the runs that it is training.

Ids and numbers come round again after a restore or a purge, so a folder's name rests on neither.
"""

import hashlib
import os
import secrets
import shutil
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from django.conf import settings

from annotate import storage
from annotate.models import ModelVersion
from annotate.storage.folder import flush
from inference.reward.manifest import FILE_NAME

_KEPT_UNUSED_SECONDS = 24 * 60 * 60


def workplace(version: ModelVersion) -> Path:
    return _root() / _workplace_name(version.created_at)


def fetched(version: ModelVersion, stored: str) -> Path:
    """Return a copy of the folder `stored`. It takes its name only when it is whole."""
    names = list(storage.names_in(storage.models(), stored))
    with storage.models().open(f"{stored}/{FILE_NAME}") as manifest:
        copy = _copy_of(version, names, manifest.read())
    with suppress(FileNotFoundError):
        os.utime(copy)
    prune()
    if not copy.is_dir():
        draft = copy.with_suffix(f".{secrets.token_hex(4)}")
        try:
            for name in names:
                _fetch(f"{stored}/{name}", draft, name)
            _settle(draft, copy)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return copy


def keep(version: ModelVersion) -> None:
    """The machine that made a version need not fetch it."""
    made = workplace(version)
    with suppress(OSError):
        os.utime(made)
        _settle(made, _copy_of(version, names_in(made), (made / FILE_NAME).read_bytes()))
    prune()


def prune() -> None:
    """Drop what belongs to no version, and copies that have lain unused. Checkpoints stay."""
    folders = list(_root().glob("*"))  # first, or a version made meanwhile would seem gone
    if not folders:
        return
    versions = list(ModelVersion.objects.values_list("created_at", "finished_at"))
    known = {_stamp(created) for created, _ in versions}
    running = {_workplace_name(created) for created, finished in versions if not finished}
    for folder in folders:
        with suppress(OSError):  # another process is pruning too
            is_idle = time.time() - folder.stat().st_mtime > _KEPT_UNUSED_SECONDS
            if folder.name not in running and (is_idle or folder.name.split("-")[0] not in known):
                # Renamed first, so that half of it never passes for a model.
                shutil.rmtree(folder.rename(_root() / f"old-{secrets.token_hex(4)}"))


def names_in(folder: Path) -> list[str]:
    return [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]


def _root() -> Path:
    return Path(settings.HOME, "cache", "models")


def _stamp(created_at: datetime) -> str:
    return f"{created_at.astimezone(UTC):%Y%m%d%H%M%S%f}"


def _workplace_name(created_at: datetime) -> str:
    return f"{_stamp(created_at)}-training"


def _copy_of(version: ModelVersion, names: list[str], manifest: bytes) -> Path:
    facts = (version.finished_at and _stamp(version.finished_at), sorted(names), manifest)
    digest = hashlib.blake2b(repr(facts).encode(), digest_size=8).hexdigest()
    return _root() / f"{_stamp(version.created_at)}-{digest}"


def _fetch(stored: str, folder: Path, name: str) -> None:
    path = folder / name
    if not path.resolve().is_relative_to(folder.resolve()):
        raise storage.StorageError(f"Storage holds a file outside its model's folder: {stored}")
    path.parent.mkdir(parents=True, exist_ok=True)
    with storage.models().open(stored) as source, path.open("wb") as file:
        shutil.copyfileobj(source, file)
    flush(path)


def _settle(draft: Path, copy: Path) -> None:
    try:
        draft.rename(copy)
    except OSError:
        if not copy.is_dir():  # otherwise another process was first
            raise
