import json
from typing import Any

import msgspec
from django.core.exceptions import EmptyResultSet
from django.db import models
from django.db.models.functions import Cast

from annotate.sql import id_list


class JsonField(models.JSONField):
    """JSON that is stored as text on PostgreSQL too, so that it comes back as it was written.

    A `jsonb` column reorders keys, and turns 1e17 into an integer and -0.0 into 0.0.
    """

    def db_type(self, connection: Any) -> str:
        return "text"

    def get_db_prep_value(self, value: Any, connection: Any, prepared: bool = False) -> Any:
        return json.dumps(value)

    def get_transform(self, name: str) -> Any:
        """Look a key up, as in `arguments__run_id`, in the database's own type."""
        transform: Any = super().get_transform(name)
        return lambda column: transform(Cast(column, models.JSONField()))

    def from_db_value(self, value: Any, expression: Any, connection: Any) -> Any:
        """msgspec is several times faster than `json`, and exports read little else."""
        return None if value is None else msgspec.json.decode(value)


@models.ForeignKey.register_lookup
@models.IntegerField.register_lookup
class Among(models.Lookup):
    """`pk__among=ids` is a quicker `pk__in=ids` for a page of ids."""

    lookup_name = "among"
    prepare_rhs = False

    def as_sql(self, compiler: Any, connection: Any) -> tuple[str, Any]:
        if not self.rhs:
            raise EmptyResultSet
        column, parameters = self.process_lhs(compiler, connection)
        return f"{column} IN ({id_list(self.rhs)})", parameters
