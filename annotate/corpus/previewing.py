"""What the start of a file would become, before any of it is stored."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import IO, Any

from annotate.corpus.choices import ImportOptions
from annotate.corpus.importing import count_new, traces_in
from annotate.corpus.report import ImportReport
from annotate.errors import InvalidError
from annotate.formats.containers import pieces_of
from annotate.formats.decoding import parse_json, storable
from annotate.formats.reading import ReadOptions
from annotate.formats.records import TraceRecord
from annotate.models import Project

SHOWN = 3
_SECONDS = 2.0
_RECORDS_FOR_NAMES, _MOST_NAMES = 20, 200


@dataclass
class Preview:
    report: ImportReport = field(default_factory=lambda: ImportReport(dry_run=True))
    traces: list[TraceRecord] = field(default_factory=list)
    # False if the report is only of the file's start.
    is_whole: bool = True


def preview_of(project: Project, stream: IO[bytes], options: ImportOptions) -> Preview:
    preview, deadline = Preview(), time.monotonic() + _SECONDS

    def first_traces() -> Iterator[TraceRecord]:
        for trace in traces_in(stream, options, preview.report):
            if len(preview.traces) < SHOWN:
                preview.traces.append(trace)
            elif time.monotonic() > deadline:
                preview.is_whole = False
                return
            yield trace

    count_new(project, first_traces(), preview.report, set())
    return preview


def field_names_in(
    stream: IO[bytes], encoding: str | None, delimiter: str | None, sheet: str | None
) -> list[str]:
    """Return the first records' fields, to be offered for mapping. The preview tells of faults."""
    names: dict[str, Any] = {}
    with suppress(InvalidError):
        hints = ReadOptions(encoding=encoding, delimiter=delimiter, sheet=sheet).hints()
        for piece in islice(pieces_of(stream, hints), _RECORDS_FOR_NAMES):
            with suppress(InvalidError):
                fields = piece.cells or parse_json(piece.text)
                names |= fields if isinstance(fields, dict) else {}
    return [name for name in map(storable, islice(names, _MOST_NAMES)) if name.strip()]
