"""Where a version's files are, and how it is opened from them.

Where storage is a folder, a model is trained and read in place. A bucket is reached by way of
this machine's `cache`.
"""

from collections.abc import Callable
from pathlib import Path

from django.conf import settings
from django.core.files import File
from django.core.files.storage import FileSystemStorage

from annotate import storage
from annotate.errors import ConflictError
from annotate.machine.reward import cache
from annotate.models import ModelVersion
from annotate.storage.folder import flush
from inference.reward.loading import RewardModel, Source, load
from inference.reward.manifest import FILE_NAME
from training.provenance import TrainedOn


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
    return cache.workplace(version)


def publish(version: ModelVersion, announce: Callable[[str], None]) -> None:
    """Put what was made into storage. `announce` hears of each file, and may raise to stop it."""
    store, folder = storage.models(), folder_of(version)
    # The manifest goes last, so a folder that has one is whole.
    names = sorted(cache.names_in(folder), key=lambda name: name == FILE_NAME)
    for name in names:
        flush(folder / name)
    if _is_in_place():
        return
    announce("the model")
    store.delete(f"{stored_as(version)}/{FILE_NAME}")
    storage.clear(store, stored_as(version))  # of an attempt that was cut off
    for name in names:
        announce(name)
        with (folder / name).open("rb") as file:
            store.save(f"{stored_as(version)}/{name}", File(file))


def is_elsewhere(version: ModelVersion) -> bool:
    """Of ready-made models only Steplabel's own are copied in. The rest stay where they are."""
    return bool(version.origin) and not any(storage.names_in(storage.models(), stored_as(version)))


def check_files(version: ModelVersion) -> None:
    if not (is_elsewhere(version) or storage.models().exists(f"{stored_as(version)}/{FILE_NAME}")):
        raise ConflictError(
            f"The files of {version.name} are not in storage. The site and its workers must share "
            "STEPLABEL_STORAGE, or the data folder."
        )


def on_this_machine(version: ModelVersion) -> Path:
    check_files(version)
    if _is_in_place() or not version.finished_at:
        return folder_of(version)
    try:
        return cache.fetched(version, stored_as(version))
    except OSError as error:
        raise storage.OutageError(
            f"{version.name} could not be copied to this machine's data folder: "
            f"{error.strerror or error}"
        ) from None


def opened(version: ModelVersion, *, keeps_states: bool = True) -> RewardModel:
    """Traces that will never come again, as a policy's, would only fill the disk with states."""
    kept = states_cache() if keeps_states else None
    if is_elsewhere(version):
        return load(Source(**version.origin, cache=kept))
    return load(Source(str(on_this_machine(version)), cache=kept))


def trained_on(version: ModelVersion) -> TrainedOn:
    return TrainedOn(
        Path(version.origin["name"]) if is_elsewhere(version) else on_this_machine(version)
    )


def remove(version: ModelVersion) -> None:
    """Copies go when their machine next prunes its cache and finds the row gone."""
    storage.clear(storage.models(), stored_as(version))
    storage.models().delete(snapshot_of(version))


def _is_in_place() -> bool:
    return isinstance(storage.models(), FileSystemStorage)
