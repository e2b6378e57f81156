"""Which version the database is at, and moving it to another.

This is the one place that uses Django's migration loader, executor and recorder. Django does not
document them, but no command gives the models of an earlier schema or migrates inside a
transaction. The tests of backups fail if they change.
"""

import pkgutil
import sqlite3
from contextlib import closing
from datetime import datetime
from pathlib import Path

from django.apps import apps
from django.conf import settings
from django.core.management import call_command
from django.db import connection, models
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.recorder import MigrationRecorder
from django.utils import timezone

from annotate.errors import InvalidError

_APP = "annotate"


def current() -> str:
    """Return the name of the last migration applied. Names start with their number."""
    applied = MigrationRecorder(connection).applied_migrations()
    return max((name for app, name in applied if app == _APP), default="")


def created_at() -> datetime:
    applied: list[datetime] = [each.applied for each in MigrationRecorder(connection).migration_qs]
    return min(applied)


def newest() -> str:
    """Return the name of the last migration that this program has."""
    return max(str(name) for _, name in MigrationLoader(None).graph.leaf_nodes(_APP))


def is_known(migration: str) -> bool:
    return (_APP, migration) in MigrationLoader(None).graph.nodes


def models_at(migration: str) -> dict[str, type[models.Model]]:
    state = MigrationLoader(None).project_state((_APP, migration))
    return dict(sorted(state.apps.get_app_config(_APP).models.items()))


def bring_up_to_date() -> Path | None:
    """Return where a SQLite database was copied to first, if it had to change."""
    if _is_up_to_date():
        return None
    executor = MigrationExecutor(connection)
    graph, applied = executor.loader.graph, current()
    if applied and (_APP, applied) not in graph.nodes:
        raise InvalidError(
            f"A newer Steplabel has changed this database (migration {applied}), and this "
            "one could damage it. Upgrade Steplabel, or go back to a copy from before."
        )
    if not executor.migration_plan(graph.leaf_nodes()):
        return None
    copy = _copy_sqlite(applied) if applied and connection.vendor == "sqlite" else None
    migrate()
    return copy


def _is_up_to_date() -> bool:
    """Compare names alone, because loading the migrations would slow every command."""
    on_disk = {
        (app.label, module.name)
        for app in apps.get_app_configs()
        for module in pkgutil.iter_modules([Path(app.path, "migrations").as_posix()])
    }
    applied = MigrationRecorder(connection).applied_migrations()
    return on_disk <= applied.keys() and max(e for e in applied if e[0] == _APP) in on_disk


def migrate(to: str = "") -> None:
    target = [_APP, to] if to else []
    call_command("migrate", *target, verbosity=0, interactive=False, skip_checks=True)


def migrate_in_transaction(to: str) -> None:
    """On SQLite, foreign keys must have been switched off before the transaction began."""

    def check_constraints(action: str, *_: object) -> None:
        # PostgreSQL will not alter a table whose deferred checks are pending.
        if action in ("apply_start", "unapply_start") and connection.vendor == "postgresql":
            connection.check_constraints()

    MigrationExecutor(connection, check_constraints).migrate([(_APP, to)])


def place_for_copy(name: str) -> Path:
    folder = Path(settings.HOME, "backups")
    folder.mkdir(exist_ok=True)
    return folder / f"{timezone.now():%Y%m%d-%H%M%S}-{name}"


def _copy_sqlite(migration: str) -> Path:
    """A plain copy, which the earlier Steplabel can open as it is."""
    path = place_for_copy(f"at-{migration}.sqlite3")
    draft = path.with_suffix(".part")
    try:
        with closing(sqlite3.connect(draft)) as copy:
            connection.connection.backup(copy)
    except sqlite3.Error as error:
        draft.unlink(missing_ok=True)
        raise InvalidError(
            f"The database was not upgraded, as it could not be copied to {path.parent}: {error}."
        ) from None
    return draft.replace(path)
