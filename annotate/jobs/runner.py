"""One attempt, by one process, at a job: it claims batches, keeps them leased, and commits."""

import asyncio
import logging
import os
import secrets
import threading
import time
from collections.abc import Callable, Collection, Coroutine, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any, TypeVar

from django.conf import settings
from django.db import DatabaseError, close_old_connections, connection
from django.db.models import Exists, Max, OuterRef, QuerySet
from django.utils import timezone

from annotate import audit_log, db
from annotate.db import write_transaction
from annotate.errors import UserError
from annotate.jobs import broker, lifecycle
from annotate.models import Assignment, Batch, Job
from inference import server_health
from inference.errors import ModelError, UnavailableError
from inference.sampling import BudgetSpentError

State = Job.State
T = TypeVar("T")

TURN_SECONDS = 30.0
_POLL_SECONDS = 0.5
# Traces handed out a second. From this rate a job sleeps as long as it has worked, and then longer.
# SQLite has one writer at a time, so there a few annotators make the site busy.
BUSY_RATE = {"postgresql": 10.0, "sqlite": 1.0}
# The most seconds of sleep for one of work. People see the ranking's work, so it sleeps less.
_MOST_DELAY_A_SECOND, _MOST_FOR_RANKING = {"postgresql": 7.0, "sqlite": 3.0}, 3.0
_RATE_SECONDS, _LONGEST_DELAY = 1.0, 5.0

logger = logging.getLogger(__name__)
# Set when this process is asked to stop: it finishes the batches it holds, and takes no more.
shutdown_requested = threading.Event()


class JobInterruptedError(Exception):
    """The job has ended, or its batches have gone to another worker."""


class Throttle:
    """Slows a job while many people are labelling.

    Niceness is not enough, because the database does the job's writes at full priority.
    """

    def __init__(self, queue: str) -> None:
        is_ranking = queue == Job.Queue.RANKING
        self._most = _MOST_FOR_RANKING if is_ranking else _MOST_DELAY_A_SECOND[connection.vendor]
        self._measured_at, self._last_id, self._rate = time.monotonic(), _last_assignment_id(), 0.0
        self._cpu_seconds = time.process_time()

    def delay(self, committing_seconds: float) -> float:
        """Return how long to sleep for the work since the last call. Waiting is not work."""
        if (elapsed := time.monotonic() - self._measured_at) >= _RATE_SECONDS:
            before, self._last_id = self._last_id, _last_assignment_id()
            self._measured_at, self._rate = time.monotonic(), (self._last_id - before) / elapsed
        cpu_before, self._cpu_seconds = self._cpu_seconds, time.process_time()
        if (load := self._rate / BUSY_RATE[connection.vendor]) < 1:
            return 0
        worked = max(self._cpu_seconds - cpu_before, committing_seconds)
        return min(worked * min(load, self._most), _LONGEST_DELAY)


def _last_assignment_id() -> int:
    return int(Assignment.objects.aggregate(last=Max("pk", default=0))["last"])


class JobRunner:
    """Runs a job's handler, which gets this runner and a first batch.

    The handler takes more with `claim`. It stores each result inside `committing`, where it calls
    `finish` for the items that are done.
    """

    def __init__(self, job: Job) -> None:
        self.job = job
        # Set once the job is cancelled or has failed, or this attempt has ended.
        self.is_over = threading.Event()
        # After this long it takes no more batches if another job is waiting for a worker.
        self.turn_seconds = TURN_SECONDS
        # Says why the job has failed although all its items are finished, if it has.
        self.failure_of: Callable[[Job], str] = lambda _: ""
        self._server_health = server_health.ServerHealth()
        self._trouble = ""
        self._started_at: datetime | None = None
        self._holder = lifecycle.process_name(os.getpid()) + secrets.token_hex(4)
        self._held: dict[int, Batch] = {}
        self._can_commit = True
        self._began = time.monotonic()
        self._has_notified = job.is_foreground
        self.throttle = Throttle(job.queue)

    def claim(self) -> Batch | None:
        """Lease the next free batch. Return None when this attempt should take no more."""
        if self.is_over.is_set() or shutdown_requested.is_set() or self._should_yield():
            return None
        job = self.job
        with write_transaction():
            free = lifecycle.free_batches().filter(job=lifecycle.lock(job))
            batch = free.order_by("pk").first() if job.state == State.ACTIVE else None
            others = lifecycle.held_batches().filter(job=job).exclude(holder=self._holder)
            if batch is None or (job.proof == Job.Proof.DUE and others.exists()):
                return None
            free.filter(pk=batch.pk).update(holder=self._holder, due_at=lifecycle.lease_end())
            job.served_at = timezone.now()
            if job.started_at is None:
                job.started_at, job.done_at_start = job.served_at, job.done
            if not self._started_at:
                job.trouble = ""  # an earlier attempt's
            job.save(update_fields=["served_at", "started_at", "done_at_start", "trouble"])
        self._held[batch.pk] = batch
        self._started_at = self._started_at or job.started_at
        if not self._has_notified and lifecycle.ready_jobs().filter(queue=job.queue).exists():
            self._has_notified = True
            broker.notify_workers(job.queue)  # each worker that joins wakes one more
        return batch

    @contextmanager
    def committing(self) -> Iterator[Job]:
        """Write results with the job's progress, and only while this attempt is current."""
        # A commit that fails leaves the batches in memory ahead of their rows, so it is the last.
        could_commit, self._can_commit = self._can_commit, False
        began = time.monotonic()
        with write_transaction():
            job = lifecycle.lock(self.job)
            if not could_commit or self._own().count() < len(self._held):
                raise JobInterruptedError
            yield job
            if job.state == State.ACTIVE:
                job.cause = ""
            if job.state != State.DONE and not self._held and not job.batches.exists():
                failure = self.failure_of(job)
                lifecycle.conclude(job, State.FAILED if failure else State.DONE, failure)
            job.save(update_fields=["state", "cause", "ended_at", "done", "result"])
        self._can_commit = True
        if job.state == State.ACTIVE:
            self.is_over.wait(self.throttle.delay(time.monotonic() - began))

    @contextmanager
    def while_active(self) -> Iterator[None]:
        """Like `committing`, for work that should stop as soon as the job is cancelled."""
        with self.committing() as job:
            if job.state != State.ACTIVE:
                raise JobInterruptedError
            yield

    def finish(self, batch: Batch, items: Collection[int] | None = None) -> None:
        """While `committing`, take these items, or all, off the batch."""
        batch.items = [] if items is None else [i for i in batch.items if i not in items]
        if batch.items:
            self._own().filter(pk=batch.pk).update(items=batch.items, failures=0)
        else:
            self._own().filter(pk=batch.pk).delete()
            del self._held[batch.pk]

    def work(self, handler: "JobHandler") -> None:
        """Run the job's handler on a first batch, and deal with however it ends."""
        if (first := self.claim()) is None:
            return
        renewer = threading.Thread(target=self._renew_leases, daemon=True)
        renewer.start()
        failure, watching = "", server_health.watched.set(self._server_health)
        try:
            with audit_log.acting(
                "command" if self.job.is_foreground else "worker", self.job.user_id
            ):
                handler(self, first)
        except JobInterruptedError:
            pass
        except BudgetSpentError as error:
            lifecycle.end(self.job, State.STOPPED, str(error))
        except UnavailableError as error:
            failure = str(error)
        except (ModelError, UserError) as error:
            lifecycle.end(self.job, State.FAILED, str(error))
        except Exception as error:
            logger.exception("Job %s failed.", self.job.pk)
            failure = f"An unexpected {type(error).__name__}. The worker's log has the details."
            if outage := db.outage_message(error):
                failure = outage
                close_old_connections()
        finally:
            self.is_over.set()
            server_health.watched.reset(watching)
            renewer.join()
            if failure and self.job.is_foreground:
                lifecycle.end(self.job, State.FAILED, failure)
            lifecycle.release_batches(self._own(), failure)

    def _own(self) -> QuerySet[Batch]:
        return Batch.objects.filter(job=self.job.pk, holder=self._holder)

    def _should_yield(self) -> bool:
        if self.job.is_foreground or time.monotonic() - self._began < self.turn_seconds:
            return False
        alike = lifecycle.ready_jobs().filter(queue=self.job.queue, server_key=self.job.server_key)
        others = alike.exclude(pk=self.job.pk)
        return others.exclude(Exists(lifecycle.held_batches().filter(job=OuterRef("pk")))).exists()

    def _renew_leases(self) -> None:
        """In a thread of its own, because one model call can outlast many leases."""
        row, renewed = Job.objects.filter(pk=self.job.pk), time.monotonic()
        while not self.is_over.wait(_POLL_SECONDS):
            try:
                if time.monotonic() - renewed > settings.JOB_LEASE_SECONDS / 4:
                    with write_transaction():
                        row.update(served_at=timezone.now())
                        self._own().update(due_at=lifecycle.lease_end())
                    renewed = time.monotonic()
                self._follow(row)
            except DatabaseError:
                connection.close()  # the next poll reconnects
        connection.close()

    def _follow(self, row: QuerySet[Job]) -> None:
        """End this attempt if the job has been stopped, and keep the server's trouble current."""
        job = row.only("state", "trouble", "started_at").first()
        if job is None or (job.state != State.ACTIVE and job.batches.exists()):
            self.is_over.set()
        elif self.job.server_key and job.started_at != self._started_at:
            self.is_over.set()  # it was stopped and resumed, perhaps with another server
        elif (trouble := self._server_health.trouble()) != self._trouble or (
            trouble and not job.trouble  # another worker on the job may have cleared it
        ):
            with write_transaction():
                row.update(trouble=trouble)
            self._trouble = trouble


JobHandler = Callable[[JobRunner, Batch], None]


def run_cancellable(runner: JobRunner, work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine, and cancel it as soon as the job is cancelled."""

    async def watched() -> T:
        task = asyncio.create_task(work)
        try:
            while not runner.is_over.is_set():
                if (await asyncio.wait([task], timeout=_POLL_SECONDS))[0]:
                    return task.result()
            raise JobInterruptedError
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

    return asyncio.run(watched())
