"""How far the batches of sent traces have come, for researchers, and what recipients are told."""

from datetime import datetime
from typing import Literal

from django.db.models import Count, Exists, OuterRef, Q, QuerySet, Subquery
from msgspec import Struct

from annotate.accounts.access import Access
from annotate.db import read_snapshot
from annotate.models import Annotation, Assignment, Project, TraceBatch
from annotate.queue import ranking, routing, slots
from annotate.traces.batches import members_of, stopped_users


class RecipientProgress(Struct):
    """`left` counts the waiting traces that they have yet to do. Recipients share those."""

    name: str
    status: Literal["active", "paused", "removed"]
    labelled: int
    skipped: int
    left: int


class BatchProgress(Struct, kw_only=True):
    """Each of the `traces` is `done`, `waiting` for its people, or `returned` to everyone's queue.

    Archived traces are not counted. `labelled_by_others` counts the annotations of other people.
    """

    id: int
    name: str
    note: str
    sender: str | None
    sent_at: datetime
    taken_back_at: datetime | None
    traces: int
    done: int
    waiting: int
    returned: int
    labelled_by_others: int
    people: list[RecipientProgress]

    @property
    def title(self) -> str:
        return self.name or f"Batch {self.id}"

    @property
    def is_stalled(self) -> bool:
        return bool(self.waiting) and not any(p.left for p in self.people if p.status == "active")


class BatchList(Struct):
    batches: list[BatchProgress]


def newest_first(project: Project) -> QuerySet[TraceBatch]:
    return project.trace_batches.select_related("sender").order_by("-pk")


def listed(project: Project) -> BatchList:
    return BatchList([progress_of(each) for each in newest_first(project)])


@read_snapshot()
def progress_of(batch: TraceBatch) -> BatchProgress:
    is_waiting = ranking.in_batch(batch.pk, "trace__") & Q(trace__annotations_needed__gt=0)
    counts = batch.sent.filter(trace__is_archived=False).aggregate(
        traces=Count("pk"),
        done=Count("pk", filter=Q(trace__annotations_needed=0)),
        waiting=Count("pk", filter=is_waiting),
    )
    work = _work_on(batch, is_waiting)
    members = set(members_of(batch.project).values_list("pk", flat=True))
    stopped, people = stopped_users(batch.project), []
    for each in batch.recipients.select_related("user").order_by("user__username"):
        labelled, skipped, had = work.pop(each.user_id, (0, 0, 0))
        progress = RecipientProgress(
            each.user.username, "active", labelled, skipped, counts["waiting"] - had
        )
        if each.user_id not in members:
            progress.status = "removed"
        elif each.user_id in stopped:
            progress.status = "paused"
        people.append(progress)
    return BatchProgress(
        id=batch.pk,
        name=batch.name,
        note=batch.note,
        sender=batch.sender.username if batch.sender else None,
        sent_at=batch.sent_at,
        taken_back_at=batch.taken_back_at,
        returned=counts["traces"] - counts["done"] - counts["waiting"],
        labelled_by_others=sum(labelled for labelled, *_ in work.values()),
        people=people,
        **counts,
    )


def _work_on(batch: TraceBatch, is_waiting: Q) -> dict[int, tuple[int, int, int]]:
    """Return, by user, how many they labelled, skipped or gave up, and can no longer be handed."""
    handed_out = Assignment.objects.filter(
        trace__sendings__batch=batch, trace__is_archived=False, purpose=""
    )
    first = Annotation.objects.filter(assignment=OuterRef("pk"), revision=1)
    is_earlier = Q(Exists(first.filter(stored_at__lt=batch.sent_at)))
    latest = Annotation.objects.filter(assignment=OuterRef("pk")).order_by("-revision")
    rows = handed_out.alias(finish=Subquery(latest.values("finish")[:1])).values_list(
        "annotator__user"
    )
    is_opinion = Q(state=Assignment.State.SUBMITTED, finish__in=slots.OPINIONS)
    is_passed = Q(state=Assignment.State.SKIPPED) | Q(finish="give_up")
    counted = rows.annotate(
        labelled=Count("pk", filter=is_opinion & ~is_earlier),
        skipped=Count("pk", filter=is_passed),
        had=Count("pk", filter=is_waiting & routing.IS_OVER),
    )
    return {user: (labelled, skipped, had) for user, labelled, skipped, had in counted}


def sent_to(access: Access) -> list[TraceBatch]:
    """Return the batches that still hold a trace for this person.

    They are shown no count, because one that did not move would give away gold and random draws.
    """
    project, user = access.project, access.user.pk
    if not project.has_batches:
        return []
    own = {b.id: b.workers[user] for b in routing.open_batches(project) if user in b.workers}
    had = Assignment.objects.filter(routing.IS_OVER, trace=OuterRef("pk"))
    waiting = project.traces.filter(annotations_needed__gt=0)
    return [
        batch
        for batch in project.trace_batches.filter(pk__in=own).order_by("pk")
        if waiting.filter(
            ranking.in_batch(batch.pk), ~Exists(had.filter(annotator=own[batch.pk] or 0))
        ).exists()
    ]
