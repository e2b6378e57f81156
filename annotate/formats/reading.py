"""Read a file of any known format as a stream of trace records."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import IO, NamedTuple

from annotate.errors import InvalidError
from annotate.formats import traces
from annotate.formats.containers import Piece, pieces
from annotate.formats.decoding import parse_json
from annotate.formats.protocol import Context
from annotate.formats.readers import READERS
from annotate.formats.records import Json, Rejection, TraceRecord

MAX_STEPS = 5000
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")


@dataclass(frozen=True)
class ReadOptions(Context):
    format: str | None = None
    encoding: str | None = None
    # Our name for a field, and the file's.
    mapping: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.format is not None and self.format not in READERS:
            known = ", ".join(READERS)
            raise InvalidError(f"“{self.format}” is not an import format. Choose from {known}.")


class Reading(NamedTuple):
    line: int
    format: str
    trace: TraceRecord


def parse_mapping(pairs: list[str]) -> dict[str, str]:
    mapping = {}
    for pair in pairs:
        ours, _, theirs = (part.strip() for part in pair.partition("="))
        if ours not in traces.FIELDS | {"label"} or not theirs:
            raise InvalidError(
                f"Cannot map “{pair}”. Write OURS=THEIRS, as in problem=question, where OURS is "
                "problem, steps, response, answer, reference_solution, id or another of our fields."
            )
        mapping[ours] = theirs
    return mapping


def read_file(stream: IO[bytes], options: ReadOptions) -> Iterator[Reading | Rejection]:
    for piece in pieces(stream, options.encoding):
        try:
            yield from [piece] if isinstance(piece, Rejection) else _read_piece(piece, options)
        except InvalidError as error:
            yield Rejection(piece.line, str(error))


def _read_piece(piece: Piece, options: ReadOptions) -> list[Reading]:
    if not piece.text.isascii() and _UNDECODED_BYTE.search(piece.text):
        raise InvalidError(
            f"The text is not {options.encoding or 'UTF-8'}. "
            "Name the file's encoding, as in --encoding cp1252."
        )
    fields = parse_json(piece.text)
    if not isinstance(fields, dict):
        raise InvalidError("A record is a JSON object, in braces, and this is not one.")
    absent = [theirs for theirs in options.mapping.values() if theirs not in fields]
    fields = _mapped(fields, options.mapping)
    name = options.format or _detect(fields)
    readings = []
    for trace in READERS[name].read(fields, options):
        if not trace.problem.strip():
            raise InvalidError("The problem is empty.")
        if len(trace.steps or ()) > MAX_STEPS:
            raise InvalidError(f"The trace has more than {MAX_STEPS:,} steps.")
        trace.warnings += [f"There is no `{theirs}` to map." for theirs in absent]
        readings.append(Reading(piece.line, name, trace))
    return readings


def _mapped(fields: Json, mapping: Mapping[str, str]) -> Json:
    if not mapping:
        return fields
    for ours in ("problem", "steps", "response"):
        if ours in mapping and mapping[ours] not in fields and ours not in fields:
            raise InvalidError(f"There is no `{mapping[ours]}` to map. Found: {_names(fields)}.")
    renamed = {ours: fields[theirs] for ours, theirs in mapping.items() if theirs in fields}
    return {key: value for key, value in fields.items() if key not in mapping.values()} | renamed


def _names(fields: Json) -> str:
    return ", ".join(key[:40] for key in list(fields)[:12]) or "no fields"


def _detect(fields: Json) -> str:
    for name, reader in READERS.items():
        if reader.claims(fields):
            return name
    found = _names(fields)
    texts = [key for key, value in fields.items() if isinstance(value, str) and key != "id"]
    example = texts[0][:40] if texts else "question"
    raise InvalidError(
        f"No field holds the problem. Found: {found}. Name it, as in --map problem={example}."
    )
