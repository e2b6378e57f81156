"""Recount or rerank all of a project's traces, a page to a transaction.

One transaction would hold every trace, and so every submission, until it ended. The first page
is part of the change that asks for it, so a small project is never seen half done.
"""

import math
import time

from annotate.db import Transaction, write_transaction
from annotate.jobs import unlisted
from annotate.jobs.runner import JobRunner
from annotate.models import Batch, Project, QueueRebuild
from annotate.queue import ranking, slots

KIND = "rebuild"
# How long a request goes on with it, before it leaves the rest to a worker.
REQUEST_SECONDS = 3.0
_PAGE, _TURN_SECONDS = 1000, 10.0


def request(project: Project, *, recount: bool = False, rerank: bool = False) -> None:
    """The caller has locked the project, and has just changed what counts or ranks follow from."""
    row, _ = QueueRebuild.objects.get_or_create(project=project)
    row.recounts, row.reranks, row.after = row.recounts or recount, row.reranks or rerank, 0
    row.save(update_fields=["recounts", "reranks", "after"])
    _next_page(project)


def is_recounting(project: Project) -> bool:
    """Until it ends, `annotations_needed` cannot tell which traces are unlabelled."""
    return QueueRebuild.objects.filter(project=project, recounts=True).exists()


def run_pending(
    project: Project, seconds: float = math.inf, transaction: Transaction = write_transaction
) -> None:
    """Work until it is done, or for about this long. Call it outside a transaction."""
    deadline = time.monotonic() + seconds
    if (row := QueueRebuild.objects.filter(project=project).exclude(after=None).first()) is None:
        return
    if row.reranks:
        ranking.renew_head(project, transaction)
    while True:
        with transaction():
            project.lock()
            is_done = _next_page(project)
        if is_done or time.monotonic() > deadline:
            return


def _next_page(project: Project) -> bool:
    """Return whether nothing is left."""
    row = QueueRebuild.objects.get(project=project)
    if row.after is None:
        return True
    later = project.traces.filter(pk__gt=row.after).order_by("pk")
    ids = list(later.values_list("pk", flat=True)[:_PAGE])
    if row.recounts:
        slots.recount_among(ids)
    if row.reranks:
        ranking.rerank(project, ids)
    else:
        ranking.restart_searches_on_commit(project)
    if len(ids) == _PAGE:
        row.after = ids[-1]
    else:
        if row.reranks:
            ranking.drop_head(project)
        if row.recounts and row.after:  # what read the counts meanwhile must read them again
            project.note_label_change()
        row.after, row.recounts, row.reranks = None, False, False
    row.save(update_fields=["recounts", "reranks", "after"])
    return row.after is None


def start_what_is_due() -> None:
    unfinished = QueueRebuild.objects.filter(project__deleted_at=None).exclude(after=None)
    for pk in unfinished.values_list("project", flat=True):
        unlisted.start_if_due(QueueRebuild, pk, KIND, "Queue")


def work(runner: JobRunner, whole: Batch) -> None:
    """A run is short, so that refits get their turn. The scheduler starts the next."""
    if project := Project.objects.filter(pk=runner.job.arguments["project"]).first():
        run_pending(project, _TURN_SECONDS, runner.while_active)
    with runner.committing():
        runner.finish(whole)
