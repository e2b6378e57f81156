"""Give a record's fields the names that the readers know: spellings, `--map`, `--ignore`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from annotate.errors import InvalidError
from annotate.formats import native_format
from annotate.formats.records import Json
from annotate.formats.tables import columns
from annotate.formats.tables.cells import parse_list_cell
from annotate.formats.tables.columns import plain_name
from annotate.formats.tables.table import names_in

# What the named formats read, beyond the usual names.
_OF_FORMATS = (
    "label label_source completions samples outputs first_error mistake_index error_steps "
    "modified_process modified_question final_answer_correct finish_reason system tools "
    "model_output_solution_first_error_step responses generations solutions target_index "
    "human_rating prm_scores sections sections_labeled_info kinds marks "
    "outcome trace_id scores source reasons evidence step_images"
)
_OURS = columns.KNOWN_NAMES.union(
    native_format.FIELDS, _OF_FORMATS.split(), columns.FIRST_ERROR_BASES, [columns.TWO_VALUED]
)
_NEEDED = ("problem", "steps", "response", "messages", "samples")
# Readers would prefer these to the mapped field, so they are moved to meta.
_COMPETING = {"answer": columns.GOLD_NAMES, "response": frozenset({"steps"})}
ABSENT = object()


def parse_mapping(pairs: list[str]) -> dict[str, str]:
    mapping = {}
    for pair in pairs:
        ours, _, theirs = (part.strip() for part in pair.partition("="))
        if plain_name(ours) not in _OURS or not theirs:
            raise InvalidError(
                f"Cannot map “{pair}”. Write FIELD=COLUMN, as in problem=question, where FIELD is "
                "problem, steps, response, answer, reference_solution, id or another of our fields."
            )
        mapping[plain_name(ours)] = theirs
    return mapping


@lru_cache(maxsize=16)
def respellings(names: tuple[str, ...]) -> dict[str, str]:
    """Return the plain spelling of each name that has another, where no two would clash."""
    plain = {name: plain_name(name) for name in names}
    uses = Counter(plain.values())
    return {
        name: respelled
        for name, respelled in plain.items()
        if respelled != name and uses[respelled] == 1
    }


def mapped(fields: Json, mapping: Mapping[str, str]) -> tuple[Json, Json, list[str]]:
    """Return the fields under our names, those that they displaced, and any warnings."""
    found, used, warnings = {}, set(), []
    for ours, theirs in mapping.items():
        # Readers may need that field under its own name, so `stated_outcomes` looks it up.
        if ours == "outcome":
            continue
        if (name := _key_for(theirs, fields)) is not None:
            found[ours] = fields[name]
            used.add(name)
        elif (value := value_in(fields, theirs)) is not ABSENT:
            found[ours] = value
        elif ours in _NEEDED and ours not in fields:
            raise InvalidError(f"There is no `{theirs}` to map. Found: {names_in(fields)}.")
        else:
            warnings.append(f"There is no `{theirs}` to map.")
    displaced = set(found).union(*(_COMPETING.get(ours, ()) for ours in found))
    others = {name: value for name, value in fields.items() if name not in used}
    kept = {name: value for name, value in others.items() if name not in displaced}
    return kept | found, {k: v for k, v in others.items() if k in displaced}, warnings


def without_ignored(
    fields: Json, ignore: Sequence[str], mapping: Mapping[str, str]
) -> tuple[Json, Json, list[str]]:
    """Return the fields to read, those to keep in meta, and any warnings. Mapped ones are read."""
    keys = {name: _key_for(name, fields) for name in ignore}
    needed = {
        _key_for(name, fields)
        for theirs in mapping.values()
        for name in (theirs, theirs.split(".")[0])
    }
    ignored = {key: fields[key] for key in keys.values() if key is not None and key not in needed}
    missing = [f"The record has no `{n[:60]}` to ignore." for n, key in keys.items() if key is None]
    return {k: v for k, v in fields.items() if k not in ignored}, ignored, missing


def value_in(fields: Json, theirs: str) -> Any:
    """Return the field of that name or path, or else `ABSENT`."""
    if (name := _key_for(theirs, fields)) is not None:
        return fields[name]
    value = _at_path(fields, theirs.split("."))
    # Label Studio keeps a task's own fields in `data`.
    is_in_data = value is ABSENT and isinstance(fields.get("data"), dict)
    return value_in(fields["data"], theirs) if is_in_data else value


def _key_for(name: str, fields: Json) -> str | None:
    if name in fields:
        return name
    wanted = plain_name(name).casefold()
    return next((key for key in fields if plain_name(key).casefold() == wanted), None)


def _at_path(value: Any, path: list[str]) -> Any:
    for part in path:
        if isinstance(value, str):
            value = parse_list_cell(value)
        if isinstance(value, dict) and (key := _key_for(part, value)) is not None:
            value = value[key]
        elif isinstance(value, list) and _is_index(part, len(value)):
            value = value[int(part)]
        else:
            return ABSENT
    return value


def _is_index(part: str, length: int) -> bool:
    return part.removeprefix("-").isdecimal() and len(part) < 9 and -length <= int(part) < length
