"""The base class of export formats."""

from collections.abc import Collection, Iterable, Iterator
from typing import ClassVar

import msgspec
from msgspec import Struct

from annotate.exports.context import ExportContext
from annotate.formats.records import Json
from annotate.models import Project
from inference.distillation import Teacher

_CHUNK_BYTES = 1 << 16


class Exporter(Struct):
    """To add a format, subclass this, and list the subclass in `registry.EXPORTERS`.

    Its fields are the format's own options. Each needs a default, and becomes a flag, an API
    parameter and a field on the export page:

        class LongTraces(Exporter):
            title = "Long traces"
            description = "The problem and ratings of each labelled trace with many steps."

            min_steps: Annotated[int, Meta(ge=1, description="the fewest steps")] = 10

            def rows(self, context: ExportContext) -> Iterator[Json]:
                for trace, label in context.labelled():
                    if len(label.ratings) >= self.min_steps:
                        row = {"problem": trace.problem, "ratings": label.ratings}
                        yield context.row(row, label.source, trace)

    `context.traces()` gives the unlabelled traces too. A row with no label has the source None.
    An option is ignored by the other formats.
    """

    title: ClassVar[str]
    description: ClassVar[str]
    suffix: ClassVar[str] = ".jsonl"
    content_type: ClassVar[str] = "application/x-ndjson"
    # It imports again as the same traces and labels. The export page lists the others apart.
    is_importable: ClassVar[bool] = False
    # It keeps gold and archived traces without being asked.
    holds_everything: ClassVar[bool] = False
    # Otherwise the images of its traces are counted as left out.
    holds_images: ClassVar[bool] = False
    # The `REMARKS` that it writes, or counts as dropped itself. The others are counted for it.
    handled_remarks: ClassVar[Collection[str]] = ()

    def rows(self, context: ExportContext) -> Iterator[Json]:
        """Yield the records, and count each with `context.row`. The page previews the first."""
        raise NotImplementedError

    def chunks(self, context: ExportContext) -> Iterator[bytes]:
        """Override this too, for a file that is not JSON Lines."""
        return json_lines(self.rows(context))

    def check(self, context: ExportContext) -> None:
        """Raise InvalidError if the export cannot be made. It is called before the first byte."""

    def teacher(self) -> Teacher | None:
        """Return the stored model server that the options name, if the format uses a model."""
        return None

    @classmethod
    def choices(cls, project: Project) -> dict[str, list[tuple[str, str]]]:
        """Return, by option, the values and labels that the page offers in a select."""
        return {}


def json_lines(rows: Iterable[Json]) -> Iterator[bytes]:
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
