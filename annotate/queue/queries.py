"""The queries that find a free trace, by walking an index of those that need annotations."""

import random
import time
from datetime import datetime
from functools import partial
from typing import Any, Literal, NamedTuple

from django.db import connection
from django.db.models import Exists, OuterRef, Q

from annotate.gold import qualification
from annotate.models import Annotator, Assignment, Project, ReviewCase
from annotate.models.projects import digest_at
from annotate.queue import draws, rebuild
from annotate.queue.ranking import SECOND_OPINION_RANK
from annotate.sql import fetch_prepared

EmptyReason = Literal[
    "empty", "finished", "done_for_you", "held", "marking", "no_test", "failed_test", "paused"
]

_LOWEST_RANK = -1.0
# A large team has hundreds of traces in hand, and a search walks past them all. After so long a
# walk, this process's searches start for a moment where it ended. So a trace that turns up ahead
# of that place can wait this long.
_LONG_WALK, _SHORTCUT_SECONDS = 100, 0.5
# By project: until when it holds, and the rank, which is None if the walk was short.
_shortcuts: dict[int, tuple[float, float | None]] = {}
_IS_LONG_WALK = f"""
    SELECT 1 FROM annotate_trace
    WHERE project_id = %s AND annotations_needed > 0 AND rank >= %s AND rank < %s
    ORDER BY rank LIMIT 1 OFFSET {_LONG_WALK}
"""

# Written in SQL because the ORM takes ten times longer to build these than to run them.
_UNSEEN = f"""
    SELECT t.id, t.rank, {draws.BLIND_SQL} FROM annotate_trace t
    WHERE t.project_id = %(project)s AND t.annotations_needed > 0
      AND NOT EXISTS (
        SELECT 1 FROM annotate_assignment own
        WHERE own.trace_id = t.id AND own.annotator_id = %(annotator)s
          AND own.state <> 'reserved')
"""
_NOT_BLIND = f" AND t.rank >= %(rank)s AND NOT {draws.BLIND_SQL}"
_IN_BLIND_SET = f" AND t.rank >= %(rank)s AND {draws.BLIND_SQL}"
_FROM_DRAW = " AND t.draw >= %(draw)s"
# Read here, not from the caller's project: a sampled trace must never go out with hints.
_IN_AUDIT = """
      AND t.id IN (
        SELECT e.trace_id FROM annotate_poolentry e
        WHERE e.is_sampled AND e.acceptance_id = (
          SELECT audit_id FROM annotate_project WHERE id = %(project)s))
"""
_TURN_IN_AUDIT = """COALESCE((
        SELECT e.turn FROM annotate_poolentry e
        WHERE e.trace_id = t.id AND e.acceptance_id = (
          SELECT audit_id FROM annotate_project WHERE id = %(project)s)), t.id)
"""
_HAS_FREE_SLOT = """
      AND t.annotations_needed > (
        SELECT COUNT(*) FROM annotate_assignment a
        WHERE a.trace_id = t.id AND a.annotator_id <> %(annotator)s AND a.slot IS NOT NULL
          AND a.expires_at > %(now)s
          AND (a.state = 'open' OR (a.state = 'reserved' AND NOT %(take_reserved)s)))
"""


class SlotFilter(NamedTuple):
    """What counts as a free slot."""

    now: datetime
    take_reserved: bool

    @property
    def parameters(self) -> dict[str, Any]:
        now = connection.ops.adapt_datetimefield_value(self.now)
        return {"now": now, "take_reserved": self.take_reserved}


class Candidate(NamedTuple):
    id: int
    rank: float
    is_blind: bool


def first_free(annotator: Annotator, free_slots: SlotFilter) -> int | None:
    """Return the id of the lowest-ranked free trace that this person has not had."""
    in_line, project, now = _UNSEEN + _NOT_BLIND, annotator.project_id, time.monotonic()
    free_from = partial(_first_unclaimed, in_line + _HAS_FREE_SLOT, annotator, free_slots)
    until, shortcut = _shortcuts.get(project, (0, None))
    if now < until and shortcut is not None and (free := free_from(shortcut)):
        return free.id
    # The remembered rank only saves time: a trace that came back behind it is found second.
    for start in dict.fromkeys([annotator.queue_rank or _LOWEST_RANK, _LOWEST_RANK]):
        if (new := _first(in_line, annotator, "t.rank", rank=start)) is None:
            continue
        if free := free_from(new.rank):
            annotator.queue_rank = new.rank
            if now >= until and free.id != new.id:
                is_long = fetch_prepared(_IS_LONG_WALK, [project, new.rank, free.rank])
                _shortcuts[project] = now + _SHORTCUT_SECONDS, free.rank if is_long else None
            return free.id
    return None


def first_in_audit(annotator: Annotator, free_slots: SlotFilter) -> int | None:
    """Return a free trace from the sample of an audit, if one is under way."""
    # The + 0 makes the planner start from the sample, and not from the project's traces.
    query = _UNSEEN.replace("t.project_id =", "t.project_id + 0 =") + _IN_AUDIT + _HAS_FREE_SLOT
    free = _first(query, annotator, _TURN_IN_AUDIT, **free_slots.parameters)
    return free.id if free else None


def random_free(annotator: Annotator, free_slots: SlotFilter) -> Candidate | None:
    """Return a random free trace, blind or not: the first whose draw follows a random one."""
    query = _UNSEEN + _FROM_DRAW + _HAS_FREE_SLOT
    for start in (digest_at(random.random()), ""):
        if free := _first(query, annotator, "t.draw", draw=start, **free_slots.parameters):
            return free
    return None


def prefer_second_opinion(drawn: Candidate, annotator: Annotator, free_slots: SlotFilter) -> int:
    """Prefer a trace that someone else drew. Two random draws in a large pool would never meet."""
    if annotator.project.overlap == 1:
        return drawn.id
    query = _UNSEEN + (_IN_BLIND_SET if drawn.is_blind else _NOT_BLIND) + _HAS_FREE_SLOT
    return (_first_unclaimed(query, annotator, free_slots, SECOND_OPINION_RANK) or drawn).id


def empty_reason(annotator: Annotator) -> EmptyReason:
    """Say why nothing is free."""
    if annotator.is_stopped:
        return "failed_test" if annotator.stage == Annotator.Stage.FAILED else "paused"
    if annotator.is_new:
        is_testing = annotator.stage == Annotator.Stage.TEST
        return (
            "no_test"
            if is_testing and qualification.progress_of(annotator).awaits_gold
            else "marking"
        )
    if rebuild.is_recounting(annotator.project) or _first(_UNSEEN, annotator, "t.rank"):
        return "held"
    traces = annotator.project.traces
    held = annotator.project.cases.filter(reason=ReviewCase.Reason.PAUSED, trace__is_archived=False)
    if traces.filter(annotations_needed__gt=0).exists() or held.exists():
        return "done_for_you"
    rateable = traces.filter(rateable_steps__gt=0, is_archived=False)
    return "finished" if rateable.exists() else "empty"


def active_annotators(project: Project) -> set[int]:
    """Return the ids of the members who may work, and who have taken at least one trace."""
    members = Q(user__is_admin=True) | Q(user__in=project.memberships.values("user"))
    working = project.annotators.filter(
        members, stage=Annotator.Stage.WORKING, user__is_active=True
    )
    has_begun = Exists(Assignment.objects.filter(annotator=OuterRef("pk")))
    return set(working.filter(has_begun).values_list("pk", flat=True))


def _first_unclaimed(
    query: str, annotator: Annotator, free_slots: SlotFilter, rank: float
) -> Candidate | None:
    """Pass over what others are claiming just now, or all who ask at once would queue for one row.

    The row stays locked, so the caller must go on to claim no other trace.
    """
    search = partial(_first, query, annotator, "t.rank", rank=rank, **free_slots.parameters)
    if connection.features.has_select_for_update_skip_locked:
        return search(locking="FOR NO KEY UPDATE OF t SKIP LOCKED") or search()
    return search()


def _first(
    query: str, annotator: Annotator, order: str, locking: str = "", **conditions: Any
) -> Candidate | None:
    parameters = {"project": annotator.project_id, "annotator": annotator.pk} | conditions
    sql = f"{query} ORDER BY {order} LIMIT 1 {locking}"
    rows = fetch_prepared(sql, parameters | draws.blind_parameters(annotator.project))
    return Candidate(*rows[0]) if rows else None
