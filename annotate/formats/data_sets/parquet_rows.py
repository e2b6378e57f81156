"""The rows of a Hugging Face folder: stepwise supervision, beside the whole trace and label."""

from collections.abc import Iterable, Iterator
from typing import Any

from annotate.formats.batching import bounded_batches, encoded_size
from annotate.formats.data_sets import stepwise
from annotate.formats.protocol import Writing
from annotate.formats.records import Json, Label, TraceRecord
from annotate.formats.zipping import Spout
from inference.grading import IS_RIGHT

_GROUP_ROWS, _GROUP_CHARACTERS = 1000, 2_000_000


def write(trace: TraceRecord, label: Label, writing: Writing) -> Json:
    steps, supervised = trace.steps or [], stepwise.write(trace, writing) or {}
    own_id = trace.seen[0].id if trace.seen else None
    return {
        "prompt": trace.problem,
        "completions": supervised.get("completions", []),
        "labels": supervised.get("labels", []),
        "steps": [step.text for step in steps],
        "kinds": [step.kind for step in steps],
        "ratings": label.ratings,
        "marks": label.marks or [None] * len(steps),
        "label_source": label.source,
        "answer": trace.references.answer,
        "outcome": IS_RIGHT.get(trace.outcome or ""),
        "split": trace.split,
        "trace_id": trace.trace_id,
        "id": None if own_id is None else str(own_id),
    }


def chunks(rows: Iterable[Json]) -> Iterator[bytes]:
    import pyarrow
    from pyarrow import parquet

    schema, spout = _schema(), Spout()
    with parquet.ParquetWriter(spout, schema, compression="zstd") as writer:
        for group in bounded_batches(rows, encoded_size, _GROUP_ROWS, _GROUP_CHARACTERS):
            writer.write_table(pyarrow.Table.from_pylist(group, schema))
            yield spout.take()
    yield spout.take()


def _schema() -> Any:
    import pyarrow as arrow

    text, texts = arrow.string(), arrow.list_(arrow.string())
    return arrow.schema(
        {
            "prompt": text,
            "completions": texts,
            "labels": arrow.list_(arrow.bool_()),
            "steps": texts,
            "kinds": texts,
            "ratings": arrow.list_(arrow.int8()),
            "marks": texts,
            "label_source": text,
            "answer": text,
            "outcome": arrow.bool_(),
            "split": text,
            "trace_id": text,
            "id": text,
        }
    )
