"""Kombu's filesystem transport, made safe for several workers.

The stock one creates a message's file before it fills it, and takes a message by moving it to
another disk. Here a rename publishes, and an unlink claims.

This is the one place that overrides private methods of kombu: `_put`, `_get` and `_size` are how
every transport is written, and there is no public way. `tests/jobs/test_transport.py` fails if
kombu stops calling them as it does.
"""

import time
import uuid
from contextlib import suppress
from pathlib import Path
from queue import Empty
from typing import Any

from kombu.transport import filesystem
from kombu.utils.json import dumps, loads


class Channel(filesystem.Channel):
    # Or kombu keeps routes in a file that a kill could leave half written. We send by queue name.
    supports_fanout = False

    def _put(self, queue: str, payload: Any, **kwargs: Any) -> None:  # type: ignore[override]
        draft = Path(self.data_folder_out, f"{time.time_ns()}_{uuid.uuid4()}.draft")
        draft.parent.mkdir(exist_ok=True)
        draft.write_text(dumps(payload))
        draft.rename(draft.with_suffix(f".{queue}.msg"))

    def _get(self, queue: str, timeout: float | None = None) -> Any:
        for path in self._messages(queue):
            with suppress(FileNotFoundError, ValueError):
                content = path.read_text()
                path.unlink()
                return loads(content)
        raise Empty

    def _size(self, queue: str) -> int:
        return len(self._messages(queue))

    def _messages(self, queue: str) -> list[Path]:
        """An idle worker asks several times a second, and `glob` is slow."""
        with suppress(FileNotFoundError):
            paths = Path(self.data_folder_in).iterdir()
            return sorted(path for path in paths if path.name.endswith(f".{queue}.msg"))
        return []


class Transport(filesystem.Transport):
    Channel = Channel
