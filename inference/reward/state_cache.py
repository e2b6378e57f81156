"""Arrays on disk, by key. Any number of processes may share a folder, and any may be killed."""

import secrets
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Halves = NDArray[np.float16]


class StateCache:
    """A cache is only ever a saving: what cannot be read or written is computed again."""

    def __init__(self, folder: Path | None, width: int) -> None:
        self._folder, self._width = folder, width

    def get(self, key: str) -> Halves | None:
        if self._folder is None:
            return None
        try:
            stored = (self._folder / key[:2] / key).read_bytes()
        except OSError:
            return None
        body, check = stored[:-4], stored[-4:]
        if check != _checksum(body) or len(body) % (2 * self._width):
            return None
        return np.frombuffer(body, "<f2").reshape(-1, self._width)

    def put(self, key: str, rows: Halves) -> None:
        if self._folder is None:
            return
        path, body = self._folder / key[:2] / key, rows.astype("<f2").tobytes()
        partial = path.with_suffix(f".{secrets.token_hex(8)}.partial")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            partial.write_bytes(body + _checksum(body))
            partial.replace(path)
        except OSError:
            with suppress(OSError):
                partial.unlink()


def _checksum(body: bytes) -> bytes:
    return zlib.crc32(body).to_bytes(4)
