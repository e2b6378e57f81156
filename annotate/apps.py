from typing import Any

from django.apps import AppConfig
from django.db.backends.signals import connection_created


class AnnotateConfig(AppConfig):
    name = "annotate"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        connection_created.connect(_tune_planner)


def _tune_planner(connection: Any, **_: Any) -> None:
    """These are not options of the connection, because PgBouncer refuses those."""
    if connection.vendor == "postgresql":
        # On large tables, compiling takes seconds for a query that runs in a tenth of one.
        connection.connection.execute("SET jit = off")
        # Or it plans the prepared statements of `annotate.sql` again for each request.
        connection.connection.execute("SET plan_cache_mode = force_generic_plan")
