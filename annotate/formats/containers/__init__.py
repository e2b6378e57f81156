"""Cut a file into its records, as a stream. The kind of file is told from its content."""

import gzip
import zipfile
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import IO

from annotate.errors import InvalidError
from annotate.formats import limits
from annotate.formats.containers.converted import parquet_pieces, workbook_pieces
from annotate.formats.containers.pieces import Hints, Piece
from annotate.formats.containers.streams import Source
from annotate.formats.containers.text import text_pieces
from annotate.formats.folders import holds_data, split_of

_GZIP, _ZIP, _PARQUET, _OLD_EXCEL = b"\x1f\x8b", b"PK\x03\x04", b"PAR1", b"\xd0\xcf\x11\xe0"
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


def pieces_of(stream: IO[bytes], hints: Hints) -> Iterator[Piece]:
    """Raise InvalidError where nothing can be read. A later fault is the last piece."""
    allowance = limits.Allowance()
    source = Source(stream.read, allowance.count_read)
    return _up_to_a_fault(_unpacked(source, hints, allowance, frozenset()))


def _up_to_a_fault(pieces: Iterator[Piece]) -> Iterator[Piece]:
    piece = None
    try:
        for piece in pieces:
            yield piece
    except InvalidError as error:
        if piece is None:
            raise
        yield Piece(piece.line + 1, fault=f"{error} Nothing from here on was read.")


def _unpacked(
    source: Source, hints: Hints, allowance: limits.Allowance, within: frozenset[bytes]
) -> Iterator[Piece]:
    head = source.head
    for magic, kind in _NOT_READ.items():
        if head.startswith(magic):
            raise InvalidError(f"This is {kind}.")
    if head.startswith(_GZIP):
        if _GZIP in within:
            raise InvalidError("This is gzip within gzip. Unpack it once first.")
        with gzip.GzipFile(fileobj=source.buffered()) as packed:
            inner = Source(packed.read1, allowance.count_unpacked)
            yield from _unpacked(inner, hints, allowance, within | {_GZIP})
    elif head.startswith((_ZIP, _PARQUET, _OLD_EXCEL)):
        with source.spooled() as file:
            if head.startswith(_ZIP):
                yield from _zipped(file, hints, allowance, within)
            elif head.startswith(_PARQUET):
                yield from parquet_pieces(file, allowance)
            else:
                yield from workbook_pieces(file, file.seek(0, 2), hints, allowance)
    else:
        yield from text_pieces(source, hints)


def _zipped(
    file: IO[bytes], hints: Hints, allowance: limits.Allowance, within: frozenset[bytes]
) -> Iterator[Piece]:
    try:
        archive = zipfile.ZipFile(file)
    except _ZIP_FAULTS:
        raise InvalidError("The zip or Excel file is damaged or cut short.") from None
    if len(archive.filelist) > limits.MAX_FILES_IN_ZIP:
        raise InvalidError(f"The zip holds more than {limits.MAX_FILES_IN_ZIP:,} files.")
    size = sum(member.file_size for member in archive.filelist)
    allowance.check_room(size)
    if _IN_A_WORKBOOK.intersection(archive.namelist()):
        yield from workbook_pieces(file, size, hints, allowance)
        return
    if _ZIP in within:
        raise InvalidError("This is a zip within a zip. Unpack the outer one first.")
    names = sorted({name for name in archive.namelist() if holds_data(PurePosixPath(name))})
    if not names:
        raise InvalidError("The zip holds no JSON, CSV, Excel or Parquet file.")
    for name in names:
        split = split_of(PurePosixPath(name))
        try:
            with _opened(archive, name) as member:
                inner = Source(member.read, allowance.count_unpacked)
                for piece in _up_to_a_fault(_unpacked(inner, hints, allowance, within | {_ZIP})):
                    piece.file, piece.split = name, piece.split or split
                    yield piece
        except InvalidError as error:
            yield Piece(1, fault=str(error), file=name)


def _opened(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    # Python unpacks the other methods with no bound on memory.
    if archive.getinfo(name).compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InvalidError("The zip is packed in an unusual way. Unpack it first.")
    try:
        return archive.open(name)
    except _ZIP_FAULTS:
        raise InvalidError("The zip is damaged or has a password. Unpack it first.") from None
