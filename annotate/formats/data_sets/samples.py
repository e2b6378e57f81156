"""Several samples a problem: a list of texts or objects, or an object under each model's name."""

from collections.abc import Iterator
from typing import Any

from annotate.errors import InvalidError
from annotate.formats.chats import reader as chats
from annotate.formats.data_sets.gsm8k import with_references
from annotate.formats.protocol import Context
from annotate.formats.records import Json, TraceRecord
from annotate.formats.tables import table
from annotate.formats.tables.columns import NAMES
from annotate.formats.translating import check_unfolded_size, renamed, unpacked

_LISTS = ("samples", "responses", "outputs", "generations", "solutions", "completions")
# Inside a sample, `answer` is the sample's own.
_OURS = {
    "solution": "response",
    "text": "response",
    "content": "response",
    "response_answer": "final_answer",
    "answer": "final_answer",
}
_TRACE_NAMES = NAMES["steps"] | NAMES["response"]


def claims(fields: Json) -> bool:
    if fields.get("steps") is not None or fields.get("response") is not None:
        return False
    if (name := _list_field(fields)) is None:
        return "ground_truth" in fields and any(map(_is_named_sample, fields.values()))
    # A trainer's `completions` are steps, and a coding task's `outputs` are those of its tests.
    is_other = "inputs" in fields or (name == "completions" and isinstance(fields[name][0], str))
    return not is_other and _TRACE_NAMES.isdisjoint(fields) and table.claims(fields)


def read(fields: Json, context: Context) -> list[TraceRecord]:
    fields = unpacked(fields, *_LISTS)
    if name := _list_field(fields):
        used = [name]
        samples = list(_listed(fields[name], name))
    else:
        used = [key for key, value in fields.items() if _is_named_sample(value)]
        samples = [{"generator": key} | renamed(fields[key], _OURS) for key in used]
    if not samples:
        raise InvalidError("There is no list of samples. Name it with --map samples=COLUMN.")
    shared = with_references(renamed(fields, {}, without=used))
    # A list with a flag or a score for each sample is shared out among them.
    parallel = {k: shared.pop(k) for k in list(shared) if _has_a_number_each(shared[k], samples)}
    check_unfolded_size(len(str(shared)) * len(samples))
    read_one = chats.read if chats.claims(shared) else table.read
    return [
        trace
        for index, sample in enumerate(samples)
        for trace in read_one(shared | {k: v[index] for k, v in parallel.items()} | sample, context)
    ]


def _list_field(fields: Json) -> str | None:
    for name in _LISTS:
        value = fields.get(name)
        if isinstance(value, list) and any(isinstance(each, str | list | dict) for each in value):
            return name
    return None


def _is_named_sample(value: Any) -> bool:
    return isinstance(value, dict) and "solution" in value and "is_correct" in value


def _listed(samples: list[Any], name: str) -> Iterator[Json]:
    for index, sample in enumerate(samples):
        if isinstance(sample, dict):
            own = renamed(sample, _OURS)
            if _TRACE_NAMES.isdisjoint(own):
                raise InvalidError(
                    f"{name}[{index}]: Expected `response` or `steps`. "
                    f"Found: {table.names_in(sample)}."
                )
        else:
            own = {"steps" if isinstance(sample, list) else "response": sample}
        yield {"sample": index} | own


def _has_a_number_each(value: Any, samples: list[Json]) -> bool:
    if not isinstance(value, list) or len(value) != len(samples):
        return False
    return all(isinstance(each, int | float) for each in value)
