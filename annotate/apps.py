from typing import Any

from django.apps import AppConfig
from django.db.backends.signals import connection_created


class AnnotateConfig(AppConfig):
    name = "annotate"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        connection_created.connect(_turn_off_jit)


def _turn_off_jit(connection: Any, **_: Any) -> None:
    """On large tables PostgreSQL would take seconds to compile a query that runs in a tenth of one.

    It is no option of the connection, because PgBouncer refuses those.
    """
    if connection.vendor == "postgresql":
        connection.connection.execute("SET jit = off")
