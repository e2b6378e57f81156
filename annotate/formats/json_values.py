"""JSON text to checked values, with errors that say where and why."""

import json
import math
import re
from datetime import UTC, datetime
from typing import Any, TypeVar

import msgspec

from annotate.errors import InvalidError
from annotate.formats.limits import MAX_DEPTH, TOO_DEEP
from inference.text import storable_text

T = TypeVar("T")

_TYPE_NAMES = {
    "str": "text",
    "int": "a whole number",
    "float": "a decimal number",
    "bool": "true or false",
    "array": "a list",
    "object": "an object",
}
# Patterns of msgspec's wording, and ours.
_PHRASES = {
    "Object missing required field": "Missing the field",
    "Object contains unknown field": "Unknown field",
    "Invalid enum value": "Unknown value",
    "Invalid RFC3339 encoded datetime": "Expected a time such as 2024-03-31T14:05:00",
    r"Expected text matching regex .*": "The text holds a character that is not allowed here",
    r"(?<=Expected text )of length <= (\d+)": r"of at most \1 characters",
    r"(?<=Expected text )of length >= 1$": "that is not empty",
    r"(?<=Expected a list )of length <= (\d+)": r"of at most \1 entries",
    r"(?<=Expected a list )of length >= 1$": "that is not empty",
    r"(?<=number )<=": "of at most",
    r"(?<=number )>=": "of at least",
    r"(?<=number )<": "below",
    r"(?<=number )>": "above",
}


def parse_json(text: str) -> Any:
    """Decode JSON into values that either database can store."""
    try:
        value = msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError, UnicodeEncodeError):
        return storable(_parse_as_python_writes(text))
    if "\\u0000" in text or text.count("[") + text.count("{") > MAX_DEPTH:
        return storable(value)
    return value


def parse_record(text: str) -> dict[str, Any]:
    if not isinstance(fields := parse_json(text), dict):
        raise InvalidError("A record is a JSON object, in braces, and this is not one.")
    return fields


def convert(value: Any, shape: type[T], *, strict: bool = False) -> T:
    """Check `value` against `shape`. Unless `strict`, numbers may be written as text."""
    try:
        return msgspec.convert(value, shape, strict=strict)
    except msgspec.ValidationError as error:
        fault, _, place = str(error).partition(" - at `$")
        fault = re.sub(r"(?:(?<=Expected )|(?<=got ))`([^`]+)`", _plain_types, fault)
        for phrase, plain in _PHRASES.items():
            fault = re.sub(phrase, plain, fault)
        place = place.strip("`.")
        raise InvalidError(f"{place}: {fault[:200]}." if place else f"{fault[:200]}.") from None


def decoded(value: Any) -> Any:
    """Return what a text holds as JSON, or else the value as it is."""
    try:
        return parse_json(value) if isinstance(value, str) else value
    except InvalidError:
        return value


def first_of(fields: dict[str, Any], *names: str) -> Any:
    return next((fields[name] for name in names if fields.get(name) is not None), None)


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def as_object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def objects_in(value: Any) -> list[dict[str, Any]]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def int_if_whole(number: float) -> int | float:
    """A spreadsheet or a data frame turns 18 into 18.0."""
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def in_utc(moment: datetime | None) -> datetime | None:
    """Return `moment` in UTC, which is also what a time with no zone is taken to be."""
    if moment is None:
        return None
    if not 1900 < moment.year < 9000:
        raise InvalidError(f"The time {moment.isoformat()} is out of range.")
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def _plain_types(union: re.Match[str]) -> str:
    return " or ".join(_TYPE_NAMES.get(name, name) for name in union[1].split(" | "))


def _parse_as_python_writes(text: str) -> Any:
    """Accept NaN and lone surrogates, which Python's own `json.dumps` writes."""
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        fault = error.msg.removesuffix(" at")
        raise InvalidError(f"Not valid JSON: {fault} at character {error.pos + 1}.") from None
    except RecursionError:
        raise InvalidError(TOO_DEEP) from None
    except ValueError:
        raise InvalidError("A number has too many digits.") from None


def storable(value: Any, depth: int = 0) -> Any:
    """Replace what a database cannot hold: NUL, half a surrogate pair, NaN and infinity."""
    if depth > MAX_DEPTH:
        raise InvalidError(TOO_DEEP)
    if isinstance(value, str):
        return storable_text(value)
    if isinstance(value, list):
        return [storable(item, depth + 1) for item in value]
    if isinstance(value, dict):
        return {storable(key): storable(item, depth + 1) for key, item in value.items()}
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value
