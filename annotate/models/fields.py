from typing import Any

import msgspec
from django.db import models
from django.db.models.fields.json import KeyTransform


class JsonField(models.JSONField):
    """Decodes with msgspec, several times faster than `json`: exports read little else."""

    def from_db_value(self, value: Any, expression: Any, connection: Any) -> Any:
        if isinstance(value, str) and not isinstance(expression, KeyTransform):
            return msgspec.json.decode(value)
        return super().from_db_value(value, expression, connection)
