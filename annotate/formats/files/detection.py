"""Tell a file's kind from its content, unpack and decode it, and yield its raw records.

Also: which files of a folder or a zip hold data, and which split their names give.
"""

import codecs
import gzip
import io
import json
import posixpath
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path, PurePath, PurePosixPath
from typing import IO, Any

from annotate.errors import InvalidError
from annotate.formats import images, limits
from annotate.formats.files import log_files
from annotate.formats.files.delimited import csv_records
from annotate.formats.files.excel_parquet import parquet_records, workbook_records
from annotate.formats.files.json_files import json_records
from annotate.formats.files.raw import (
    DAMAGED,
    HEAD_BYTES,
    DataFiles,
    ParseOptions,
    PeekableStream,
    RawRecord,
    in_turn,
    zstandard_member,
)
from annotate.formats.files.runs import gathered
from annotate.formats.json_values import as_object, decoded
from annotate.formats.logs.inspect_logs import NO_SAMPLES
from annotate.formats.records import Split
from inference.text import storable_text
from training.splits import SPLIT_NAMES

# A table's title may start with a bracket, as in `[draft]`. Comments may come before JSON.
_OPENS_JSON = re.compile(r"(?:\s++|(?:\#|//|```)[^\r\n]*+)*+(?=\{|\[\s*[\[\]{\"]|\[\s*\Z)")
# JSON Lines under a line of a log. In CSV these quotes would be doubled.
_JSON_LINE = re.compile(r'^\{\s*"[^"\n]+"\s*:[^\t\n]*\}\s*$', re.MULTILINE)
_OPENS_RECORD = re.compile(r'[\s\[]*\{\s*"')
_CONTROL = re.compile("[\x00-\x08\x0e-\x19]")

# Some of these are only refused, but with a reason, which is better than being passed over.
_DATA_SUFFIXES = frozenset(
    {".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".tab", ".xlsx", ".xlsm", ".xls", ".ods"}
    | {".parquet", ".pq", ".arrow", ".gz", ".zip", ".bz2", ".xz", ".zst", ".eval", ".traj"}
)
# Most such files are plain text, so one counts only if it holds JSON records.
_LOG_SUFFIX = ".log"
_ZSTANDARD = 93
_ABOUT_THE_DATA = re.compile(
    r"(?:readme|licen[cs]e|notice|changelog)\b.*|(?:dataset_(?:infos?|dict)|state)\.json"
)
# Hidden files, Excel's lock files, and what macOS adds to a zip.
_NOT_THE_USERS = (".", "~$", "__MACOSX")

_GZIP, _ZIP, _PARQUET, _OLD_EXCEL = b"\x1f\x8b", b"PK\x03\x04", b"PAR1", b"\xd0\xcf\x11\xe0"
# An Inspect log is a zip, and the only one that is read within another.
_INSPECT_LOG = b"eval"
_IN_A_WORKBOOK = frozenset({"xl/workbook.xml", "xl/workbook.bin", "content.xml"})
_ARROW = "an Arrow file. Save the data set with `to_parquet` or `to_json`"
_NOT_READ = {
    b"BZh9": "packed with bzip2. Unpack it first, or use gzip",
    b"\xfd7zXZ": "packed with xz. Unpack it first, or use gzip",
    b"\x28\xb5\x2f\xfd": "packed with Zstandard. Unpack it first, or use gzip",
    b"7z\xbc\xaf": "a 7-Zip archive. Unpack it first, or use zip",
    b"PK\x05\x06": "an empty zip",
    b"ARROW1": _ARROW,
    b"\xff\xff\xff\xff": _ARROW,
    b"%PDF": "a PDF. Save the data as JSON Lines or CSV",
    b"version https://git-lfs": "a Git LFS pointer, not the data. Fetch that with `git lfs pull`",
}
# What `zipfile` raises for a damaged index, a password, or an unusual packing method.
_ZIP_FAULTS = (zipfile.BadZipFile, RuntimeError, ValueError, OSError, OverflowError)


def raw_records(stream: IO[bytes], options: ParseOptions) -> Iterator[RawRecord]:
    """Raise InvalidError where nothing can be read. A later fault is the last record."""
    budget = limits.SizeBudget()
    source = PeekableStream(stream.read, budget.count_read)
    return _until_error(_unpacked(source, options, budget, frozenset()))


def _until_error(records: Iterator[RawRecord]) -> Iterator[RawRecord]:
    record = None
    try:
        for record in records:
            yield record
    except InvalidError as error:
        if record is None:
            raise
        yield RawRecord(record.line + 1, fault=f"{error} Nothing from here on was read.")


def _unpacked(
    source: PeekableStream,
    options: ParseOptions,
    budget: limits.SizeBudget,
    within: frozenset[bytes],
) -> Iterator[RawRecord]:
    head = source.head
    for magic, kind in _NOT_READ.items():
        if head.startswith(magic):
            raise InvalidError(f"This is {kind}.")
    if head.startswith(_GZIP):
        if _GZIP in within:
            raise InvalidError("This is gzip within gzip. Unpack it once first.")
        with gzip.GzipFile(fileobj=source.buffered()) as packed:
            inner = PeekableStream(packed.read1, budget.count_unpacked)
            yield from _unpacked(inner, options, budget, within | {_GZIP})
    elif head.startswith((_ZIP, _PARQUET, _OLD_EXCEL)):
        with source.spooled() as file:
            if head.startswith(_ZIP):
                yield from _zipped(file, options, budget, within)
            elif head.startswith(_PARQUET):
                yield from _as_runs(parquet_records(file, budget), options, within)
            else:
                yield from workbook_records(file, file.seek(0, 2), options, budget)
    else:
        yield from _as_runs(_text_records(source, options), options, within)


def _as_runs(
    records: Iterator[RawRecord], options: ParseOptions, within: frozenset[bytes]
) -> Iterator[RawRecord]:
    """A zip's runs are gathered over all its files, and while it is open for their images."""
    if _ZIP in within:
        return records
    return gathered(_until_error(records), options, partial(_sub_agent_lines, options))


def _sub_agent_lines(options: ParseOptions, session: str) -> Iterator[RawRecord]:
    """A file that cannot be read is passed over, and its session warns of the missing steps."""
    for path in log_files.sub_agent_files(Path(options.folder), session) if options.folder else ():
        with suppress(OSError, InvalidError), path.open("rb") as file:
            source = PeekableStream(file.read, limits.SizeBudget().count_read)
            yield from _text_records(source, options)


def _zipped(
    file: IO[bytes], options: ParseOptions, budget: limits.SizeBudget, within: frozenset[bytes]
) -> Iterator[RawRecord]:
    try:
        archive = zipfile.ZipFile(file)
    except _ZIP_FAULTS:
        raise InvalidError("The zip or Excel file is damaged or cut short.") from None
    if len(archive.filelist) > limits.MAX_FILES_IN_ZIP:
        raise InvalidError(f"The zip holds more than {limits.MAX_FILES_IN_ZIP:,} files.")
    size = sum(member.file_size for member in archive.filelist)
    budget.check_room(size)
    if _IN_A_WORKBOOK.intersection(archive.namelist()):
        yield from workbook_records(file, size, options, budget)
        return
    names = _data_files(archive.namelist(), partial(_start_of_member, archive, HEAD_BYTES))
    is_inspect_log = all(log_files.inspect_root(name) == "" for name in names)
    if "_journal/start.json" in names and not any(map(_is_inspect_sample, names)):
        raise InvalidError(NO_SAMPLES)
    if _ZIP in within and (not is_inspect_log or _INSPECT_LOG in within):
        raise InvalidError("This is a zip within a zip. Unpack the outer one first.")
    if not names:
        raise InvalidError("The zip holds no JSON, CSV, Excel or Parquet file.")
    inner = within | {_INSPECT_LOG if _ZIP in within else _ZIP}
    header_in = cache(partial(_inspect_header, archive))
    read = partial(_member_records, archive, options, budget, inner, header_in)
    files: DataFiles = {name: partial(read, name) for name in names}
    records = in_turn(files) if is_inspect_log else options.read_files(files)
    yield from records if _ZIP in within else gathered(records, options)


def _is_inspect_sample(name: str) -> bool:
    return log_files.inspect_root(name) is not None


def _inspect_header(archive: zipfile.ZipFile, root: str) -> Any:
    names = (root + name for name in log_files.INSPECT_HEADERS)
    name = next((name for name in names if name in archive.NameToInfo), None)
    text = _start_of_member(archive, limits.MAX_RECORD_CHARACTERS, name) if name else b""
    return as_object(decoded(text.decode(errors="replace"))).get("eval")


def _start_of_member(archive: zipfile.ZipFile, size: int, name: str) -> bytes:
    with suppress(InvalidError), _opened(archive, name) as member:
        return PeekableStream(member.read, lambda _: None).buffered().read(size)
    return b""


def _member_records(
    archive: zipfile.ZipFile,
    options: ParseOptions,
    budget: limits.SizeBudget,
    within: frozenset[bytes],
    header_in: Callable[[str], Any],
    name: str,
) -> Iterator[RawRecord]:
    split, log = split_of(PurePosixPath(name)), log_files.inspect_root(name)
    read_image = partial(_image_in_zip, archive, posixpath.dirname(name))
    try:
        with _opened(archive, name) as member:
            inner = PeekableStream(member.read, budget.count_unpacked)
            for record in _until_error(_unpacked(inner, options, budget, within)):
                record.file, record.split = name, record.split or split
                record.read_image = read_image
                yield record if log is None else log_files.with_header(record, header_in(log))
    except InvalidError as error:
        yield RawRecord(1, fault=str(error), file=name)


def _image_in_zip(archive: zipfile.ZipFile, beside: str, path: str) -> bytes:
    """Look beside the data file, and then in each folder above it."""
    starts = [beside, *map(str, PurePosixPath(beside).parents)]
    names = [posixpath.normpath(posixpath.join(s, images.with_slashes(path))) for s in starts]
    if names[0].startswith(("/", "../")):
        raise images.outside(path)
    if (name := next((each for each in names if each in archive.NameToInfo), None)) is None:
        raise images.missing(path)
    try:
        with _opened(archive, name) as member:
            return member.read(limits.MAX_IMAGE_BYTES + 1)
    except DAMAGED:
        raise InvalidError(f"The zip is damaged, in {storable_text(name)}.") from None


def _opened(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    member = archive.getinfo(name)
    # Python unpacks the other methods with no bound on memory.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, _ZSTANDARD):
        raise InvalidError("The zip is packed in an unusual way. Unpack it first.")
    try:
        is_zstandard = member.compress_type == _ZSTANDARD
        return zstandard_member(archive, member) if is_zstandard else archive.open(member)
    except _ZIP_FAULTS:
        raise InvalidError("The zip is damaged or has a password. Unpack it first.") from None


def _text_records(source: PeekableStream, options: ParseOptions) -> Iterator[RawRecord]:
    encoding = options.encoding or json.detect_encoding(source.head)
    try:
        # Undecodable bytes stay as surrogates, so that only their own record is rejected.
        text = io.TextIOWrapper(source.buffered(), encoding, "surrogateescape", newline="")
        opening = source.head.decode(encoding, "replace").lstrip("\ufeff")
    except (LookupError, ValueError):
        name = storable_text(encoding)
        raise InvalidError(f"“{name}” is not a text encoding. Try utf-8 or cp1252.") from None
    if source.head.startswith(codecs.BOM_UTF8) and "utf-8" not in codecs.lookup(encoding).name:
        raise InvalidError(f"The file says that it is UTF-8, not {encoding}. Leave out --encoding.")
    start = _OPENS_JSON.match(opening)
    is_json = start or _JSON_LINE.search(opening[:20_000])
    if not is_json and len(_CONTROL.findall(opening[:1000])) > 4 + len(opening[:1000]) // 20:
        raise InvalidError(
            "This is not JSON, CSV, Excel or Parquet, nor a gzip or zip of them. "
            "If it is text, name its encoding, as in --encoding utf-16."
        )
    try:
        if is_json:
            text.reconfigure(newline=None)  # only the CSV reader wants line ends as they stand
            yield from json_records(text, opening[start.end() :] if start else opening, options)
        else:
            yield from csv_records(text, opening, options)
    except UnicodeError:
        raise not_in_encoding(encoding) from None


def not_in_encoding(encoding: str | None) -> InvalidError:
    return InvalidError(
        f"The text is not {encoding or 'UTF-8'}. Name the file's encoding, as in --encoding cp1252."
    )


def files_in(folder: Path) -> list[Path]:
    def start_of(name: str) -> bytes:
        with suppress(OSError), (folder / name).open("rb") as file:
            return file.read(HEAD_BYTES)
        return b""

    names = [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]
    return log_files.without_sub_agents(sorted(folder / n for n in _data_files(names, start_of)))


def _data_files(names: list[str], start_of: Callable[[str], bytes]) -> list[str]:
    def is_data(name: str) -> bool:
        path = PurePosixPath(name)
        if path.suffix.lower() != _LOG_SUFFIX or not holds_data(path.with_suffix(".json")):
            return holds_data(path)
        start = start_of(name)
        opening = start.decode(json.detect_encoding(start), "replace")
        return bool(_OPENS_RECORD.match(opening))

    return log_files.without_bookkeeping(sorted(set(filter(is_data, names))))


def holds_data(name: PurePath) -> bool:
    return (
        name.suffix.lower() in _DATA_SUFFIXES
        and not _ABOUT_THE_DATA.fullmatch(name.name.lower())
        and not any(part.startswith(_NOT_THE_USERS) for part in name.parts)
    )


def split_of(path: PurePath) -> Split | None:
    """Read `test.jsonl`, `train-00000-of-00002.parquet` and `train/0000.parquet` as the Hub does.

    A name such as `my_test_run.csv` gives none, for a split is never undone.
    """
    stem = path.name.lower().partition(".")[0]
    if named := re.fullmatch(r"([a-z]+)(?:-\d+-of-\d+(?:-[0-9a-f]+)?)?", stem):
        return SPLIT_NAMES.get(named[1])
    is_shard = re.fullmatch(r"(?:part-)?\d+", stem)
    return SPLIT_NAMES.get(path.parent.name.lower()) if is_shard else None
