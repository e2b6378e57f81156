"""Where uploads, snapshots and models are kept."""

from pathlib import Path
from typing import Any

import environ


def backends(env: environ.Env, home: Path) -> dict[str, dict[str, Any]]:
    return {"default": {"BACKEND": "django.core.files.storage.FileSystemStorage"}}
