"""Byte streams that can be looked into, counted and sought, though the source is a pipe."""

import io
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from gzip import BadGzipFile
from typing import IO, Any

from annotate.errors import InvalidError

CHUNK = 1 << 18
HEAD_BYTES = 1 << 18

Read = Callable[[int], bytes]


class Source(io.RawIOBase):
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
        except (BadGzipFile, zipfile.BadZipFile, zlib.error, EOFError):
            raise InvalidError(
                "The gzip or zip data is damaged or cut short. Pack or download it again."
            ) from None
        self._count(len(chunk))
        return chunk
