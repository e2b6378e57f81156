"""Start child processes, and end them with their parent.

This imports no models, because a spawned process starts here, before Django is set up.
"""

import logging
import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

import django

from annotate.jobs import broker
from annotate.ops import server

_POLL_SECONDS = 1
_RESTART_SECONDS = 2
# People who are labelling come first.
_NICENESS = 10
# A request holds a thread while it waits for its batch. Threads start only as they are needed.
_SCORER_THREADS = 256

logger = logging.getLogger(__name__)


def exit_with_parent(parent: int, signal_number: signal.Signals) -> None:
    """Send this process a signal once its parent is gone, even after `kill -9`."""

    def watch() -> None:
        # Linux can tell when it ends. Elsewhere we ask from time to time.
        with suppress(AttributeError, OSError), os.fdopen(os.pidfd_open(parent), "rb") as process:
            if os.getppid() == parent:
                select.select([process], [], [])
        while os.getppid() == parent:
            time.sleep(_POLL_SECONDS)
        os.kill(os.getpid(), signal_number)

    threading.Thread(target=watch, daemon=True).start()


def exit_quietly_with(parent: int) -> None:
    """For a command that the scheduler has started. Ctrl+C is the parent's to deal with."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    exit_with_parent(parent, signal.SIGTERM)


def child_command(name: str) -> list[str]:
    """Return what starts a `steplabel` command that ends with this process."""
    # -P keeps a researcher's own `inference.py`, in the working folder, from shadowing ours.
    return [sys.executable, "-P", "-m", "steplabel", name, "--parent", str(os.getpid())]


@contextmanager
def supervised_worker() -> Iterator[None]:
    """Keep a `steplabel worker` running for the length of the block."""
    command = child_command("worker")
    start = partial(subprocess.Popen, command, stdin=subprocess.DEVNULL, stdout=sys.stderr)
    stopped = threading.Event()
    # Not in the thread: a web process forked meanwhile would keep a pipe that Popen waits on.
    worker = start()

    def supervise() -> None:
        nonlocal worker
        while not stopped.wait(_POLL_SECONDS):
            if worker.poll() is not None and not stopped.wait(_RESTART_SECONDS):
                logger.warning("The worker ended (%s). Starting another.", worker.returncode)
                worker = start()

    supervisor = threading.Thread(target=supervise, daemon=True)
    supervisor.start()
    try:
        yield
    finally:
        stopped.set()
        supervisor.join()
        worker.terminate()
        worker.wait()


def set_up_child(parent: int) -> None:
    """Call first in a process that the supervisor has started."""
    # Ctrl+C reaches the whole group. The parent ends this process, and tidies up after it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    exit_with_parent(parent, signal.SIGKILL)
    os.nice(_NICENESS)
    django.setup()


def run_queue_worker(queue: str, parent: int) -> None:
    """Be the Celery worker of one queue. After SIGTERM, finish the batches in hand and exit."""
    set_up_child(parent)
    from annotate import tasks
    from annotate.jobs.runner import shutdown_requested

    busy = threading.Lock()

    def shut_down(*_: object) -> None:
        shutdown_requested.set()
        if not busy.locked():
            os._exit(0)

    def wake(name: str) -> None:
        with busy:
            try:
                tasks.wake(name)
            except Exception:
                logger.exception("A worker lost track of its job, which will be tried again.")
        if shutdown_requested.is_set():
            shut_down()

    signal.signal(signal.SIGTERM, shut_down)
    broker.consume(queue, wake)


def run_scorer(ip: str, port: int, parent: int) -> None:
    """Serve the scorer. After SIGTERM, answer the requests in hand and exit."""
    set_up_child(parent)
    server.serve_wsgi(_load_scorer, ip, port, processes=1, threads=_SCORER_THREADS)


def _load_scorer() -> object:
    django.setup()
    from annotate.reward_models.scorer import ScorerApplication

    return ScorerApplication()
