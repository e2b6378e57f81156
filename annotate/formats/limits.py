"""Limits on what an import takes, and batches of bounded size.

Each limit is far above real use, and stops a hostile file.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import msgspec

from annotate.errors import InvalidError

MB = 10**6
MAX_FILE_BYTES = 100_000 * MB
MAX_RECORD_CHARACTERS = 16_000_000
MAX_IMAGE_BYTES = 10 * MB
MAX_PIXELS = 50_000_000
MAX_IMAGES = 1000
MAX_IMAGE_BYTES_IN_TRACE = 36 * MB
MAX_STEPS = 5000
MAX_LINES_TO_SPLIT = 100_000
MAX_DEPTH = 100
MAX_COLUMNS = 2000
MAX_FILES_IN_ZIP = 100_000
# A spreadsheet can write out a million empty rows.
MAX_EMPTY_LINES_IN_A_ROW = 1_100_000
MAX_REJECTIONS_IN_A_ROW = 100_000
# Real traces pack to between a third and a thirtieth.
UNPACKED_FREELY = 128 * MB
MAX_UNPACKED_RATIO = 200
# A sheet is the one thing that cannot be read as a stream.
MAX_WORKBOOK_BYTES = 1000 * MB
# A writer may put a thousand long traces in one page, which is unpacked whole.
PARQUET_MEMORY = 1000 * MB

TOO_LONG = f"The record is longer than {MAX_RECORD_CHARACTERS:,} characters."
LOG_TOO_LONG = f"The run's log is longer than {4 * MAX_RECORD_CHARACTERS:,} characters."
TOO_DEEP = f"The JSON is nested more than {MAX_DEPTH} levels deep."
TOO_MANY_STEPS = f"The trace has more than {MAX_STEPS:,} steps."
TOO_EMPTY = f"There are more than {MAX_EMPTY_LINES_IN_A_ROW:,} empty lines in a row."

T = TypeVar("T")

_encode_data = msgspec.json.Encoder(enc_hook=lambda _: None).encode


def longest_json_record() -> int:
    """A record's text does not count its data URLs, nor what a log repeats."""
    return 4 * MAX_RECORD_CHARACTERS


def workbook_memory(unpacked_size: int) -> int:
    return 200 * MB + 10 * unpacked_size


class SizeBudget:
    """Counts one file's bytes, and what they unpack to through all of its layers."""

    def __init__(self) -> None:
        self.packed = 0
        self.unpacked = 0

    @property
    def left(self) -> int:
        allowed = UNPACKED_FREELY + MAX_UNPACKED_RATIO * self.packed
        return min(allowed, MAX_FILE_BYTES) - self.unpacked

    def count_read(self, size: int) -> None:
        self.packed += size
        if self.packed > MAX_FILE_BYTES:
            limit = MAX_FILE_BYTES // (1000 * MB)
            raise InvalidError(f"The file is larger than {limit} GB. Import it in parts.")

    def count_unpacked(self, size: int) -> None:
        self.check_room(size)
        self.unpacked += size

    def check_room(self, size: int) -> None:
        if size > self.left:
            raise InvalidError(
                f"The file unpacks to more than {MAX_UNPACKED_RATIO} times its size. "
                "If that is right, import it as plain JSON Lines or CSV."
            )


def encoded_size(record: object) -> int:
    """Measure a record whole, so that no field can be large unnoticed."""
    return len(_encode_data(record))


def bounded_batches(
    items: Iterable[T], length_of: Callable[[T], int], most_items: int, most_characters: int
) -> Iterator[list[T]]:
    batch: list[T] = []
    size = 0
    for item in items:
        batch.append(item)
        size += length_of(item)
        if len(batch) >= most_items or size >= most_characters:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
