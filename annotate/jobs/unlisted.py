"""Jobs that the scheduler starts again and again, to keep something of a project's current.

They belong to no project, so that their many runs stay out of its list of jobs.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime, timedelta

from django.utils import timezone

from annotate.db import write_transaction
from annotate.jobs import lifecycle
from annotate.models import Job, Project
from annotate.models.jobs import RecurringJob

_REST_AFTER_FAILURE = timedelta(minutes=10)
_rest_ends: ContextVar[list[datetime]] = ContextVar("rest_ends")


@contextmanager
def noting_rests() -> Iterator[list[datetime]]:
    """Collect the times at which the runs that `start_if_due` puts off will be due."""
    before = _rest_ends.set([])
    try:
        yield _rest_ends.get()
    finally:
        _rest_ends.reset(before)


def start_if_due(
    table: type[RecurringJob],
    project_id: int,
    kind: str,
    title: str,
    *,
    queue: Job.Queue = Job.Queue.RANKING,
    rest_after: Callable[[float], float] = lambda _: 0,
) -> None:
    """Start the next run, if the last has ended and rested. `rest_after` is given its seconds."""
    rows = table._default_manager.filter(pk=project_id)

    def is_due() -> bool:
        last = rows.exclude(job=None).values_list("job__state", "job__ended_at", "seconds_taken")
        state, ended_at, seconds = last.first() or (None, None, 0)
        if ended_at is None:
            return state is None
        rest = timedelta(seconds=rest_after(seconds))
        if state == Job.State.FAILED:
            rest = max(rest, _REST_AFTER_FAILURE)
        if is_resting := bool(timezone.now() < ended_at + rest):
            _rest_ends.get([]).append(ended_at + rest)
        return not is_resting

    if not is_due():
        return
    with write_transaction():
        row, _ = rows.select_for_update().only("job").get_or_create(pk=project_id)
        if is_due():  # another scheduler may have been first
            slug = Project.including_deleted.get(pk=project_id).slug
            job = Job(kind=kind, title=f"{title} of {slug}", queue=queue)
            job.arguments = {"project": project_id}
            rows.update(job=lifecycle.add(job))
            Job.objects.filter(pk=row.job_id or 0).delete()
