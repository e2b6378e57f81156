"""Gather a stream into batches that are bounded both in number and in text."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import msgspec

T = TypeVar("T")


def encoded_size(record: object) -> int:
    """Measure a record whole, so that no field can be large unnoticed."""
    return len(msgspec.json.encode(record))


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
