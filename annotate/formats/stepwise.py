"""TRL's stepwise supervision: `prompt`, `completions` and one boolean a completion."""

from msgspec import Struct

from annotate.errors import InvalidError
from annotate.formats import traces
from annotate.formats.decoding import convert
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
    """Return the trace up to its first unrated step, for the format has no "unknown"."""
    if trace.label is None or trace.steps is None:
        return None
    completions, labels, context = [], [], []
    for step, rating in zip(trace.steps, trace.label.ratings, strict=True):
        if not step.takes_rating:
            context.append(step.text)
            continue
        if rating is None:
            break
        completions.append("\n\n".join([*context, step.text]))
        labels.append(writing.neutral if rating == 0 else rating == 1)
        context.clear()
    if not labels:
        return None
    row: Json = {"prompt": trace.problem, "completions": completions, "labels": labels}
    if writing.for_training:
        row |= {"split": trace.split, "outcome": IS_RIGHT.get(trace.outcome or "")}
    return row
