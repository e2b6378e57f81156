"""The scheduler's way to tidy: it starts `steplabel tidy`, for storage can be slow to list."""

import subprocess
import time

from annotate.management.parentage import own_command

FIRST_SECONDS, EVERY_SECONDS = 5 * 60, 60 * 60


class Janitor:
    def __init__(self) -> None:
        self._due = time.monotonic() + FIRST_SECONDS
        self._process: subprocess.Popen[bytes] | None = None

    def start_if_due(self) -> None:
        is_running = self._process is not None and self._process.poll() is None
        if not is_running and time.monotonic() >= self._due:
            self._due = time.monotonic() + EVERY_SECONDS
            self._process = subprocess.Popen(own_command("tidy"), stdin=subprocess.DEVNULL)
