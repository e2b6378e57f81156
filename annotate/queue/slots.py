"""A trace has `overlap` slots. This module fills and frees them."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from django.db.models import QuerySet
from django.db.models.expressions import RawSQL

from annotate import sql
from annotate.errors import TryAgainError
from annotate.models import Assignment, Trace
from annotate.sql import fetch_prepared

State = Assignment.State

# A person who calls the problem bad has given their opinion; one who gives up has not.
OPINIONS = ("complete", "bad_problem")

# Work that is held keeps its place, so that no one repeats it before a reviewer has decided.
_CURRENT = """annotate_annotation a
    WHERE a.trace_id = annotate_trace.id AND (a.superseded_at IS NULL OR a.is_held)"""
_VERDICT = "CASE WHEN a.finish = 'bad_problem' THEN -1 ELSE COALESCE(a.first_error, 0) END"
# Accepted labels are counted. For EXISTS, stale statistics can make PostgreSQL read them all.
_IS_SETTLED = f"""annotate_trace.is_archived
    OR EXISTS (SELECT 1 FROM annotate_gold g WHERE g.trace_id = annotate_trace.id)
    OR EXISTS (SELECT 1 FROM {_CURRENT} AND a.purpose = 'ruling')
    OR (0 < (SELECT COUNT(*) FROM annotate_poolentry e
             JOIN annotate_acceptance c ON c.id = e.acceptance_id
             WHERE e.trace_id = annotate_trace.id AND e.is_accepted
               AND c.accepted > 0 AND c.withdrawn_at IS NULL)
        AND NOT EXISTS (SELECT 1 FROM {_CURRENT}
                        AND NOT a.is_held AND a.purpose = '' AND a.finish <> 'give_up'))"""
# The settings are read here, under the lock: the caller's copy of the project may be stale.
_NEEDED = f"""
    CASE WHEN {_IS_SETTLED} THEN 0 ELSE (
        SELECT CASE
            WHEN people < needed THEN needed - people
            WHEN extra_opinion AND verdicts > 1 AND people IN (2, needed) THEN 1
            ELSE 0 END
        FROM (
            SELECT extra_opinion, CASE WHEN SUBSTR(annotate_trace.draw, 9, 8) < overlap_end
                THEN overlap ELSE 1 END AS needed
            FROM annotate_project p WHERE p.id = annotate_trace.project_id
        ) AS settings, (
            SELECT COUNT(DISTINCT a.annotator_id) AS people, COUNT(DISTINCT {_VERDICT}) AS verdicts
            FROM {_CURRENT} AND a.purpose = '' AND a.finish IN {OPINIONS}
        ) AS counted
    ) END
"""
_RECOUNT_ONE = f"""
    UPDATE annotate_trace SET annotations_needed = {_NEEDED}
    WHERE rateable_steps > 0 AND id = %s RETURNING id
"""


def lock(trace_id: int) -> int:
    """Lock a trace until the transaction ends, and return its `annotations_needed`."""
    query = f"SELECT annotations_needed FROM annotate_trace WHERE id = %s {sql.for_update()}"
    if not (rows := fetch_prepared(query, [trace_id])):
        raise TryAgainError(
            "An import is being undone, and has just changed this trace. Try again."
        )
    return int(rows[0][0])


def lock_assignment(assignment: Assignment) -> Assignment:
    """Lock the trace and then the assignment, and read afresh what a write can change."""
    lock(assignment.trace_id)
    sql.lock_and_refresh(assignment, ("state", "slot", "expires_at", "draft", "version"))
    return assignment


def recount(trace_ids: Sequence[int]) -> None:
    """Recompute `annotations_needed` of locked traces from their annotations."""
    if len(trace_ids) == 1:
        fetch_prepared(_RECOUNT_ONE, list(trace_ids))
    else:
        _recount(traces_by_id(trace_ids))


def traces_by_id(trace_ids: Iterable[Any]) -> QuerySet[Trace]:
    """The ids may be a query."""
    if isinstance(trace_ids, QuerySet):
        return Trace.objects.filter(pk__in=trace_ids)
    return Trace.objects.filter(pk__among=list(trace_ids))


def lock_among(trace_ids: Iterable[Any]) -> None:
    """The caller has locked the project."""
    list(traces_by_id(trace_ids).select_for_update(no_key=True).values_list("pk"))


def recount_among(trace_ids: Iterable[Any]) -> None:
    """Recount them. Locking first waits for submissions under way, so that those are counted."""
    lock_among(trace_ids)
    _recount(traces_by_id(trace_ids))


def _recount(traces: QuerySet[Trace]) -> None:
    needed = RawSQL(_NEEDED, ())
    changed = traces.filter(rateable_steps__gt=0).exclude(annotations_needed=needed)
    changed.update(annotations_needed=needed)


def find_slot(
    trace_id: int, annotator_id: int, now: datetime, *, take_reserved: bool
) -> tuple[int | None, Assignment | None]:
    """Return a slot for this person if there is room, and their earlier assignment, if any.

    Room is made by taking an expired lease, or with `take_reserved` a trace not yet shown.
    The unique constraint on (trace, slot) guards against any race that is left.
    """
    needed = lock(trace_id)
    assignments = sql.filter_models(Assignment, f"trace_id = %s {sql.for_update()}", [trace_id])
    own = next((each for each in assignments if each.annotator_id == annotator_id), None)
    holders = [each for each in assignments if each.slot is not None and each is not own]
    leases = [each for each in holders if each.is_pending]
    losable = [
        lease
        for lease in sorted(leases, key=lambda lease: lease.expires_at)
        if lease.expires_at <= now or (take_reserved and lease.state == State.RESERVED)
    ]
    excess = max(0, len(leases) + 1 - needed)
    if excess > len(losable):
        return None, own
    for lease in losable[:excess]:
        lease.slot = None
        lease.save(update_fields=["slot"])
    taken = {holder.slot for holder in holders}
    return min(set(range(len(taken) + 1)) - taken), own
