"""A version's files: where they are stored, how the model is loaded, and its download as a zip.

Where storage is a folder, a model is trained and read in place. With a bucket, this machine keeps
a cache of copies, and of the runs that it is training. Ids and numbers are reused after a restore
or a purge, so a cached folder's name depends on neither.
"""

import hashlib
import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from django.conf import settings
from django.core.files import File
from django.core.files.storage import FileSystemStorage
from django.http import StreamingHttpResponse
from django.utils.http import content_disposition_header

from annotate import audit_log, storage
from annotate.errors import ConflictError
from annotate.models import ModelVersion
from annotate.storage.folder import flush
from annotate.streaming import stream_zip
from inference.reward.features import FeatureReader, compute_features
from inference.reward.loader import MANIFEST_FILE, ModelSource, RewardModel, load, read_manifest
from training.data import TrainedOn

_KEPT_UNUSED_SECONDS = 24 * 60 * 60

_CHUNK_BYTES = 1 << 20


def states_cache() -> Path:
    return Path(settings.HOME, "cache", "step-states")


def stored_as(version: ModelVersion) -> str:
    # Two slugs may differ only in case, which some disks ignore.
    return f"{version.project_id}-{version.project.slug}/{version.name}"


def snapshot_of(version: ModelVersion) -> str:
    return f"{stored_as(version)}.snapshot.jsonl.gz"


def folder_of(version: ModelVersion) -> Path:
    """Where a version is made."""
    if _is_in_place():
        return Path(storage.models().path(stored_as(version)))
    return _training_dir(version)


def publish(version: ModelVersion, announce: Callable[[str], None]) -> None:
    """Put what was made into storage. `announce` is called for each file, and may raise."""
    store, folder = storage.models(), folder_of(version)
    # The manifest goes last, so a folder that has one is whole.
    names = sorted(_file_names(folder), key=lambda name: name == MANIFEST_FILE)
    for name in names:
        flush(folder / name)
    if _is_in_place():
        return
    announce("the model")
    store.delete(f"{stored_as(version)}/{MANIFEST_FILE}")
    storage.clear(store, stored_as(version))  # of an attempt that was cut off
    for name in names:
        announce(name)
        with (folder / name).open("rb") as file:
            store.save(f"{stored_as(version)}/{name}", File(file))


def is_external(version: ModelVersion) -> bool:
    """Of ready-made models only Steplabel's own are copied in. The rest stay where they are."""
    return bool(version.origin) and not any(storage.names_in(storage.models(), stored_as(version)))


def check_files(version: ModelVersion) -> None:
    if not (
        is_external(version) or storage.models().exists(f"{stored_as(version)}/{MANIFEST_FILE}")
    ):
        raise ConflictError(
            f"The files of {version.name} are not in storage. The site and its workers must share "
            "STEPLABEL_STORAGE, or the data folder."
        )


def local_folder(version: ModelVersion) -> Path:
    check_files(version)
    if _is_in_place() or not version.finished_at:
        return folder_of(version)
    try:
        return _cached_copy(version, stored_as(version))
    except OSError as error:
        raise storage.OutageError(
            f"{version.name} could not be copied to this machine's data folder: "
            f"{error.strerror or error}"
        ) from None


def is_quick(version: ModelVersion) -> bool:
    """One that was trained elsewhere says so only in its manifest."""
    if not version.origin or is_external(version):
        return version.preset == "quick"
    return read_manifest(local_folder(version) / MANIFEST_FILE).settings.get("preset") == "quick"


def load_model(
    version: ModelVersion, *, keeps_states: bool = True, features: FeatureReader = compute_features
) -> RewardModel:
    """Turn off `keeps_states` for traces that never recur, as a policy's, or they fill the disk."""
    kept = states_cache() if keeps_states else None
    if is_external(version):
        return load(ModelSource(**version.origin, cache=kept))
    return load(ModelSource(str(local_folder(version)), cache=kept, features=features))


def trained_on(version: ModelVersion) -> TrainedOn:
    return TrainedOn(
        Path(version.origin["name"]) if is_external(version) else local_folder(version)
    )


def remove(version: ModelVersion) -> None:
    """Copies go when their machine next prunes its cache and finds the row gone."""
    storage.clear(storage.models(), stored_as(version))
    storage.models().delete(snapshot_of(version))


def _is_in_place() -> bool:
    return isinstance(storage.models(), FileSystemStorage)


def download_response(version: ModelVersion) -> StreamingHttpResponse:
    disposition = content_disposition_header(True, f"{_name_of(version)}.zip")
    headers = {"Content-Type": "application/zip", "Content-Disposition": disposition}
    return StreamingHttpResponse(zipped(version), headers=headers)


def zipped(version: ModelVersion) -> Iterator[bytes]:
    """Missing files fail now, not mid-stream."""
    if is_external(version):
        raise ConflictError(f"{version.name} is ready-made, and has no files here: {version.base}.")
    check_files(version)
    store, folder = storage.models(), stored_as(version)
    files = {name: f"{folder}/{name}" for name in storage.names_in(store, folder)}
    if store.exists(snapshot_of(version)):
        files["snapshot.jsonl.gz"] = snapshot_of(version)
    chunks = stream_zip(
        (f"{_name_of(version)}/{name}", _chunks(path)) for name, path in files.items()
    )
    summary = f"Downloaded model {version.name}, with the labels that it learnt from."
    note = partial(audit_log.record, version.project, "exports", "model_downloaded", summary)
    return audit_log.recorded_when_read(chunks, note)


def _name_of(version: ModelVersion) -> str:
    return f"{version.project.slug}-{version.name}"


def _chunks(path: str) -> Iterator[bytes]:
    with storage.models().open(path) as file:
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk


def _training_dir(version: ModelVersion) -> Path:
    return _cache_root() / _training_dir_name(version.created_at)


def _cached_copy(version: ModelVersion, stored: str) -> Path:
    """Return a copy of the folder `stored`. It takes its name only when it is whole."""
    names = list(storage.names_in(storage.models(), stored))
    with storage.models().open(f"{stored}/{MANIFEST_FILE}") as manifest:
        copy = _copy_of(version, names, manifest.read())
    with suppress(FileNotFoundError):
        os.utime(copy)
    prune_cache()
    if not copy.is_dir():
        draft = copy.with_suffix(f".{secrets.token_hex(4)}")
        try:
            for name in names:
                _fetch(f"{stored}/{name}", draft, name)
            _move_into_place(draft, copy)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return copy


def keep_in_cache(version: ModelVersion) -> None:
    """The machine that made a version need not fetch it."""
    made = _training_dir(version)
    with suppress(OSError):
        os.utime(made)
        _move_into_place(
            made, _copy_of(version, _file_names(made), (made / MANIFEST_FILE).read_bytes())
        )
    prune_cache()


def prune_cache() -> None:
    """Drop what belongs to no version, and copies that have long been unused. Checkpoints stay."""
    folders = list(_cache_root().glob("*"))  # first, or a version made meanwhile would seem gone
    if not folders:
        return
    versions = list(ModelVersion.objects.values_list("created_at", "finished_at"))
    known = {_stamp(created) for created, _ in versions}
    running = {_training_dir_name(created) for created, finished in versions if not finished}
    for folder in folders:
        with suppress(OSError):  # another process is pruning too
            is_idle = time.time() - folder.stat().st_mtime > _KEPT_UNUSED_SECONDS
            if folder.name not in running and (is_idle or folder.name.split("-")[0] not in known):
                # Renamed first, so that half of it never passes for a model.
                shutil.rmtree(folder.rename(_cache_root() / f"old-{secrets.token_hex(4)}"))


def _file_names(folder: Path) -> list[str]:
    return [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]


def _cache_root() -> Path:
    return Path(settings.HOME, "cache", "models")


def _stamp(created_at: datetime) -> str:
    return f"{created_at.astimezone(UTC):%Y%m%d%H%M%S%f}"


def _training_dir_name(created_at: datetime) -> str:
    return f"{_stamp(created_at)}-training"


def _copy_of(version: ModelVersion, names: list[str], manifest: bytes) -> Path:
    facts = (version.finished_at and _stamp(version.finished_at), sorted(names), manifest)
    digest = hashlib.blake2b(repr(facts).encode(), digest_size=8).hexdigest()
    return _cache_root() / f"{_stamp(version.created_at)}-{digest}"


def _fetch(stored: str, folder: Path, name: str) -> None:
    path = folder / name
    if not path.resolve().is_relative_to(folder.resolve()):
        raise storage.StorageError(f"Storage holds a file outside its model's folder: {stored}")
    path.parent.mkdir(parents=True, exist_ok=True)
    with storage.models().open(stored) as source, path.open("wb") as file:
        shutil.copyfileobj(source, file)
    flush(path)


def _move_into_place(draft: Path, copy: Path) -> None:
    try:
        draft.rename(copy)
    except OSError:
        if not copy.is_dir():  # otherwise another process was first
            raise
