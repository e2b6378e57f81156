"""The Hugging Face folder, streamed as a zip: a Parquet file a split, and a data set card."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import chain
from typing import Any, get_args

import msgspec
from django.template.loader import render_to_string

from annotate.errors import InvalidError
from annotate.exports.context import ExportContext
from annotate.exports.exporter import Exporter
from annotate.formats.datasets import stepwise
from annotate.formats.images import is_remote
from annotate.formats.limits import bounded_batches, encoded_size
from annotate.formats.protocol import WriteOptions
from annotate.formats.records import Json, Label, Split, TraceRecord
from annotate.labels import resolution
from annotate.models import Acceptance
from annotate.projects.settings import guidelines_of
from annotate.streaming import ZipStreamBuffer, stream_zip
from annotate.traces import images
from inference.grading.quick import IS_RIGHT

_NAMED = 20

_GROUP_ROWS, _GROUP_CHARACTERS = 1000, 2_000_000

# How `datasets` knows a column of images, and decodes them.
_IMAGES = {"_type": "List", "feature": {"_type": "Image"}}
_IMAGE_FEATURES = {"images": _IMAGES, "step_images": {"_type": "List", "feature": _IMAGES}}

_NO_COMPLETIONS = "rows with empty `completions`, as their first step is unrated"


class HuggingFace(Exporter):
    title = "Hugging Face folder"
    description = "A zip of Parquet splits with a data set card, for load_dataset or the Hub."
    suffix = ".zip"
    content_type = "application/zip"
    is_importable = True
    holds_images = True

    def check(self, context: ExportContext) -> None:
        if next(context.labelled(), None) is None:
            label = "a blind label" if context.options.blind_only else "a label"
            raise InvalidError(
                f"None of these traces has {label}, and an empty folder would not load."
            )

    def rows(self, context: ExportContext) -> Iterator[Json]:
        stats = DatasetStats(has_images=images.may_have_images(context.project))
        for split in _splits(context):
            yield from _rows(context, split, stats)

    def chunks(self, context: ExportContext) -> Iterator[bytes]:
        return stream_zip(_files(context))


@dataclass
class DatasetStats:
    by_split: dict[str, Counter[object]] = field(default_factory=lambda: defaultdict(Counter))
    annotators: Counter[str] = field(default_factory=Counter)
    guidelines_versions: set[int] = field(default_factory=set)
    # All splits need the same columns, so the project decides this, and not the rows.
    has_images: bool = False
    blind: int = 0
    repeated: int = 0
    ruled: int = 0
    # By the source and the time that name an acceptance.
    accepted: Counter[tuple[str, datetime]] = field(default_factory=Counter)

    def add(self, trace: TraceRecord, label: Label) -> None:
        steps = zip(label.ratings, trace.steps or (), strict=True)
        rated = [rating for rating, step in steps if step.takes_rating]
        self.by_split[str(trace.split)].update(["traces", *rated])
        if label.source == "machine" and trace.accepted:
            self.accepted[trace.accepted.audit] += 1
        elif label.source != "machine":
            people = {each.annotator for each in trace.annotations}
            self.ruled += resolution.ruling_in(trace.annotations) is not None
            self.annotators.update(people)
            self.repeated += len(resolution.opinions(trace.annotations)) > 1
            self.blind += all(each.blind for each in trace.annotations)
            self.guidelines_versions.update(
                each.guidelines_version for each in trace.annotations if each.guidelines_version
            )


def _files(context: ExportContext) -> Iterator[tuple[str, Iterator[bytes]]]:
    stats = DatasetStats(has_images=images.may_have_images(context.project))
    for split in _splits(context):
        rows = _rows(context, split, stats)
        # `load_dataset` fails on an empty split.
        if first := next(rows, None):
            yield _file_of(split), _parquet_chunks(chain([first], rows), stats.has_images)
    yield "README.md", iter([_card(context, stats).encode()])


def _splits(context: ExportContext) -> Iterable[Split]:
    return [context.options.split] if context.options.split else get_args(Split)


def _file_of(split: str) -> str:
    return f"data/{split}-00000-of-00001.parquet"


def _rows(context: ExportContext, split: Split, stats: DatasetStats) -> Iterator[Json]:
    # What the stepwise columns lose, the others hold.
    options = replace(context.write_options, losses=Counter())
    for trace, label in context.labelled(split):
        context.count([trace], label.source, is_named=True)
        stats.add(trace, label)
        row = _parquet_row(trace, label, options)
        context.count_dropped(_NO_COMPLETIONS, not row["completions"])
        if stats.has_images:
            row |= _image_columns(context.project.pk, trace)
        else:
            context.count_dropped("addresses of remote images left out", len(trace.all_images))
        yield row


def _image_columns(project_id: int, trace: TraceRecord) -> Json:
    def cells(names: Iterable[str]) -> list[Json]:
        return [
            {"bytes": None if is_remote(name) else images.read(project_id, name), "path": name}
            for name in names
        ]

    return {
        "images": cells(trace.images),
        "step_images": [cells(step.images) for step in trace.steps or ()],
    }


def _parquet_row(trace: TraceRecord, label: Label, options: WriteOptions) -> Json:
    steps, supervised = trace.steps or [], stepwise.write(trace, options) or {}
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


def _parquet_chunks(rows: Iterable[Json], has_images: bool) -> Iterator[bytes]:
    import pyarrow
    from pyarrow import parquet

    schema, buffer = _with_images(_schema()) if has_images else _schema(), ZipStreamBuffer()
    with parquet.ParquetWriter(buffer, schema, compression="zstd") as writer:
        for group in bounded_batches(rows, encoded_size, _GROUP_ROWS, _GROUP_CHARACTERS):
            writer.write_table(pyarrow.Table.from_pylist(group, schema))
            yield buffer.take()
    yield buffer.take()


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


def _with_images(schema: Any) -> Any:
    import pyarrow as arrow

    listed = arrow.list_(arrow.struct({"bytes": arrow.binary(), "path": arrow.string()}))
    fields = [*schema, ("images", listed), ("step_images", arrow.list_(listed))]
    return arrow.schema(
        fields, {"huggingface": json.dumps({"info": {"features": _IMAGE_FEATURES}})}
    )


def _card(context: ExportContext, stats: DatasetStats) -> str:
    from annotate.acceptance import reports

    project, options = context.project, context.options
    accounts = set(project.annotators.exclude(user=None).values_list("name", flat=True))
    imported = [each for each in stats.annotators.most_common() if each[0] not in accounts]
    run = project.suggestion_runs.filter(name=options.machine_labels).first()
    values = {
        "pretty_name": json.dumps(project.name, ensure_ascii=False),
        "title": re.sub(r"([\\`*_\[\]<>&#|])", r"\\\1", project.name),
        "splits": [
            (split, _file_of(split), [counts[key] for key in ("traces", 1, 0, -1, None)])
            for split, counts in stats.by_split.items()
        ],
        "labels": context.report.labels,
        "stats": stats,
        "accounts": len(accounts & stats.annotators.keys()),
        "imported": [(_code(name), count) for name, count in imported[:_NAMED]],
        "more_imported": len(imported[_NAMED:]),
        "machine": run and _code(", ".join(filter(None, [run.name, run.method, run.model]))),
        "acceptances": [
            (each, _code(each.source), count, reports.rare_ratings(each))
            for each in project.acceptances.filter(state=Acceptance.State.DONE).order_by("pk")
            if (count := stats.accepted[each.source, each.frozen_at])
        ],
        "options": options,
        "chosen": _code(msgspec.json.encode(options).decode()) if options else "",
        "project": project,
        "earlier_guidelines": sorted(stats.guidelines_versions - {project.guidelines_version}),
        "guidelines": _fenced(guidelines_of(project)),
    }
    return render_to_string("exports/card.md", values)


def _code(text: str) -> str:
    ticks = _backticks(text, 1)
    edge = " " if "`" in text else ""
    return f"{ticks}{edge}{' '.join(text.split())}{edge}{ticks}"


def _fenced(text: str) -> str:
    ticks = _backticks(text, 3)
    return f"{ticks}text\n{text}\n{ticks}"


def _backticks(text: str, least: int) -> str:
    """More backticks in a row than the text has, so that it cannot close them."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
