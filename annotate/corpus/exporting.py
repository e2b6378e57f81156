"""Export a project as a stream of JSON Lines."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import NamedTuple

import msgspec
from msgspec import Struct

from annotate.corpus.loading import Corpus
from annotate.errors import NotFoundError
from annotate.formats import stepwise, traces
from annotate.formats.prm800k import writer as prm800k
from annotate.formats.protocol import Writing
from annotate.formats.records import Json, Split
from annotate.models import Project

_CHUNK_BYTES = 1 << 16
# Sorted keys inside `meta` and the like, because the two databases return them in other orders.
_encode_sorted = msgspec.json.Encoder(order="deterministic").encode


class ExportOptions(Struct, forbid_unknown_fields=True):
    split: Split | None = None
    # In `stepwise`, the label of a neutral step.
    neutral: bool = True
    # In `stepwise`, add each trace's split and outcome.
    for_training: bool = False


class Exporter(NamedTuple):
    title: str
    description: str
    rows: Callable[[Corpus, ExportOptions], Iterator[Json]]


def _prm800k(corpus: Corpus, options: ExportOptions) -> Iterator[Json]:
    return (prm800k.write(trace, annotation) for trace, annotation in corpus.annotations())


def _traces(corpus: Corpus, options: ExportOptions) -> Iterator[Json]:
    for trace in chain(corpus.traces(with_suggestions=True), corpus.problems_without_trace()):
        yield {key: msgspec.Raw(_encode_sorted(v)) for key, v in traces.write(trace).items()}


def _stepwise(corpus: Corpus, options: ExportOptions) -> Iterator[Json]:
    write = partial(
        stepwise.write, writing=Writing(options.neutral, for_training=options.for_training)
    )
    return filter(None, map(write, corpus.traces()))


EXPORTERS = {
    "prm800k": Exporter(
        "PRM800K",
        "A line for each annotation, with pseudonyms, corrections and rated alternatives.",
        _prm800k,
    ),
    "stepwise": Exporter(
        "Stepwise",
        "A line for each labelled trace, with prompt, completions and labels: ready to train on.",
        _stepwise,
    ),
    "traces": Exporter(
        "Steplabel traces",
        "Every trace, labelled or not, with comments and history. It imports again without loss.",
        _traces,
    ),
}


def export(project: Project, format_name: str, options: ExportOptions) -> Iterator[bytes]:
    """Return the export in chunks of whole lines. A wrong format fails now, not mid-stream."""
    if format_name not in EXPORTERS:
        known = ", ".join(EXPORTERS)
        raise NotFoundError(f"“{format_name}” is not an export format. Choose from {known}.")
    return _chunks(EXPORTERS[format_name].rows(Corpus(project, options.split), options))


def _chunks(rows: Iterator[Json]) -> Iterator[bytes]:
    encoder, buffer = msgspec.json.Encoder(), bytearray()
    for row in rows:
        encoder.encode_into(row, buffer, -1)
        buffer += b"\n"
        if len(buffer) >= _CHUNK_BYTES:
            yield _safe_lines(buffer)
            buffer.clear()
    if buffer:
        yield _safe_lines(buffer)


def _safe_lines(buffer: bytearray) -> bytes:
    """Escape the characters that JSON allows but at which `str.splitlines` would cut a record."""
    chunk = bytes(buffer)
    if not chunk.isascii():
        for character in "\x85\u2028\u2029":
            chunk = chunk.replace(character.encode(), b"\\u%04x" % ord(character))
    return chunk
