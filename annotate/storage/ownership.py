"""Storage belongs to one database.

Models are stored by project id and version number, and files that no row names are tidied away.
Two databases that shared a storage would overwrite and delete each other's files.
"""

from contextlib import suppress
from datetime import UTC
from pathlib import Path

from django.conf import settings
from django.core.files.base import ContentFile
from django.core.files.storage import FileSystemStorage, storages

from annotate import schema, storage
from annotate.errors import ConflictError

_FILE = "database-id"
_NOT_OURS = (
    "Storage belongs to another database, and the two would overwrite each other's files. Check "
    "DATABASE_URL, or give this site a STEPLABEL_HOME and a STEPLABEL_STORAGE of its own. If the "
    f"other database is no longer used, delete the file {_FILE} from storage."
)


def database_id() -> str:
    """A restore keeps the id of the database that it goes into."""
    return schema.created_at().astimezone(UTC).isoformat()


def claim() -> None:
    """Take storage that has no owner yet, and refuse another's. Labelling works without storage."""
    with suppress(storage.StorageError):
        if not _owner():
            take_over()
        elif belongs_to_another():
            raise ConflictError(_NOT_OURS)


def belongs_to_another() -> bool:
    return _owner() not in ("", database_id())


def is_in_data_folder() -> bool:
    store = storages["root"]
    return isinstance(store, FileSystemStorage) and Path(store.location) == settings.HOME


def take_over() -> None:
    storages["root"].save(_FILE, ContentFile(database_id().encode()))


def _owner() -> str:
    try:
        with storages["root"].open(_FILE) as file:
            return str(file.read().decode(errors="replace").strip())
    except FileNotFoundError:
        return ""
