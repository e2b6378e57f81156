"""HumanEval and MBPP: a task, the code that solves it, and tests, which are kept in meta."""

from annotate.formats.protocol import Context
from annotate.formats.records import Json, TraceRecord
from annotate.formats.tables import table
from annotate.formats.translating import renamed

_OURS = {
    "text": "problem",
    "prompt": "problem",
    "canonical_solution": "reference_solution",
    "code": "reference_solution",
    "task_id": "id",
}


def claims(fields: Json) -> bool:
    if "entry_point" in fields:
        return "canonical_solution" in fields
    return "test_list" in fields and "code" in fields


def read(fields: Json, context: Context) -> list[TraceRecord]:
    return table.read(renamed(fields, _OURS), context)
