"""The records that an import rejected, as a file to mend and import again."""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from tempfile import TemporaryFile
from typing import IO

from annotate.formats.files.raw import RawRecord
from annotate.formats.tables.cells import BYTE_ORDER_MARK, REASON_COLUMN, csv_line, unguarded_cells

UNDECODED_BYTE = re.compile("[\udc80-\udcff]")
# Those from \udc80 stand for bytes that were not in the encoding, and go back as those bytes.
_HALF_A_PAIR = re.compile("[\ud800-\udc7f\udd00-\udfff]")


class RejectedRows:
    """The rows of a CSV or a sheet come out as CSV, and anything else as JSON Lines.

    A record that is too long to hold, and the rest of a file that broke off, are not in it.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self.suffix = ".jsonl"
        self.count = 0
        self._header: list[str] = []
        self._is_utf8 = True

    @contextmanager
    def collecting(self, encoding: str | None) -> Iterator[None]:
        """Take rows, and write the file at the end, when it is known whether all are UTF-8.

        Its byte-order mark is for Excel, and stops the `encoding` of the original file from
        being used on this one.
        """
        with TemporaryFile() as self._rows:
            yield
            if self.count and self._is_utf8 and (self._header or encoding):
                self.file.write(BYTE_ORDER_MARK)
            self._rows.seek(0)
            shutil.copyfileobj(self._rows, self.file)

    def add(self, record: RawRecord, reason: str) -> None:
        cells = unguarded_cells(record.cells or {})
        if not cells and not record.text:
            return
        # The files of a zip have different columns.
        if cells and not self.count and record.file is None:
            self.suffix = ".csv"
            self._header = [name for name in record.header if name != REASON_COLUMN]
            self._rows.write(_csv_line([*self._header, REASON_COLUMN]))
        text = json.dumps(cells, ensure_ascii=False) if cells else record.text
        if self._header:
            row = [cells.get(name, "") for name in self._header]
            self._rows.write(_csv_line([*row, f"Line {record.line}: {reason}"]))
        else:
            line = _HALF_A_PAIR.sub("\ufffd", text.replace("\n", " "))
            self._rows.write(f"{line}\n".encode(errors="surrogateescape"))
        self._is_utf8 &= not UNDECODED_BYTE.search(text)
        self.count += 1


def collecting(rejects: RejectedRows | None, encoding: str | None) -> AbstractContextManager[None]:
    return rejects.collecting(encoding) if rejects else nullcontext()


def _csv_line(cells: list[str]) -> bytes:
    return csv_line(_HALF_A_PAIR.sub("\ufffd", cell) for cell in cells)
