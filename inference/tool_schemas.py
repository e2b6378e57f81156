"""The tools that a record declares, and whether a call's arguments fit one."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

FAULTS_OF = f"{__name__}:faults_of"

_SCHEMA_FIELDS = ("parameters", "input_schema", "inputSchema")
_LONGEST_FAULT = 200


class Toolbox(NamedTuple):
    # Each tool's schema, or None, by its name.
    schemas: dict[str, Any]
    # Whether no other tool exists. A provider's own tool may bring more, as deferred ones do.
    is_whole: bool = False


def declared_in(meta: Mapping[str, Any]) -> Toolbox:
    listed = meta.get("tools") or meta.get("functions")
    if isinstance(listed, str):
        try:
            listed = json.loads(listed)
        except (ValueError, RecursionError):
            return Toolbox({})
    schemas, is_whole = {}, True
    for entry in listed if isinstance(listed, list) else ():
        tool = entry.get("function", entry) if isinstance(entry, dict) else {"name": entry}
        if isinstance(tool, dict) and isinstance(tool.get("name"), str):
            schemas[tool["name"]] = next((tool[key] for key in _SCHEMA_FIELDS if key in tool), None)
            is_whole &= tool.get("type") in (None, "function", "custom")
            is_whole &= not tool.get("defer_loading")
        else:
            is_whole = False
    return Toolbox(schemas, is_whole and bool(schemas))


def faults_of(pairs: list[tuple[Any, Any]]) -> list[str | None]:
    """Check arguments against schemas. A schema's pattern can take for ever, so bound this."""
    return [_fault(arguments, schema) for arguments, schema in pairs]


def _fault(arguments: Any, schema: Any) -> str | None:
    from jsonschema import Draft202012Validator, exceptions, validators
    from referencing import Registry

    try:
        checker = validators.validator_for(schema, Draft202012Validator)
        checker.check_schema(schema)
        # With an empty registry, no `$ref` is ever fetched.
        error = exceptions.best_match(checker(schema, registry=Registry()).iter_errors(arguments))
    except Exception:  # a schema that is broken, in whatever way, is not the agent's fault
        return None
    if error is None:
        return None
    place = ".".join(map(str, error.absolute_path))
    return (f"{place}: {error.message}" if place else error.message)[:_LONGEST_FAULT]
