"""Where a version's files are, and how it is opened from them."""

import shutil
from pathlib import Path

from django.conf import settings

from annotate.errors import ConflictError
from annotate.models import ModelVersion
from inference.reward.loading import RewardModel, Source, load
from inference.reward.manifest import FILE_NAME


def states_cache() -> Path:
    return Path(settings.HOME, "cache", "step-states")


def folder_of(version: ModelVersion) -> Path:
    # Two slugs may differ only in case, which some disks ignore.
    project = f"{version.project_id}-{version.project.slug}"
    return Path(settings.HOME, "models", project, version.name)


def snapshot_of(version: ModelVersion) -> Path:
    return folder_of(version).with_suffix(".snapshot.jsonl.gz")


def is_elsewhere(version: ModelVersion) -> bool:
    """Of ready-made models only Steplabel's own are copied in. The rest stay where they are."""
    return bool(version.origin) and not folder_of(version).is_dir()


def check_files(version: ModelVersion) -> None:
    if not (is_elsewhere(version) or (folder_of(version) / FILE_NAME).is_file()):
        raise ConflictError(
            f"The files of {version.name} are not in the data folder, which the site and its "
            "workers must share."
        )


def opened(version: ModelVersion) -> RewardModel:
    if is_elsewhere(version):
        return load(Source(**version.origin, cache=states_cache()))
    check_files(version)
    return load(Source(str(folder_of(version)), cache=states_cache()))


def remove(version: ModelVersion) -> None:
    shutil.rmtree(folder_of(version), ignore_errors=True)
    snapshot_of(version).unlink(missing_ok=True)
