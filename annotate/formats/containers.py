"""Cut a file into its records' JSON text, as a stream, with the line where each starts."""

import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, NamedTuple

from annotate.errors import InvalidError
from annotate.formats.records import Rejection

MAX_RECORD_CHARACTERS = 16_000_000
_TOO_LONG = f"The record is longer than {MAX_RECORD_CHARACTERS:,} characters."
_CHUNK = 1 << 18

_PACKED = {b"\x1f\x8b": "gzip", b"PK\x03\x04": "zip or Excel", b"PAR1": "Parquet"}
_OPENS_DOCUMENT = re.compile(r'\s*(?:\[|\{\s*\n\s*")')
_BETWEEN_RECORDS = re.compile(r"[\s,\ufeff]*")
_UP_TO_BRACKET = re.compile(r'(?:[^"\[\]{}]++|"(?:[^"\\\n]++|\\.)*+")*+')
_NOT_AN_OBJECT = re.compile(r'(?:"(?:[^"\\\n]++|\\.)*+"|[^,\n\[\]{])++')
_scan = json.JSONDecoder().raw_decode


class Piece(NamedTuple):
    line: int
    text: str


def pieces(stream: IO[bytes], encoding: str | None = None) -> Iterator[Piece | Rejection]:
    """Yield the records of JSON Lines, a JSON array, or JSON objects set out over lines."""
    buffered = io.BufferedReader(stream, _CHUNK)  # type: ignore[type-var]
    head = buffered.peek(_CHUNK)
    for magic, kind in _PACKED.items():
        if head.startswith(magic):
            raise InvalidError(f"This is a {kind} file. Unpack or save it as JSON Lines first.")
    encoding = encoding or json.detect_encoding(head)
    # Undecodable bytes stay as surrogates, so that they fail their own record alone.
    errors = "replace" if re.match("utf[-_]?(16|32)", encoding, re.I) else "surrogateescape"
    try:
        text = io.TextIOWrapper(buffered, encoding, errors)
        opening = head[:4096].decode(encoding, "ignore")
    except (LookupError, ValueError):
        raise InvalidError(f"“{encoding}” is not a text encoding. Try utf-8 or cp1252.") from None
    yield from _Document(text).pieces() if _OPENS_DOCUMENT.match(opening) else _lines(text)


def _lines(text: IO[str]) -> Iterator[Piece | Rejection]:
    for number, line in enumerate(iter(lambda: text.readline(MAX_RECORD_CHARACTERS), ""), 1):
        if len(line) == MAX_RECORD_CHARACTERS and not line.endswith("\n"):
            while line and not line.endswith("\n"):
                line = text.readline(_CHUNK)
            yield Rejection(number, _TOO_LONG)
        elif record := line.lstrip("\ufeff").strip().removesuffix("\x1a"):
            yield Piece(number, record)


class _Document:
    """Finds a faulty record's end by its brackets, so that the fault spares the others."""

    def __init__(self, text: IO[str]) -> None:
        self.text = text
        self.buffer = ""
        self.at = 0
        self.line = 1

    def pieces(self) -> Iterator[Piece | Rejection]:
        in_array = False
        while self._skip_to_record():
            if self.buffer[self.at] == ("]" if in_array else "["):
                in_array = not in_array
                self.at += 1
                continue
            line = self.line
            try:
                yield Piece(line, self._take(self._record_length()))
            except InvalidError as error:
                yield Rejection(line, f"{error} Nothing after it was read.")
                return
        if in_array:
            yield Rejection(self.line, "The list is never closed: the file may be cut short.")

    def _skip_to_record(self) -> bool:
        while True:
            self._take(self._run(_BETWEEN_RECORDS, 0))
            if self.at < len(self.buffer):
                return True
            if not self._read_more():
                return False

    def _record_length(self) -> int:
        if self.buffer[self.at] not in "[{":
            return max(1, self._run(_NOT_AN_OBJECT, 0))
        with suppress(ValueError, RecursionError):
            return _scan(self.buffer, self.at)[1] - self.at
        return self._length_by_brackets()

    def _length_by_brackets(self) -> int:
        length = depth = 0
        while True:
            length += self._run(_UP_TO_BRACKET, length)
            stop = self.buffer[self.at + length : self.at + length + 1]
            if stop and stop != '"':
                length += 1
                depth += 1 if stop in "[{" else -1
                if depth == 0:
                    return length
            elif (line_end := self.buffer.find("\n", self.at + length)) >= 0:
                length = line_end - self.at  # a string left open: pick up at the next line
            elif len(self.buffer) - self.at > MAX_RECORD_CHARACTERS:
                raise InvalidError(_TOO_LONG)
            elif not self._read_more():
                raise InvalidError("The record is never closed: a bracket or quote is missing.")

    def _run(self, pattern: re.Pattern[str], offset: int) -> int:
        match = pattern.match(self.buffer, self.at + offset)
        return match.end() - match.start() if match else 0

    def _take(self, length: int) -> str:
        taken = self.buffer[self.at : self.at + length]
        self.at += length
        self.line += taken.count("\n")
        return taken

    def _read_more(self) -> bool:
        chunk = self.text.read(_CHUNK)
        self.buffer, self.at = self.buffer[self.at :] + chunk, 0
        return bool(chunk)
