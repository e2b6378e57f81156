"""Whether this process can take requests, and which of the site's processes are alive.

Long-running processes write a heartbeat, since an idle one would look like a dead one.
"""

import os
import shutil
import socket
import subprocess
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from django.conf import settings
from django.db import Error as DatabaseError
from django.db import connection
from django.db.models import QuerySet
from django.utils import timezone

from annotate import db, schema
from annotate.db import write_transaction
from annotate.jobs.lifecycle import process_name
from annotate.models import Job, Presence
from annotate.sql import fetch_prepared

_expected_migration = cache(schema.newest)


def readiness_fault() -> str | None:
    """Say why this process cannot take annotators\' work. That needs only the database."""
    try:
        if schema.current() != _expected_migration():
            return "The database is at another version than this program."
        if is_read_only():
            return "The database is read-only."
    except DatabaseError as error:
        return db.outage_message(error) or "The database does not answer."
    return None


def is_read_only() -> bool:
    if connection.vendor != "postgresql":
        return False
    with connection.cursor() as cursor:
        cursor.execute("SHOW transaction_read_only")
        return bool(cursor.fetchone()[0] == "on")


# Heartbeats. A process's duties are the queues that it works on, or one of these:
SCHEDULER, SCORER, SITE = "scheduler", "scoring", "site"
DUTIES = (*Job.Queue.values, SCHEDULER, SCORER)

_BEAT_SECONDS = 5
# Through the ORM, beats would be most of an idle site's work.
_BEAT = "UPDATE annotate_presence SET seen_at = %s WHERE process = %s RETURNING 1"
_DEAD_AFTER = timedelta(seconds=45)


class Heartbeat:
    def __init__(self, duties: Sequence[str]) -> None:
        self._row = Presence(
            process=process_name(os.getpid()),
            duties=list(duties),
            gpus=gpus(),
            extras=installed_extras(),
            version=version("steplabel"),
        )
        self._due = 0.0

    def beat(self) -> None:
        if time.monotonic() >= self._due:
            self._row.seen_at = now = timezone.now()
            values = [connection.ops.adapt_datetimefield_value(now), self._row.pk]
            with write_transaction():
                if self._row._state.adding or not fetch_prepared(_BEAT, values):
                    self._row.save()
                    Presence.objects.filter(seen_at__lt=now - _DEAD_AFTER).delete()
            self._due = time.monotonic() + _BEAT_SECONDS
            if settings.HEARTBEAT_FILE and self._row.duties != [SITE]:
                with suppress(OSError):  # then the health check fails, and the work goes on
                    Path(settings.HEARTBEAT_FILE).touch()

    def beat_forever(self) -> None:
        """For a thread of its own."""
        while True:
            try:
                self.beat()
            except (DatabaseError, OSError):
                connection.close()  # the next beat reconnects
            time.sleep(_BEAT_SECONDS)

    def end(self) -> None:
        with write_transaction():
            self._row.delete()


def live_processes() -> QuerySet[Presence]:
    return Presence.objects.filter(seen_at__gte=timezone.now() - _DEAD_AFTER)


def wait_for_heartbeat() -> bool:
    """Wait for a beat, since the row of a process that was killed stays fresh for a while."""
    since, deadline = timezone.now(), time.monotonic() + _BEAT_SECONDS + 2
    while live_processes().exists() and time.monotonic() < deadline:
        if live_processes().filter(seen_at__gt=since).exists():
            return True
        time.sleep(0.2)
    return False


def live_on_this_host() -> QuerySet[Presence]:
    """Workers, schedulers and scorers. A live site must not hide that they have died."""
    return (
        live_processes()
        .filter(process__startswith=f"{socket.gethostname()}:")
        .exclude(duties=[SITE])
    )


def live_duties() -> Counter[str]:
    return Counter(duty for each in live_processes() for duty in each.duties)


def extras_on(queue: str) -> set[str]:
    """What the queue's workers have installed. While none runs, what this machine has."""
    workers = [each for each in live_processes() if queue in each.duties]
    return {name for each in workers for name in each.extras} if workers else {*installed_extras()}


def installed_extras() -> list[str]:
    from inference.backends import managed  # httpx is slow to import

    has = {"ml": all(map(find_spec, ("torch", "transformers"))), "vllm": managed.is_installed()}
    return [name for name, is_installed in has.items() if is_installed]


def gpus() -> list[str]:
    """Name this machine's GPUs, without the seconds and the memory that importing torch takes."""
    if (program := shutil.which("nvidia-smi")) is None:
        return []
    query = [program, "--query-gpu=name,memory.total", "--format=csv,noheader"]
    try:
        return subprocess.check_output(query, text=True, timeout=10).splitlines()
    except (OSError, subprocess.SubprocessError):
        return []
