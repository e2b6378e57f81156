"""The scheduler's way to send: it starts `steplabel deliver`, and does not wait.

A thread would not do. The scheduler forks workers, and one forked while that thread was writing
would hold the database's locks for ever.
"""

import os
import subprocess
import sys
import time

from annotate.webhooks import outbox

# Between starts, so that a courier which cannot work does not take a core.
_REST_SECONDS = 3.0

_process: subprocess.Popen[bytes] | None = None
_rested_at = 0.0


def start_if_needed() -> None:
    global _process, _rested_at
    is_running = _process is not None and _process.poll() is None
    if is_running or time.monotonic() < _rested_at or not outbox.due().exists():
        return
    _rested_at = time.monotonic() + _REST_SECONDS
    # -P keeps a researcher's own `inference.py`, in the working folder, from shadowing ours.
    command = [sys.executable, "-P", "-m", "steplabel", "deliver", "--parent", str(os.getpid())]
    _process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
