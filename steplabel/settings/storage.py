"""Where uploads, snapshots and models are kept."""

import re
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import environ
from django.core.exceptions import ImproperlyConfigured

Backends = dict[str, dict[str, Any]]

_FOLDER, _BUCKET = "annotate.storage.folder.Folder", "annotate.storage.bucket.Bucket"
# Each of Django's storages, and its folder. `root` has only the note of which database owns them.
_PARTS = {"default": "files", "models": "models", "root": ""}
_S3_ADDRESS = re.compile(r"s3://(?P<bucket>[\w.-]+)(?P<prefix>(/[\w-][\w.=-]*)*)/?", re.ASCII)


def backends(env: environ.Env, home: Path) -> Backends:
    place = env.str("STEPLABEL_STORAGE", "")
    if not place:
        return _in_folder(home) | {"default": {"BACKEND": _FOLDER}}  # which is MEDIA_ROOT
    if address := _S3_ADDRESS.fullmatch(place):
        return _in_bucket(env, **address.groupdict())
    folder = Path(place).expanduser()
    if not folder.is_absolute():
        raise ImproperlyConfigured(
            "STEPLABEL_STORAGE must look like s3://bucket/prefix, or be a folder's full path."
        )
    # To make it would hide a volume that is not mounted.
    if not folder.is_dir():
        raise ImproperlyConfigured(
            f"STEPLABEL_STORAGE names {folder}, which is not a folder. Mount it, or make it."
        )
    return _in_folder(folder)


def _in_folder(folder: Path) -> Backends:
    return {
        alias: {"BACKEND": _FOLDER, "OPTIONS": {"location": folder / part}}
        for alias, part in _PARTS.items()
    }


def _in_bucket(env: environ.Env, bucket: str, prefix: str) -> Backends:
    if not (find_spec("storages") and find_spec("boto3")):
        raise ImproperlyConfigured(
            "STEPLABEL_STORAGE names a bucket, which needs an extra: pip install '.[s3]'"
        )
    # boto3 reads the other AWS_ variables by itself.
    options = {
        "bucket_name": bucket,
        "region_name": env.str("AWS_REGION", "") or None,
        "endpoint_url": env.str("AWS_S3_ENDPOINT_URL", "") or None,
    }
    return {
        alias: {
            "BACKEND": _BUCKET,
            "OPTIONS": options | {"location": f"{prefix}/{part}".strip("/")},
        }
        for alias, part in _PARTS.items()
    }
