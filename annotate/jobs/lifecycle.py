"""Add, end and resume jobs, and free their expired leases. A writer locks the job's row first."""

import logging
import socket
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from functools import partial
from itertools import chain, islice

from django.conf import settings
from django.db import transaction
from django.db.models import Exists, F, OuterRef, QuerySet
from django.db.models.functions import Coalesce
from django.utils import timezone

from annotate import audit_log
from annotate.db import write_transaction
from annotate.errors import ConflictError, InvalidError
from annotate.jobs import broker
from annotate.models import Batch, Job, Project
from annotate.sql import insert
from annotate.webhooks import events

State = Job.State

# The items of a job that cannot be divided.
WHOLE = [[0]]
# The audit log's topic for a kind of job, where it is not `models`.
_TOPICS: dict[str, audit_log.Topic] = {"import": "labels", "undo": "labels", "snapshot": "exports"}
_BATCHES_AT_ONCE = 100

logger = logging.getLogger(__name__)


def add(job: Job, batches: Iterable[Sequence[int]] = WHOLE) -> Job:
    """Store the job, cut into batches that any number of workers can share."""
    batches = iter(batches)
    first = list(islice(batches, 1))
    with write_transaction():
        job.save()
        add_batches(job, chain(first, batches))
        if not first:
            conclude(job, State.DONE)
            job.save(update_fields=["state", "ended_at"])
        elif not job.is_foreground:
            transaction.on_commit(partial(broker.notify_workers, job.queue))
    return job


def add_batches(job: Job, batches: Iterable[Sequence[int]]) -> None:
    waiting = {"job_id": job.pk, "holder": "", "due_at": job.created_at, "failures": 0}
    rows = (waiting | {"items": list(items)} for items in batches)
    while some := list(islice(rows, _BATCHES_AT_ONCE)):
        insert(Batch, some)


def lock(job: Job) -> Job:
    job.refresh_from_db(from_queryset=Job.objects.select_for_update(no_key=True))
    return job


def end(job: Job, state: State, cause: str = "") -> None:
    """End the job, unless it has ended. What is left of it stays, to be resumed."""
    with write_transaction():
        if lock(job).state == State.ACTIVE:
            conclude(job, state, cause)
            job.save(update_fields=["state", "cause", "ended_at"])


def conclude(job: Job, state: State, cause: str = "") -> None:
    """Mark a locked job as ended, and tell the webhooks. The caller saves it."""
    job.state, job.cause, job.ended_at = state, cause, timezone.now()
    events.job_ended(job)
    # Not the cause or the title: those can quote a file or a model server.
    facts = {"job": job.pk, "kind": job.kind, "state": state.value, "done": job.done}
    transaction.on_commit(partial(logger.info, "A job ended.", extra={"facts": facts}))


def cancel(job: Job) -> None:
    with write_transaction():
        if lock(job).state == State.ACTIVE:
            end(job, State.CANCELLED)
            _record(job, "job_cancelled", "Cancelled")
    if job.state == State.DONE:
        raise ConflictError("That job is done, so there is nothing to cancel.")


def resume(job: Job, token_budget: int | None = None) -> None:
    """Go on with what is left. `token_budget` replaces the job's, and counts what is spent."""
    with write_transaction():
        if lock(job).state in (State.ACTIVE, State.DONE):
            said = "is done" if job.state == State.DONE else "has not stopped"
            raise ConflictError(f"That job {said}, so there is nothing to resume.")
        if token_budget is not None and token_budget <= job.tokens:
            raise InvalidError(f"The job has spent {job.tokens:,} tokens. Give a larger budget.")
        if job.kind == Job.TRAIN:
            refuse_second_training(Project(pk=job.project_id))
        job.state, job.cause, job.is_foreground = State.ACTIVE, "", False
        job.token_budget = token_budget or job.token_budget
        job.started_at, job.served_at, job.ended_at = None, timezone.now(), None
        job.save()
        job.batches.filter(holder="").update(failures=0, due_at=timezone.now())
        _record(job, "job_resumed", "Resumed")
        transaction.on_commit(partial(broker.notify_workers, job.queue))


def _record(job: Job, action: str, verb: str) -> None:
    summary = f"{verb} job {job.pk}: {job.title}."
    audit_log.record(job.project, _TOPICS.get(job.kind, "models"), action, summary, job=job.pk)


def refuse_second_training(project: Project) -> None:
    """Call in the transaction that would make a training job active."""
    project.lock()
    if other := project.jobs.filter(kind=Job.TRAIN, state=State.ACTIVE).first():
        advice = "Wait for it, or cancel it."
        if other.is_foreground:
            advice += f" If its command was killed, it ends in {settings.JOB_LEASE_SECONDS:g} s."
        raise ConflictError(f"This project is training already, as job {other.pk}. {advice}")


def in_batches(items: Sequence[int], size: int) -> Iterator[Sequence[int]]:
    return (items[start : start + size] for start in range(0, len(items), size))


# Leases: which batches can be taken, and what becomes of those whose holder is gone


# Failures in a row, with no item finished between them.
MAX_FAILURES = 5
FIRST_BACK_OFF_SECONDS = 1.0
WORKER_DIED = "Its worker died, perhaps for want of memory."
COMMAND_ENDED = "The command that ran it ended."


def lease_end() -> datetime:
    return timezone.now() + timedelta(seconds=settings.JOB_LEASE_SECONDS)


def process_name(pid: int) -> str:
    """What the name of each holder in that process starts with."""
    return f"{socket.gethostname()}:{pid}:"


def held_batches() -> QuerySet[Batch]:
    return Batch.objects.filter(holder__gt="")


def free_batches() -> QuerySet[Batch]:
    return Batch.objects.filter(holder="", due_at__lte=timezone.now())


def ready_jobs() -> QuerySet[Job]:
    """Return the jobs that have work for a worker, longest waiting first."""
    jobs = Job.objects.filter(state=Job.State.ACTIVE, is_foreground=False)
    with_work = jobs.filter(Exists(free_batches().filter(job=OuterRef("pk"))))
    is_held = Exists(held_batches().filter(job=OuterRef("pk")))
    open_to_all = with_work.exclude(is_held, proof=Job.Proof.DUE)
    return open_to_all.order_by(F("served_at").asc(nulls_first=True), "pk")


def release_batches(batches: QuerySet[Batch], failure: str = "") -> None:
    """Let others take these batches. After a `failure` they wait, and in the end the job fails."""
    for job in Job.objects.filter(pk__in=batches.values("job")):
        with write_transaction():
            lock(job)
            for batch in batches.filter(job=job):
                batch.failures += bool(failure)
                wait = FIRST_BACK_OFF_SECONDS * 5 ** (batch.failures - 1) if failure else 0
                batch.holder, batch.due_at = "", timezone.now() + timedelta(seconds=wait)
                batch.save()
                if batch.failures >= MAX_FAILURES:
                    end(job, Job.State.FAILED, f"{failure} Tried {MAX_FAILURES} times.")
            if failure and job.state == Job.State.ACTIVE:
                Job.objects.filter(pk=job.pk).update(cause=failure)


def expire_leases() -> None:
    """Take back what was held by processes that no longer renew their leases."""
    now = timezone.now()
    in_commands = Job.objects.filter(state=Job.State.ACTIVE, is_foreground=True)
    silent_since = now - timedelta(seconds=settings.JOB_LEASE_SECONDS)
    for job in in_commands.alias(last_seen=Coalesce("served_at", "created_at")).filter(
        last_seen__lt=silent_since
    ):
        end(job, Job.State.STOPPED, COMMAND_ENDED)
    release_batches(held_batches().filter(due_at__lt=now), WORKER_DIED)
