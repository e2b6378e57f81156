"""What the parsers of every kind of file share: their input, options and output."""

import copy
import io
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from gzip import BadGzipFile
from typing import IO, Any, NamedTuple, cast

from msgspec import Struct

from annotate.errors import InvalidError
from annotate.formats.records import Split

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

CHUNK = 1 << 18
HEAD_BYTES = 1 << 18
DAMAGED = (BadGzipFile, zipfile.BadZipFile, zlib.error, zstd.ZstdError, EOFError)

Read = Callable[[int], bytes]


class RawRecord(Struct, gc=False):
    """One record: its JSON `text`, or its `cells` by header, or why it could not be read."""

    line: int
    text: str = ""
    cells: dict[str, str] | None = None
    header: tuple[str, ...] = ()
    fault: str = ""
    warnings: tuple[str, ...] = ()
    # Which of a workbook's sheets it is on, where that was a guess.
    sheet_note: str = ""
    # The text of each cell that the workbook holds as a date or a time.
    dates: tuple[str, ...] = ()
    # Its file, within a zip.
    file: str | None = None
    # What the name of that file, or of its list, says.
    split: Split | None = None
    # Reads an image from that zip, for as long as it is open.
    read_image: Callable[[str], bytes] | None = None
    # Which of its file's JSON lists it is in, from 1.
    list_number: int = 0
    # A log repeats its history many times over, so it may be longer than other records.
    is_log: bool = False


# By the name of each file in a zip, a function that reads it from its start.
DataFiles = dict[str, Callable[[], Iterator[RawRecord]]]


def in_turn(files: DataFiles) -> Iterator[RawRecord]:
    for read in files.values():
        yield from read()


class ParseOptions(NamedTuple):
    """What the person who imports a file says of how it was saved."""

    encoding: str | None
    delimiter: str | None
    sheet: str | None
    # The plain names of the columns that they have mapped.
    mapped: frozenset[str]
    read_files: Callable[[DataFiles], Iterator[RawRecord]] = in_turn
    # The folder of a file on disk, where a session's sub-agents may be.
    folder: str | None = None
    # Is told the names of a workbook's sheets, before any is read.
    on_sheets: Callable[[list[str]], object] | None = None


def zstandard_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    """Read the packed bytes as if they were stored, to unpack them a little at a time."""
    stored = copy.copy(member)
    stored.compress_type, stored.file_size = zipfile.ZIP_STORED, member.compress_size
    del stored.CRC  # it is of the unpacked bytes
    return cast(IO[bytes], zstd.ZstdFile(archive.open(stored)))


class PeekableStream(io.RawIOBase):
    """A stream whose `head` can be seen before it is read. Closing it leaves the origin open."""

    def __init__(self, read: Read, count: Callable[[int], None]) -> None:
        self._read, self._count = read, count
        head = bytearray()
        while len(head) < HEAD_BYTES and (chunk := self._next(HEAD_BYTES - len(head))):
            head += chunk
        self.head = self._unread = bytes(head)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        chunk, self._unread = self._unread[: len(buffer)], self._unread[len(buffer) :]
        chunk = chunk or self._next(len(buffer))
        buffer[: len(chunk)] = chunk
        return len(chunk)

    def buffered(self) -> io.BufferedReader:
        return io.BufferedReader(self, CHUNK)

    @contextmanager
    def spooled(self) -> Iterator[IO[bytes]]:
        """Zip and Parquet keep their index at the end."""
        with tempfile.TemporaryFile() as file:
            shutil.copyfileobj(self, file, CHUNK)
            file.seek(0)
            yield file

    def _next(self, size: int) -> bytes:
        try:
            chunk = self._read(size)
        except DAMAGED:
            raise InvalidError(
                "The gzip or zip data is damaged or cut short. Pack or download it again."
            ) from None
        self._count(len(chunk))
        return chunk
