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
from annotate.queue.ranking import ABOVE_ALL_RANKS, LOWEST_RANK, SECOND_OPINION_RANK, ranks_of_batch
from annotate.sql import fetch_prepared

EmptyReason = Literal[
    "empty",
    "finished",
    "done_for_you",
    "held",
    "sent_to_others",
    "marking",
    "no_test",
    "failed_test",
    "paused",
]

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
    SELECT t.id, t.rank, t.draw, {draws.BLIND_SQL} FROM annotate_trace t
    WHERE t.project_id = %(project)s AND t.annotations_needed > 0
      AND NOT EXISTS (
        SELECT 1 FROM annotate_assignment own
        WHERE own.trace_id = t.id AND own.annotator_id = %(annotator)s
          AND own.state <> 'reserved')
"""
_NOT_BLIND = f" AND t.rank >= %(rank)s AND NOT {draws.BLIND_SQL}"
_IN_BLIND_SET = f" AND t.rank >= %(rank)s AND {draws.BLIND_SQL}"
_BETWEEN = " AND t.rank >= %(rank)s AND t.rank < %(end)s"
# The + 0 makes the planner start from a list of ids, and not from the project's traces.
_UNSEEN_AMONG = _UNSEEN.replace("t.project_id =", "t.project_id + 0 =")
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
    draw: str
    is_blind: bool


def first_free(annotator: Annotator, free_slots: SlotFilter) -> int | None:
    """Return the id of the lowest-ranked free trace that this person has not had."""
    in_line, project, now = _UNSEEN + _NOT_BLIND, annotator.project_id, time.monotonic()
    free_from = partial(_first_unclaimed, in_line + _HAS_FREE_SLOT, annotator, free_slots)
    until, shortcut = _shortcuts.get(project, (0, None))
    if now < until and shortcut is not None and (free := free_from(shortcut)):
        return free.id
    # The remembered rank only saves time: a trace that came back behind it is found second.
    for start in dict.fromkeys([annotator.queue_rank or LOWEST_RANK, LOWEST_RANK]):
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
    query = _UNSEEN_AMONG + _IN_AUDIT + _HAS_FREE_SLOT
    free = _first(query, annotator, _TURN_IN_AUDIT, **free_slots.parameters)
    return free.id if free else None


def first_between(
    annotator: Annotator, free_slots: SlotFilter, first: float, end: float, *, claims: bool
) -> Candidate | None:
    """Return the first free trace in a range of ranks. With `claims` the caller must take it."""
    query = _UNSEEN + _BETWEEN + _HAS_FREE_SLOT
    if claims:
        return _first_unclaimed(query, annotator, free_slots, first, end=end)
    return _first(query, annotator, "t.rank", rank=first, end=end, **free_slots.parameters)


def first_among(
    annotator: Annotator, free_slots: SlotFilter, condition: str, parameters: dict[str, Any]
) -> Candidate | None:
    """Return a free trace that meets a condition of the form `AND t.id IN (...)`."""
    query = _UNSEEN_AMONG + condition + _HAS_FREE_SLOT
    return _first(query, annotator, "t.id", **parameters, **free_slots.parameters)


def random_start() -> str:
    return digest_at(random.random())


def random_free(
    annotator: Annotator, free_slots: SlotFilter, start: str | None = None
) -> Candidate | None:
    """Return a random free trace, blind or not: the first whose draw follows a random one."""
    query = _UNSEEN + _FROM_DRAW + _HAS_FREE_SLOT
    for draw in (start or random_start(), ""):
        if free := _first(query, annotator, "t.draw", draw=draw, **free_slots.parameters):
            return free
    return None


def prefer_second_opinion(drawn: Candidate, annotator: Annotator, free_slots: SlotFilter) -> int:
    """Prefer a trace that someone else drew. Two random draws in a large pool would never meet."""
    if annotator.project.overlap == 1:
        return drawn.id
    query = _UNSEEN + (_IN_BLIND_SET if drawn.is_blind else _NOT_BLIND) + _HAS_FREE_SLOT
    return (_first_unclaimed(query, annotator, free_slots, SECOND_OPINION_RANK) or drawn).id


def owes_blind_opinion(annotator: Annotator, free_slots: SlotFilter) -> bool:
    """Whether a blind draw would now give way to a second opinion."""
    if annotator.project.overlap == 1:
        return False
    query, given = _UNSEEN + _IN_BLIND_SET + _HAS_FREE_SLOT, free_slots.parameters
    return bool(_first(query, annotator, "t.rank", rank=SECOND_OPINION_RANK, **given))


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
    if rebuild.is_recounting(annotator.project):
        return "held"
    if unseen := _first(_UNSEEN, annotator, "t.rank"):
        return "held" if unseen.rank >= LOWEST_RANK or _awaits_own(annotator) else "sent_to_others"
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


def _awaits_own(annotator: Annotator) -> bool:
    """Whether a trace that they have not had is in the ordinary queue, or was sent to them."""
    own = annotator.project.trace_batches.filter(
        recipients__user=annotator.user_id, taken_back_at=None
    )
    sent = [(r.drawn_blind, r.end) for r in map(ranks_of_batch, own.values_list("pk", flat=True))]
    return any(
        _first(_UNSEEN + _BETWEEN, annotator, "t.rank", rank=first, end=end)
        for first, end in ((LOWEST_RANK, ABOVE_ALL_RANKS), *sent)
    )


def _first_unclaimed(
    query: str, annotator: Annotator, free_slots: SlotFilter, rank: float, **conditions: Any
) -> Candidate | None:
    """Pass over what others are claiming just now, or all who ask at once would queue for one row.

    The row stays locked, so the caller must go on to claim no other trace.
    """
    conditions |= free_slots.parameters
    search = partial(_first, query, annotator, "t.rank", rank=rank, **conditions)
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
