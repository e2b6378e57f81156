"""Make a zip file as it is sent, for what it holds can be larger than memory."""

import io
import zipfile
from collections.abc import Iterable, Iterator
from typing import Any


class Spout(io.RawIOBase):
    """Holds what was written until it is taken. It cannot seek, so a writer never goes back."""

    def __init__(self) -> None:
        self._held = bytearray()

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._held += data
        return len(data)

    def take(self) -> bytes:
        taken, self._held = bytes(self._held), bytearray()
        return taken


def zipped(files: Iterable[tuple[str, Iterable[bytes]]]) -> Iterator[bytes]:
    """No entry has a time, so the same files make the same bytes."""
    spout = Spout()
    with zipfile.ZipFile(spout, "w") as archive:
        for name, chunks in files:
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o644 << 16
            with archive.open(entry, "w", force_zip64=True) as packed:
                for chunk in chunks:
                    packed.write(chunk)
                    yield spout.take()
    yield spout.take()
