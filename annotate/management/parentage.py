"""Processes that live as long as the one which started them, and no longer."""

import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

_LOOK_SECONDS = 0.2
_RESTART_SECONDS = 2

logger = logging.getLogger(__name__)


def end_with(parent: int, sign: signal.Signals) -> None:
    """Send this process a signal once its parent is gone, be it by `kill -9`."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_LOOK_SECONDS)
        os.kill(os.getpid(), sign)

    threading.Thread(target=watch, daemon=True).start()


def own_command(name: str) -> list[str]:
    """Return what starts a `steplabel` command that ends with this process."""
    # -P keeps a researcher's own `inference.py`, in the working folder, from shadowing ours.
    return [sys.executable, "-P", "-m", "steplabel", name, "--parent", str(os.getpid())]


@contextmanager
def supervised_worker() -> Iterator[None]:
    """Keep a `steplabel worker` running for the length of the block."""
    command = own_command("worker")
    start = partial(subprocess.Popen, command, stdin=subprocess.DEVNULL, stdout=sys.stderr)
    is_over = threading.Event()
    # Not in the thread: a web process forked meanwhile would keep a pipe that Popen waits on.
    worker = start()

    def supervise() -> None:
        nonlocal worker
        while not is_over.wait(_LOOK_SECONDS):
            if worker.poll() is not None and not is_over.wait(_RESTART_SECONDS):
                logger.warning("The worker ended (%s). Starting another.", worker.returncode)
                worker = start()

    supervisor = threading.Thread(target=supervise, daemon=True)
    supervisor.start()
    try:
        yield
    finally:
        is_over.set()
        supervisor.join()
        worker.terminate()
        worker.wait()
