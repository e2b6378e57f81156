"""What pages, commands and the API say of a job."""

import math
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any, Literal, cast

from django.db.models import Min
from django.utils import timezone
from msgspec import Struct

from annotate.jobs import lifecycle
from annotate.models import Job, ModelServer
from annotate.words import pluralize

Phase = Literal["waiting", "running", "done", "failed", "cancelled", "stopped"]

_WORKER_EXPECTED = timedelta(seconds=15)


class JobStatus(Struct):
    """`done` of `total` counts in `unit`s. `cause` says why it ended early, or why it waits.

    `expected_tokens` is what the whole job will cost, going by its first items.
    """

    id: int
    kind: str
    title: str
    state: Phase
    cause: str
    unit: str
    done: int
    total: int
    seconds_left: int | None
    tokens: int
    token_budget: int | None
    expected_tokens: int | None
    created_at: datetime
    ended_at: datetime | None
    result: dict[str, Any] | None
    is_server_removed: bool = False

    @property
    def is_active(self) -> bool:
        return self.state in ("waiting", "running")

    @property
    def can_resume(self) -> bool:
        return not (self.is_active or self.is_server_removed or self.state == "done")


def status_of(job: Job) -> JobStatus:
    return statuses_of([job])[0]


def statuses_of(jobs: Iterable[Job]) -> list[JobStatus]:
    leased = lifecycle.held_batches().filter(due_at__gt=timezone.now())
    running = dict(leased.values_list("job", "job__queue").distinct())
    troubled = leased.exclude(job__trouble="").values_list("job__server_key", flat=True)
    keys = set(troubled.distinct()) if running else set()
    return [
        _status(job, job.pk in running, job.queue in running.values(), job.server_key in keys)
        for job in jobs
    ]


def _is_server_removed(job: Job) -> bool:
    server_id = (job.arguments.get("recipe") or job.arguments).get("server_id")
    return server_id is not None and not ModelServer.objects.filter(pk=server_id).exists()


def _why_waiting(job: Job, is_queue_served: bool) -> str:
    now, since = timezone.now(), job.served_at or job.created_at
    if job.served_at and (due_at := job.batches.aggregate(first=Min("due_at"))["first"]):
        if (seconds := math.ceil((due_at - now).total_seconds())) > 0:
            return f"Part of it failed, and will be tried again in {pluralize(seconds, 'second')}."
        since = max(since, due_at)
    if now - since > _WORKER_EXPECTED and not is_queue_served:
        return (
            "No worker has taken it. Check the broker, and that `steplabel serve` or "
            f"`steplabel worker --queues {job.queue}` is running."
        )
    return ""


def _status(job: Job, is_held: bool, is_queue_served: bool, is_server_troubled: bool) -> JobStatus:
    state, cause, now = job.state, job.cause, timezone.now()
    if state == Job.State.ACTIVE:
        state = "running" if is_held else "waiting"
    if state == "running":
        cause = job.trouble or cause
    elif state == "waiting" and is_server_troubled and job.server_key and not cause:
        # Not the server's own words, which may quote another project's trace.
        cause = "It is waiting behind another job, whose model server is slow or failing."
    if state == "waiting" and not (cause or job.is_foreground):
        cause = _why_waiting(job, is_queue_served)
    seconds_left = None
    if state == "running" and not cause and job.started_at and job.done > job.done_at_start:
        seconds_each = (now - job.started_at).total_seconds() / (job.done - job.done_at_start)
        seconds_left = round(seconds_each * (job.total - job.done))
    return JobStatus(
        id=job.pk,
        kind=job.kind,
        title=job.title,
        state=cast(Phase, state),
        cause=cause,
        unit=job.unit,
        done=job.done,
        total=job.total,
        seconds_left=seconds_left,
        tokens=job.tokens,
        token_budget=job.token_budget,
        expected_tokens=job.expected_tokens,
        created_at=job.created_at,
        ended_at=job.ended_at,
        result=job.result,
        is_server_removed=job.state != Job.State.ACTIVE and _is_server_removed(job),
    )
