"""Read a file of any known format as a stream of trace records."""

from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, NamedTuple

from annotate.errors import InvalidError
from annotate.formats import attachments, images, joining, limits, native_format
from annotate.formats.field_warnings import (
    settle_final_answer,
    suspect_fields,
    warn_of_unmapped_fields,
)
from annotate.formats.files.delimited import delimiter_named
from annotate.formats.files.detection import not_in_encoding, raw_records
from annotate.formats.files.raw import DataFiles, ParseOptions, RawRecord
from annotate.formats.joining import JoinedFile, Joiner
from annotate.formats.json_values import parse_record, storable
from annotate.formats.logs.readers import LOG_READERS
from annotate.formats.protocol import ReadContext
from annotate.formats.records import Json, Rejection, TraceRecord
from annotate.formats.registry import READERS
from annotate.formats.rejects import UNDECODED_BYTE, RejectedRows, collecting
from annotate.formats.stated_outcomes import state_outcomes
from annotate.formats.tables import step_rows, table
from annotate.formats.tables.cells import (
    check_no_date,
    check_no_total,
    open_lists,
    typed,
    unguarded_cells,
)
from annotate.formats.tables.columns import plain_name
from annotate.formats.tables.map_advice import without_vain_advice
from annotate.formats.tables.mapping import mapped, respellings, without_ignored
from annotate.formats.translation import name_source
from annotate.formats.unread import unread_warnings

# The title of each format that an import can name or report.
IMPORT_FORMATS = {name: reader.title for name, reader in READERS.items()} | {
    step_rows.NAME: "CSV",
    attachments.NAME: "Labels for stored traces",
}
_GIVEN_UP = (
    f"{limits.MAX_REJECTIONS_IN_A_ROW:,} records in a row were rejected, "
    "so nothing from here on was read."
)
_MOST_ADVICE_KEPT = 1000
# Formats whose readers account for all of a record themselves.
_READ_WHOLE = frozenset({"prm800k", "lm_eval", "label_studio", *LOG_READERS}) - {"api_calls"}


@dataclass(frozen=True)
class ReadOptions(ReadContext):
    encoding: str | None = None
    delimiter: str | None = None
    # Its name, or its number from 1.
    sheet: str | None = None
    # Fields that go into meta, whatever their names suggest.
    ignore: tuple[str, ...] = ()
    without_images: bool = False
    # For images' paths: the file's folder, and the imported folder that holds it. Only the
    # command sets these, so that an upload cannot name a file on the server.
    folder: str | None = None
    root_folder: str | None = None
    # The file that is being read, and then those to join it with. These too are the command's.
    join: tuple[JoinedFile, ...] = ()
    join_by: str = ""

    def __post_init__(self) -> None:
        if self.format is not None and self.format not in IMPORT_FORMATS:
            known = ", ".join(IMPORT_FORMATS)
            raise InvalidError(f"“{self.format}” is not an import format. Choose from {known}.")
        self.parse_options()

    def parse_options(self) -> ParseOptions:
        delimiter = delimiter_named(self.delimiter) if self.delimiter else None
        names = {
            name for theirs in self.mapping.values() for name in (theirs, theirs.split(".")[0])
        }
        mapped_names = frozenset(map(plain_name, names))
        return ParseOptions(
            self.encoding, delimiter, self.sheet, mapped_names, self.joiner().records, self.folder
        )

    def joiner(self) -> Joiner:
        return Joiner(self.mapping, self.join_by, partial(_check, options=self))


class ParsedTrace(NamedTuple):
    line: int
    format: str
    trace: TraceRecord
    records: list[RawRecord]


class ParsedAttachment(NamedTuple):
    """A record that names a stored trace, and can be read only beside that."""

    fields: Json
    records: list[RawRecord]
    warnings: list[str]


def read_file(
    stream: IO[bytes], options: ReadOptions, rejects: RejectedRows | None = None
) -> Iterator[ParsedTrace | Rejection]:
    """Read the traces that a file holds by itself, with no project."""
    with collecting(rejects, options.encoding):
        for each in read_records(stream, options, rejects):
            if isinstance(each, ParsedAttachment):
                yield rejection_of(each.records, attachments.NO_PROJECT, rejects)
            elif isinstance(each, ParsedTrace):
                yield each._replace(records=[])  # callers keep many
            else:
                yield each


def rejection_of(records: list[RawRecord], reason: str, rejects: RejectedRows | None) -> Rejection:
    reason = f"{reason} {records[0].sheet_note}".rstrip()
    if rejects is not None:
        for record in records:
            rejects.add(record, storable(reason))
    return Rejection(records[0].line, storable(reason), records[0].file)


def read_records(
    stream: IO[bytes], options: ReadOptions, rejects: RejectedRows | None = None
) -> Iterator[ParsedTrace | ParsedAttachment | Rejection]:
    """Raise InvalidError only where the file as a whole cannot be read.

    The caller has `rejects` collecting.
    """
    rejected_in_a_row, adviser = 0, Adviser(options)
    for records, rows in _records(stream, options):
        line, file = records[0].line, records[0].file
        if rejected_in_a_row >= limits.MAX_REJECTIONS_IN_A_ROW:
            yield Rejection(line, _GIVEN_UP, file)
            return
        try:
            parsed = _read(records, rows, options)
        except InvalidError as error:
            rejected_in_a_row += 1
            yield rejection_of(records, adviser.tried(str(error), records[0]), rejects)
        else:
            rejected_in_a_row = 0
            for each in parsed:
                if isinstance(each, ParsedTrace) and (said := each.trace.warnings):
                    said[:] = [adviser.tried(warning, records[0]) for warning in said]
                yield each


class Adviser:
    """Tries a message's advice to `--map` on the first record that it is given for."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = replace(options, without_images=True)
        self._tried: dict[str, str] = {}

    def tried(self, message: str, record: RawRecord) -> str:
        if "--map " not in message:
            return message
        if message not in self._tried:
            if len(self._tried) >= _MOST_ADVICE_KEPT:
                self._tried.clear()
            needs_trace = message.startswith(table.NO_PROBLEM) or "new trace" in message
            read = partial(self._traces_in, record)
            self._tried[message] = without_vain_advice(message, read, needs_trace=needs_trace)
        return self._tried[message]

    def _traces_in(self, record: RawRecord, more: Mapping[str, str]) -> list[TraceRecord]:
        options = replace(self._options, mapping={**self._options.mapping, **more})
        traces = [
            each.trace for each in _read([record], None, options) if isinstance(each, ParsedTrace)
        ]
        said = (warning for trace in traces for warning in trace.warnings)
        return [] if any(each.startswith("There is no `") for each in said) else traces


def files_on_disk(files: tuple[JoinedFile, ...], options: ReadOptions) -> DataFiles:
    return {file.path: partial(_on_disk, file, options) for file in files}


def _on_disk(
    file: JoinedFile, options: ReadOptions, stream: IO[bytes] | None = None
) -> Iterator[RawRecord]:
    beside = None if file.path == "-" else str(Path(file.path).absolute().parent)
    read_image = images.in_folder(beside, file.root_folder)
    try:
        with nullcontext(stream) if stream else Path(file.path).open("rb") as opened:
            for record in raw_records(opened, options.parse_options()):
                if record.file is not None:
                    raise InvalidError("A zip cannot be joined to another file. Unpack it first.")
                record.file, record.read_image = file.path, read_image
                record.split = record.split or file.split
                yield record
    except OSError as error:
        yield RawRecord(1, fault=f"The file cannot be read: {error.strerror}.", file=file.path)
    except InvalidError as error:
        yield RawRecord(1, fault=str(error), file=file.path)


def _raw_records(stream: IO[bytes], options: ReadOptions) -> Iterator[RawRecord]:
    if not options.join:
        return raw_records(stream, options.parse_options())
    own = _on_disk(options.join[0], options, stream)
    # The joiner looks at a file's start before it reads the whole, and a pipe cannot go back.
    start = list(islice(own, joining.FIRST_RECORDS))
    files = files_on_disk(options.join, options) | {options.join[0].path: lambda: chain(start, own)}
    return options.joiner().records(files, [file.path for file in options.join if file.is_named])


def _records(
    stream: IO[bytes], options: ReadOptions
) -> Iterator[tuple[list[RawRecord], list[dict[str, str]] | None]]:
    """A record is one record, but in the format `csv` it is all the rows of a trace."""
    grouper = step_rows.StepRowGrouper()
    may_group = options.format in (None, step_rows.NAME, attachments.NAME)
    for record in _raw_records(stream, options):
        is_step = record.cells is not None and may_group and grouper.matches(record)
        if grouper.records and not (is_step and grouper.continues_with(record)):
            yield grouper.take()
        if is_step:
            grouper.add(record)
        else:
            yield [record], None
    if grouper.records:
        yield grouper.take()


def _read(
    records: list[RawRecord], rows: list[dict[str, str]] | None, options: ReadOptions
) -> list[ParsedTrace] | list[ParsedAttachment]:
    for record in records:
        _check(record, options)
    warnings = [*map(storable, filter(None, (*records[0].warnings, records[0].sheet_note)))]
    if rows is None:
        given = _fields_of(records[0], options)
        if attachments.matches(given.fields, options):
            return [ParsedAttachment(given.fields, records, warnings + given.warnings)]
        taken = images.take_images(given.fields, options.mapping)
        name, found = _traces_in(given, records[0].cells is not None, options)
        images.add_images(found, *taken)
        _warn_of_unread(given, name, found)
    elif "problem" not in rows[0]:
        return [ParsedAttachment(attachments.fields_of_rows(storable(rows)), records, warnings)]
    else:
        name, found = step_rows.NAME, [step_rows.read(rows, options)]
    for trace in found:
        if len(trace.steps or ()) > limits.MAX_STEPS:
            raise InvalidError(limits.TOO_MANY_STEPS)
        _load_images(trace, records[0], options)
        if not (trace.problem.strip() or trace.images):
            raise InvalidError("The problem is empty.")
        trace.format = name
        name_source(trace, options.source)
        _check_spreadsheet_cells(trace, records)
        if records[0].split:
            trace.split = records[0].split
        trace.warnings += warnings
    return [ParsedTrace(records[0].line, name, trace, records) for trace in found]


def _check_spreadsheet_cells(trace: TraceRecord, records: list[RawRecord]) -> None:
    if records[0].cells or records[0].dates:
        check_no_date(trace, [date for record in records for date in record.dates])
    if records[0].cells and not trace.steps:
        check_no_total(trace)


def _load_images(trace: TraceRecord, record: RawRecord, options: ReadOptions) -> None:
    if options.without_images:
        images.drop_images(trace)
    elif trace.all_images:
        in_folder = images.in_folder(options.folder, options.root_folder)
        images.load_images(trace, record.read_image or in_folder)


def _check(record: RawRecord, options: ReadOptions) -> None:
    cells = record.cells and unguarded_cells(record.cells)
    text = record.text if cells is None else "".join([*cells, *cells.values()])
    if not text.isascii() and UNDECODED_BYTE.search(text):
        raise not_in_encoding(options.encoding)
    if record.fault:
        raise InvalidError(record.fault)
    longest = limits.longest_json_record() if record.is_log else limits.MAX_RECORD_CHARACTERS
    if len(record.text) > longest and len(images.DATA_URL.sub("", record.text)) > longest:
        raise InvalidError(limits.TOO_LONG)


class _Fields(NamedTuple):
    """A record's fields under our names, and what renaming them has left over."""

    fields: Json
    displaced: Json
    ignored: Json
    respelled: dict[str, str]
    warnings: list[str]


def _fields_of(record: RawRecord, options: ReadOptions) -> _Fields:
    is_row = record.cells is not None
    fields = storable(unguarded_cells(record.cells)) if record.cells else parse_record(record.text)
    displaced: Json = {}
    warnings: list[str] = []
    if respelled := respellings(tuple(fields)):
        fields = {respelled.get(name, name): value for name, value in fields.items()}
    ignored: Json = {}
    if options.ignore:
        fields, ignored, warnings = without_ignored(fields, options.ignore, options.mapping)
    if options.mapping:
        fields, displaced, unmapped = mapped(fields, options.mapping)
        warnings += unmapped
    fields = typed(fields) if is_row else fields
    open_lists(fields)
    return _Fields(fields, displaced, ignored, respelled, [*map(storable, warnings)])


def _traces_in(given: _Fields, is_row: bool, options: ReadOptions) -> tuple[str, list[TraceRecord]]:
    fields, displaced, ignored, respelled, warnings = given
    displaced = displaced | ignored
    name, found = _by_its_reader(fields, options)
    may_state = "outcome" in fields or name == "samples"
    if "outcome" in options.mapping or (may_state and not native_format.is_export(fields)):
        state_outcomes(found, fields, options, in_meta=name == "samples")
    for trace in found if is_row or respelled or options.mapping or options.ignore else ():
        trace.warnings += warnings
        _restore_meta(
            trace, typed(displaced) if is_row else displaced, respelled, drop_nulls=is_row
        )
    return name, found


def _warn_of_unread(given: _Fields, name: str, found: list[TraceRecord]) -> None:
    if not found or name in _READ_WHOLE or native_format.is_export(fields := given.fields):
        return
    if name == "traces" and fields.keys() <= native_format.FIELDS and not given.displaced:
        fields = native_format.with_loose_text(fields)
    if fields:
        found[0].warnings += unread_warnings(given.displaced | fields, found)


def _by_its_reader(fields: Json, options: ReadOptions) -> tuple[str, list[TraceRecord]]:
    try:
        name = options.format if options.format in READERS else _detect(fields, options)
        found = list(READERS[name].read(fields, options))
    except InvalidError:
        if table.is_a_frame(fields):
            raise InvalidError(table.NOT_BY_RECORD) from None
        raise
    if native_format.is_export(fields):
        return name, found
    if fields.get("final_answer") is not None and name not in ("samples", "prm800k"):
        is_own = name == "traces" or "final_answer" in options.mapping
        for trace in found:
            settle_final_answer(trace, is_own=is_own)
    if found and suspect_fields(tuple(fields)):
        warn_of_unmapped_fields(found[0], fields, options.mapping)
    return name, found


def _restore_meta(
    trace: TraceRecord, displaced: Json, respelled: dict[str, str], *, drop_nulls: bool
) -> None:
    """What goes into meta keeps the file's own name. An empty cell leaves nothing there."""
    as_written = {plain: name.strip() for name, plain in respelled.items()}
    for source_record in trace.seen[:1]:
        source_record.meta = {
            as_written.get(name, name): value
            for name, value in (displaced | source_record.meta).items()
            if value is not None or not drop_nulls
        }


def _detect(fields: Json, context: ReadContext) -> str:
    if native_format.is_surely_ours(fields):
        return "traces"
    for name, reader in READERS.items():
        if reader.matches(fields):
            return name
    if joining.is_a_reply(fields, context.mapping):
        raise InvalidError(f"{table.no_problem(fields)} {joining.TO_JOIN}")
    raise table.no_problem(fields)
