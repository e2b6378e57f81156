"""Transactions, read snapshots and locks that behave alike on SQLite and PostgreSQL."""

import errno
import fcntl
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from django.conf import settings
from django.db import (
    DatabaseError,
    InterfaceError,
    OperationalError,
    connection,
    models,
    transaction,
)

from annotate import schema

# What long work opens for each of its commits: `write_transaction`, or a job's own.
Transaction = Callable[[], AbstractContextManager[object]]

_BULK_PRAGMAS = {"cache_size": -24_000, "wal_autocheckpoint": 16_000}  # kB, and pages
_NO_ROOM = ("disk is full", "No space left on device", "disk I/O error")
_writer = threading.Lock()


@contextmanager
def write_transaction() -> Iterator[None]:
    """Open a write transaction. Keep it short: on SQLite every other writer waits.

    SQLite's own waiting is a poll with growing sleeps, in which a writer can starve for seconds.
    Locks that the operating system hands over wake the next writer at once.
    """
    if connection.vendor != "sqlite" or connection.in_atomic_block:
        with transaction.atomic():
            yield
        return
    with ExitStack() as locks:
        locks.enter_context(_writer)
        locks.enter_context(_file_lock(settings.HOME / "write.lock"))
        with transaction.atomic():
            # First in line, so that other commit hooks can write, or wait on a broker.
            transaction.on_commit(locks.close)
            yield


@contextmanager
def read_snapshot() -> Iterator[None]:
    """Make every query in the block see the database as it stood at the first one.

    No writer waits for it, and a write inside it fails. Inside a transaction it changes nothing.
    A generator that yields from inside the block goes through `streaming.read_ahead`.
    """
    if connection.in_atomic_block:
        yield
    elif connection.vendor == "postgresql":
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            yield
    else:
        _set_pragmas({"query_only": 1})
        # In autocommit `atomic` takes the write lock. Without, it only sets a savepoint.
        transaction.set_autocommit(False)
        try:
            with transaction.atomic():
                yield
        finally:
            transaction.rollback()
            transaction.set_autocommit(True)
            _set_pragmas({"query_only": 0})


@contextmanager
def bulk_pragmas() -> Iterator[None]:
    """Each batch of an import touches pages all over the indexes of digests.

    A larger cache and rarer checkpoints spare SQLite from reading and copying them again and again.
    """
    if connection.vendor != "sqlite":
        yield
        return
    with connection.cursor() as cursor:
        usual = {name: cursor.execute(f"PRAGMA {name}").fetchone()[0] for name in _BULK_PRAGMAS}
    try:
        _set_pragmas(_BULK_PRAGMAS)
        yield
    finally:
        if not connection.needs_rollback:
            _set_pragmas(usual)


def prepare() -> Path | None:
    """Create the database, or bring it up to date. Return the copy from before that, if any."""
    with migration_lock():
        return schema.bring_up_to_date()


@contextmanager
def migration_lock() -> Iterator[None]:
    """Keep every command that starts meanwhile waiting, on any machine."""
    with _file_lock(settings.HOME / "migrate.lock"), _lock_across_machines():
        yield


def refresh_statistics(*tables: type[models.Model]) -> None:
    """Until PostgreSQL notices that a table has grown, it sorts it whole in place of an index."""
    if connection.vendor == "postgresql":
        names = ", ".join(connection.ops.quote_name(each._meta.db_table) for each in tables)
        with connection.cursor() as cursor:
            cursor.execute(f"ANALYZE (SKIP_LOCKED) {names}")


def _set_pragmas(values: dict[str, int]) -> None:
    with connection.cursor() as cursor:
        for name, value in values.items():
            cursor.execute(f"PRAGMA {name}={value}")


@contextmanager
def _lock_across_machines() -> Iterator[None]:
    if connection.vendor != "postgresql":
        yield
        return
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_lock(hashtext('steplabel migration'))")
    try:
        yield
    finally:
        with suppress(DatabaseError), connection.cursor() as cursor:
            cursor.execute("SELECT pg_advisory_unlock(hashtext('steplabel migration'))")


@contextmanager
def _file_lock(path: Path) -> Iterator[None]:
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def outage_message(error: BaseException | None) -> str | None:
    """Return a message that anyone may read, if the error is a full disk or a database outage."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "The server's disk is full."
    if not isinstance(error, OperationalError | InterfaceError):
        return None
    if any(sign in str(error) for sign in _NO_ROOM):
        return "The database's disk is full, or failing."
    return "The database does not answer."
