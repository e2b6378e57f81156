"""The one folder of data."""

import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from django.core.exceptions import ImproperlyConfigured
from platformdirs import user_data_path


def prepared_home() -> Path:
    """Return the data folder, made if need be, with a secret key in it."""
    home = Path(os.environ.get("STEPLABEL_HOME") or user_data_path("steplabel", appauthor=False))
    home = home.expanduser().absolute()
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        _create_key(home / "secret-key")
    except OSError as error:
        raise ImproperlyConfigured(
            f"Cannot keep data in {home}: {error.strerror}. Set STEPLABEL_HOME to another folder."
        ) from None
    return home


def _create_key(path: Path) -> None:
    if path.exists():
        return
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
        draft.write(secrets.token_urlsafe(50))
        draft.flush()
        os.fsync(draft.fileno())
        # A link is whole or absent, and only the first of two racing processes makes it.
        with suppress(FileExistsError):
            os.link(draft.name, path)
