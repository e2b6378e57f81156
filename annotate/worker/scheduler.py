"""The scheduler: it starts the jobs that are due, wakes workers, and starts slow commands.

It is a loop in `steplabel worker` or `steplabel scheduler`, not Celery beat, because it must work
while the broker is down. Any number of schedulers can run at once.

A tick is one small query. The periodic tasks take a hundred times as long, so they run only when
that query shows activity, when a job's rest ends, and otherwise once a minute.
"""

import subprocess
import time
from collections.abc import Callable
from typing import NamedTuple

from django.db import connection
from django.utils import timezone

from annotate import sql, tasks
from annotate.jobs import broker, lifecycle, unlisted
from annotate.worker.processes import child_command

FIRST_TIDY_SECONDS, TIDY_SECONDS = 5 * 60, 60 * 60
# Between starts, so that a `deliver` which cannot work does not take a core.
DELIVER_SECONDS = 3
_IDLE_SECONDS = 60
# A row with a lower id can commit later, so the tasks run again this long after a change.
_AFTER_CHANGE_SECONDS = 2
# On a busy site, the tasks wait this many times their processor time, up to a limit.
_REST, _LONGEST_REST = 25, 2

_ACTIVITY = """
    SELECT EXISTS (
        SELECT 1 FROM annotate_delivery d JOIN annotate_webhook w ON w.id = d.webhook_id
        WHERE d.state = 'waiting' AND d.due_at <= %s AND NOT w.is_paused
    ), EXISTS (SELECT 1 FROM annotate_job WHERE state = 'active'),
    (SELECT MAX(id) FROM annotate_job), (SELECT MAX(id) FROM annotate_event),
    (SELECT MAX(id) FROM annotate_annotation),
    (SELECT SUM(label_changes + unprocessed_imports + scoring_requests) FROM annotate_project)
"""


class Activity(NamedTuple):
    has_due_deliveries: bool
    has_active_jobs: bool
    # They differ after nearly every change that could make work due.
    counters: tuple[int | None, ...]

    @classmethod
    def now(cls) -> "Activity":
        moment = connection.ops.adapt_datetimefield_value(timezone.now())
        [(has_due_deliveries, has_active_jobs, *counters)] = sql.fetch_prepared(_ACTIVITY, [moment])
        return cls(bool(has_due_deliveries), bool(has_active_jobs), tuple(counters))


class PeriodicCommand:
    """A `steplabel` command that is started now and then, one at a time, and not waited for.

    A thread would not do. The supervisor forks workers, and one forked while that thread was
    writing would hold the database's locks for ever.
    """

    def __init__(
        self,
        name: str,
        *,
        every: float,
        first_after: float = 0,
        has_work: Callable[[], bool] = lambda: True,
    ) -> None:
        self._name, self._every, self._has_work = name, every, has_work
        self._due = time.monotonic() + first_after
        self._process: subprocess.Popen[bytes] | None = None

    def start_if_due(self) -> None:
        is_running = self._process is not None and self._process.poll() is None
        if not is_running and time.monotonic() >= self._due and self._has_work():
            self._due = time.monotonic() + self._every
            self._process = subprocess.Popen(
                child_command(self._name), stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL
            )


class Scheduler:
    def __init__(self) -> None:
        self._activity = Activity(False, False, ())
        self._changed_at = self._due = self._rested_at = 0.0
        self._commands = [
            PeriodicCommand(
                "deliver",
                every=DELIVER_SECONDS,
                has_work=lambda: self._activity.has_due_deliveries,
            ),
            PeriodicCommand("tidy", every=TIDY_SECONDS, first_after=FIRST_TIDY_SECONDS),
        ]

    def tick(self) -> None:
        before, self._activity, now = self._activity, Activity.now(), time.monotonic()
        if self._activity != before or self._activity.has_active_jobs:
            self._changed_at = self._due = now
        if now >= max(self._due, self._rested_at):
            self._run_tasks(now)
        for command in self._commands:
            command.start_if_due()

    def _run_tasks(self, now: float) -> None:
        clock = time.process_time()
        with unlisted.noting_rests() as rest_ends:
            tasks.run_periodic_tasks()
        for queue in set(lifecycle.ready_jobs().values_list("queue", flat=True)):
            broker.notify_workers(queue)
        waits = [(end - timezone.now()).total_seconds() for end in rest_ends]
        is_recent = now < self._changed_at + _AFTER_CHANGE_SECONDS
        self._due = now + min([_AFTER_CHANGE_SECONDS if is_recent else _IDLE_SECONDS, *waits])
        self._rested_at = now + min(_REST * (time.process_time() - clock), _LONGEST_REST)
