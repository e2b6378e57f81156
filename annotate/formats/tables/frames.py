"""A whole data frame saved as one JSON object, which looks like one bad record."""

from annotate.formats.records import Json
from annotate.formats.tables.columns import RECORD_NAMES, plain_name

NOT_BY_RECORD = (
    "This is a whole table in one object, not a record. Save it a record a line, "
    'as with pandas\' to_json(orient="records", lines=True).'
)


def is_a_frame(fields: Json) -> bool:
    if isinstance(fields.get("columns"), list) and isinstance(fields.get("data"), list):
        return True
    values = list(fields.values())
    if values and all(isinstance(value, dict) for value in values):
        is_by_row = not RECORD_NAMES.isdisjoint(map(plain_name, values[0]))
        is_by_column = len(values) > 1 or all(map(str.isdecimal, values[0]))
        is_even = all(value.keys() == values[0].keys() for value in values)
        return is_even and (is_by_column or (is_by_row and all(map(str.isdecimal, fields))))
    is_lists = all(isinstance(value, list) and len(value) == len(values[0]) for value in values)
    return is_lists and any(_are_texts(fields[name]) for name in RECORD_NAMES & fields.keys())


def _are_texts(values: list[object]) -> bool:
    return len(values) > 1 and all(isinstance(value, str) for value in values)
