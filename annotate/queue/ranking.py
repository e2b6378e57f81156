"""Rank the traces in advance, so that finding the next one is an index look-up.

below -1    sent to named people, in a range for each batch
-1 to 0     moved to the front
0           under an estimate's order, those that someone has finished and another must
just over 0 the head, while the other ranks are of different ages
0 to 1      by the combined estimate's priority, by its risk under a target, or at random
1 to 2      under an estimate's order, those that have no estimate, at random
their ids   under `sequential`
`_LAST_RANK` and above: those that wait behind all others
`SECOND_OPINION_RANK` and above: those that were drawn at random, and await another opinion

Ranking a large project again takes minutes, and an old rank does not compare with a new one. So the
best traces by the newest estimates and the present order go ahead of all others, as *the head*.
"""

import random
from collections.abc import Collection, Iterable, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from django.db import connection
from django.db.models import Case, Exists, F, FloatField, OuterRef, Q, Subquery, Value, When
from django.db.models.expressions import Combinable, OrderBy
from django.db.models.functions import Coalesce, Random
from django.db.transaction import on_commit

from annotate.db import Transaction, write_transaction
from annotate.jobs.lifecycle import in_batches
from annotate.models import Annotation, Assignment, Project, TracePriority
from annotate.queue import draws
from annotate.queue.slots import OPINIONS, traces_by_id
from annotate.sql import fetch_prepared

Order = Project.Order

HEAD_SIZE, _PAGE, _IN_HAND_AT_ONCE = 3000, 1000, 50
# A rank in the head is the ordinary one times a power of two, which loses no digit.
_HEAD_SCALE, _IN_HEAD = 2.0**-100, Q(rank__gt=0, rank__lt=2.0**-50)
_LAST_RANK, SECOND_OPINION_RANK = 1e15, 2e15
LOWEST_RANK, ABOVE_ALL_RANKS, BATCH_RANKS = -1.0, 1e16, 2**32
IS_SENT = Q(rank__lt=LOWEST_RANK)
# Equal priorities must not fall into the order of import, for files are often sorted.
_JITTER = 1e-9
_SET_RANK = (
    f"UPDATE annotate_trace SET rank = %s WHERE id = %s AND rank >= {LOWEST_RANK} RETURNING id"
)


class BatchRanks(NamedTuple):
    """Where a batch's traces wait: those that a random draw has found, and then the others."""

    drawn_blind: float
    drawn: float
    undrawn: float
    end: float


def ranks_of_batch(batch_id: int) -> BatchRanks:
    first = -float((batch_id + 1) * BATCH_RANKS)
    return BatchRanks(first, first + 1, first + 2, first + BATCH_RANKS)


def in_batch(batch_id: int, prefix: str = "") -> Q:
    """Whether a trace still has a rank of this batch."""
    ranks = ranks_of_batch(batch_id)
    return Q(**{f"{prefix}rank__gte": ranks.drawn_blind, f"{prefix}rank__lt": ranks.end})


def batch_at(rank: float) -> int | None:
    return -int(rank // BATCH_RANKS) - 1 if rank < LOWEST_RANK else None


def is_in_import_order(project: Project) -> bool:
    return project.order == Order.SEQUENTIAL and not project.target_error


def first_rank(project: Project, position: int) -> float:
    if is_in_import_order(project):
        return position
    return random.random() + project.is_led_by_model


def rerank(project: Project, trace_ids: Iterable[Any]) -> None:
    """Rank these traces by the project's order. The caller has locked the project."""
    _set_ranks(project, trace_ids, Case(When(_IN_HEAD, then=_HEAD_SCALE), default=1.0))


def transaction_batches(trace_ids: Sequence[int]) -> list[Sequence[int]]:
    """Divide a page between transactions. The first part has none that a large team has in hand.

    Those follow a few at a time, or every submission would wait for the whole page.
    """
    pending = Assignment.objects.filter(trace__among=trace_ids, state__in=Assignment.PENDING)
    in_hand = set(pending.values_list("trace", flat=True))
    if len(in_hand) < _IN_HAND_AT_ONCE:
        return [trace_ids]
    free = [pk for pk in trace_ids if pk not in in_hand]
    return [free, *in_batches(sorted(in_hand), _IN_HAND_AT_ONCE)]


def renew_head(project: Project, transaction: Transaction = write_transaction) -> None:
    """Call it outside a transaction."""
    project.refresh_from_db()
    chosen_by = _best_first(project)
    waiting = project.traces.filter(~IS_SENT, annotations_needed__gt=0).order_by(*chosen_by, "?")
    best = list(waiting.values_list("pk", flat=True)[:HEAD_SIZE])
    others = sorted(set(_head(project)) - set(best))
    for ids, scale in ((best, _HEAD_SCALE), (others, 1.0)):
        for part in chain.from_iterable(map(transaction_batches, in_batches(ids, _PAGE))):
            with transaction():
                project.lock()
                if _best_first(project) != chosen_by:
                    return  # whoever changed the order sees to the head
                _set_ranks(project, part, Value(scale))


def drop_head(project: Project) -> None:
    """Call it once all ranks are current. The caller has locked the project."""
    if ids := _head(project):
        _set_ranks(project, ids, Value(1.0))


def _head(project: Project) -> list[int]:
    return list(project.traces.filter(_IN_HEAD).values_list("pk", flat=True))


def _best_first(project: Project) -> list[OrderBy]:
    if not project.is_led_by_model:
        return [] if project.order == Order.RANDOM else [F("pk").asc()]
    columns = ("version", _priority_column(project))
    return [F(f"priority__{name}").desc(nulls_last=True) for name in columns]


def _priority_column(project: Project) -> str:
    return "risk" if project.target_error else project.order


def _set_ranks(project: Project, trace_ids: Iterable[Any], scale: Combinable) -> None:
    traces = traces_by_id(trace_ids).filter(rank__gte=0)
    focused = Annotation.objects.filter(trace=OuterRef("pk"), assignment__is_focused=True)
    waits = Q(Exists(focused.filter(finish="partial")))
    if project.is_led_by_model:
        # The search passes over blind traces, and should not have to walk past them first.
        waits |= draws.blind_condition(project)
    awaiting = When(
        _is_begun(project) & draws.blind_condition(project), then=F("pk") + SECOND_OPINION_RANK
    )
    last = When(waits & ~_is_begun(project), then=F("pk") + _LAST_RANK)
    ordinary = _by_order(project) * scale
    traces.update(rank=Case(awaiting, last, default=ordinary, output_field=FloatField()))
    restart_searches_on_commit(project)


def move_to_front(project: Project, trace_ids: Collection[int]) -> None:
    """Give these traces ranks between -1 and 0, in their present order."""
    ordinary = F("rank") / Case(When(_IN_HEAD, then=_HEAD_SCALE), default=1.0)
    if project.traces.filter(pk__in=trace_ids, rank__gte=0).update(rank=-1 / (ordinary + 2)):
        restart_searches_on_commit(project)


def move_to_batch(project: Project, batch_id: int, trace_ids: Sequence[int]) -> None:
    """They keep the order of import if the project does, and are otherwise shuffled."""
    room = BATCH_RANKS // 2
    place = F("pk") % room if is_in_import_order(project) else Random() * room
    traces_by_id(trace_ids).update(rank=place + ranks_of_batch(batch_id).undrawn)


def return_from_batch(project: Project, batch_id: int, trace_ids: Sequence[int]) -> int:
    """Return how many of them were unfinished. The caller has locked the project."""
    held = traces_by_id(trace_ids).filter(in_batch(batch_id))
    needed = dict(held.select_for_update(no_key=True).values_list("pk", "annotations_needed"))
    traces_by_id(needed).update(rank=0)
    rerank(project, needed)
    return sum(map(bool, needed.values()))


def after_submission(assignment: Assignment, finish: str) -> None:
    is_drawn = assignment.reason in (Assignment.BLIND, Assignment.CHANCE)
    awaits = finish in OPINIONS and is_drawn and assignment.annotator.project.overlap > 1
    if awaits or finish == "partial":
        rank = (SECOND_OPINION_RANK if awaits else _LAST_RANK) + assignment.trace_id
        fetch_prepared(_SET_RANK, [rank, assignment.trace_id])


def announce_traces(project: Project) -> None:
    """Tell the queue and the scheduler that traces have come."""
    with write_transaction():
        Project.objects.filter(pk=project.pk).update(
            unprocessed_imports=F("unprocessed_imports") + 1
        )
        restart_searches_on_commit(project)


def restart_searches_on_commit(project: Project) -> None:
    on_commit(partial(restart_searches, project))


def restart_searches(project: Project) -> None:
    """Call when traces that need annotations may have appeared at any rank."""
    # In autocommit, PostgreSQL holds everyone's row for no longer than the statement takes.
    with nullcontext() if connection.vendor == "postgresql" else write_transaction():
        project.annotators.exclude(queue_rank=None).update(queue_rank=None)


def _is_begun(project: Project) -> Q:
    finished = Annotation.objects.filter(
        trace=OuterRef("pk"), superseded_at=None, purpose="", finish__in=OPINIONS
    )
    # A trace outside the overlap's share wants fewer people from the start.
    return Q(annotations_needed__gt=0, annotations_needed__lt=project.overlap) & Q(Exists(finished))


def _by_order(project: Project) -> Combinable:
    if not project.is_led_by_model:
        return Random() if project.order == Order.RANDOM else F("pk")
    column = _priority_column(project)
    priority = Subquery(TracePriority.objects.filter(trace=OuterRef("pk")).values(column))
    return Case(
        When(_is_begun(project), then=0.0),
        default=Coalesce(1.0 - priority + Random() * _JITTER, Random() + 1.0),
    )
