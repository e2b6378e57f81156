"""ProcessBench: `label` is the first error, counted from 0, and -1 means that there is none."""

from msgspec import Struct

from annotate.errors import InvalidError
from annotate.formats import traces
from annotate.formats.decoding import convert
from annotate.formats.protocol import Context
from annotate.formats.records import AnnotationRecord, Json, Ratings, TraceRecord

ANNOTATOR = "ProcessBench"
_GUESSED = (
    "`label` was read as in ProcessBench: the first wrong step, counted from 0. "
    "If it means something else, import with the format `traces`."
)


class _Record(Struct):
    problem: str
    steps: list[str]
    label: int


def claims(fields: Json) -> bool:
    if "problem" not in fields or "steps" not in fields or "annotations" in fields:
        return False
    label = fields.get("label")
    return type(label) is int or (label is not None and "final_answer_correct" in fields)


def read(fields: Json, context: Context) -> list[TraceRecord]:
    record = convert(fields, _Record)
    length = len(record.steps)
    if not -1 <= record.label < length:
        raise InvalidError(
            f"`label` is {record.label}, but the trace has {length} steps. "
            "ProcessBench counts steps from 0, and -1 means no error."
        )
    ratings: Ratings = [1] * length
    if record.label >= 0:
        ratings[record.label :] = [-1, *[None] * (length - record.label - 1)]
    trace = traces.trace_from(
        {name: value for name, value in fields.items() if name != "label"}, context
    )
    if "final_answer_correct" not in fields:
        trace.warnings.append(_GUESSED)
    if length:
        trace.annotations.append(
            AnnotationRecord(ANNOTATOR, ratings, "complete", mode="first_error")
        )
    return [trace]
