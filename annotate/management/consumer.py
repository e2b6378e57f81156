"""Where a worker's process starts. Imports no models, for a spawned process has no Django yet."""

import os
import signal
import sys

import django

from annotate.jobs import broker
from annotate.management.parentage import end_with

# People who are labelling come first.
_NICENESS = 10


def main(queue: str, parent: int) -> None:
    # Ctrl+C reaches the whole group. The parent ends this process, and tidies up after it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    end_with(parent)
    if sys.platform != "win32":
        os.nice(_NICENESS)
    django.setup()
    from annotate import tasks

    broker.consume(queue, tasks.wake)
