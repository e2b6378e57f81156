"""TRL's stepwise supervision: `prompt`, `completions` and one boolean a completion."""

from msgspec import Struct

from annotate.errors import InvalidError
from annotate.formats import traces
from annotate.formats.decoding import convert
from annotate.formats.flattening import judged_steps, with_source
from annotate.formats.protocol import Context, Writing
from annotate.formats.records import IS_RIGHT, Json, TraceRecord

_OURS = {"prompt": "problem", "completions": "steps"}


class _Record(Struct):
    prompt: str
    completions: list[str]
    labels: list[bool | None] | None = None


def claims(fields: Json) -> bool:
    return "prompt" in fields and "completions" in fields


def read(fields: Json, context: Context) -> list[TraceRecord]:
    record = convert(fields, _Record, strict=True)
    ours = {_OURS.get(name, name): value for name, value in fields.items() if name != "labels"}
    if record.labels is not None:
        if len(record.labels) != len(record.completions):
            count = len(record.completions)
            raise InvalidError(f"There are {len(record.labels)} labels for {count} completions.")
        ratings = [None if label is None else 1 if label else -1 for label in record.labels]
        ours["annotations"] = [{"annotator": "stepwise", "ratings": ratings}]
    trace = traces.trace_from(ours, context)
    if isinstance(outcome := fields.get("outcome"), bool):
        trace.outcome = "right" if outcome else "wrong"
    return [trace]


def write(trace: TraceRecord, writing: Writing) -> Json | None:
    if (judged := judged_steps(trace, writing)) is None:
        return None
    row: Json = {"prompt": trace.problem, "completions": judged.texts, "labels": judged.labels}
    if writing.for_training:
        row |= {"split": trace.split, "outcome": IS_RIGHT.get(trace.outcome or "")}
    return with_source(row, trace, writing)
