from annotate.errors import UserError
from inference.errors import UnavailableError


class StorageError(UserError):
    """Storage refuses, and will until someone mends the cause."""

    status = 503


class OutageError(StorageError, UnavailableError):
    """Storage may work again soon, so a job is tried again."""
