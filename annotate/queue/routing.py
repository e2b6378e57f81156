"""Hand the traces of a batch to its recipients, without biasing what is measured at random.

A sent trace has a rank in its batch's own range, where no ordinary search looks. It leaves that
range once every recipient who can work has had it, so whatever it still needs comes from anyone.

The random draw still covers every trace. A sent trace that it finds goes to the head of its batch.
One that a recipient is handed sooner becomes an `UndrawnTrace`, until a draw passes the place
where it would have been found. So a sent trace is as likely to be measured as any other.
"""

from collections import defaultdict
from typing import NamedTuple

from django.db import connection
from django.db.models import Q

from annotate.models import Annotator, Assignment, Project
from annotate.queue import draws, queries, ranking
from annotate.queue.queries import Candidate, SlotFilter
from annotate.queue.ranking import BATCH_RANKS, LOWEST_RANK, BatchRanks
from annotate.sql import fetch_prepared

# So many blind draws may wait for a batch's recipients. Further ones go to whoever drew them, so
# the blind labels never lack more than this of a batch's share.
MAX_WAITING_DRAWS = 20

_RECIPIENTS = """annotate_recipient r JOIN annotate_user u ON u.id = r.user_id
    LEFT JOIN annotate_annotator who ON who.user_id = u.id AND who.project_id = %(project)s"""
_CAN_WORK = f"""(u.is_active
    AND COALESCE(who.stage, '') NOT IN {tuple(map(str, Annotator.STOPPED))}
    AND (u.is_admin OR EXISTS (
        SELECT 1 FROM annotate_membership m
        WHERE m.user_id = u.id AND m.project_id = %(project)s)))"""
# A trace that was lost to someone else before any work on it is not offered again.
IS_OVER = Q(state__in=("submitted", "skipped")) | Q(state="open", slot=None, draft__isnull=True)
_IS_OVER_SQL = """(a.state IN ('submitted', 'skipped')
    OR (a.state = 'open' AND a.slot IS NULL AND a.draft IS NULL))"""
# Whether no recipient of the batch is left who could be handed the trace `t`.
_NO_ONE_IS_LEFT = f"""NOT EXISTS (
    SELECT 1 FROM {_RECIPIENTS} WHERE r.batch_id = %(batch)s AND {_CAN_WORK} AND NOT EXISTS (
        SELECT 1 FROM annotate_assignment a
        WHERE a.trace_id = t.id AND a.annotator_id = who.id AND {_IS_OVER_SQL}))"""
_OPEN_BATCHES = f"""
    SELECT b.id, u.id, who.id, {_CAN_WORK} FROM {_RECIPIENTS}
    JOIN annotate_tracebatch b ON b.id = r.batch_id
    WHERE b.project_id = %(project)s AND b.taken_back_at IS NULL AND (
        SELECT t.id FROM annotate_trace t
        WHERE t.project_id = %(project)s AND t.annotations_needed > 0
          AND t.rank >= -(b.id + 1) * CAST({BATCH_RANKS} AS DOUBLE PRECISION)
          AND t.rank < -b.id * CAST({BATCH_RANKS} AS DOUBLE PRECISION)
        ORDER BY t.rank LIMIT 1) IS NOT NULL
    ORDER BY b.id
"""
_HAS_TOO_MANY_WAITING = f"""
    SELECT 1 FROM annotate_trace t
    WHERE t.project_id = %s AND t.annotations_needed > 0 AND t.rank = %s AND NOT EXISTS (
        SELECT 1 FROM annotate_annotation a WHERE a.trace_id = t.id AND a.finish <> 'give_up')
    LIMIT 1 OFFSET {MAX_WAITING_DRAWS - 1}
"""
# It starts from one recipient's work, which is far less than a large batch.
_LEFT_BY_RECIPIENTS = f"""
    AND t.id IN (SELECT trace_id FROM annotate_assignment WHERE annotator_id = %(recipient)s)
    AND t.rank + 0 >= %(first)s AND t.rank + 0 < %(end)s AND {_NO_ONE_IS_LEFT}
"""
_RELEASE = f"""
    UPDATE annotate_trace AS t SET rank = 0 WHERE id = %(trace)s AND {_NO_ONE_IS_LEFT}
    RETURNING annotations_needed
"""
# Only its first label can be out of turn.
_ADD_UNDRAWN = """
    INSERT INTO annotate_undrawntrace (project_id, trace_id, draw, is_blind)
    SELECT t.project_id, t.id, t.draw, %s FROM annotate_trace t WHERE t.id = %s
      AND NOT EXISTS (
        SELECT 1 FROM annotate_annotation a WHERE a.trace_id = t.id AND a.finish <> 'give_up')
      AND NOT EXISTS (
        SELECT 1 FROM annotate_assignment a
        WHERE a.trace_id = t.id AND a.annotator_id <> %s AND a.slot IS NOT NULL)
    ON CONFLICT (trace_id) DO NOTHING RETURNING id
"""
_REMOVE_UNDRAWN = """
    DELETE FROM annotate_undrawntrace WHERE id IN (
        SELECT id FROM annotate_undrawntrace
        WHERE project_id = %s AND draw >= %s AND draw <= %s AND (%s OR NOT is_blind) {})
    RETURNING id
"""
_MOVE_UP = """
    UPDATE annotate_trace SET rank = %s
    WHERE id IN (SELECT id FROM annotate_trace WHERE id = %s AND rank = %s {}) RETURNING id
"""
_AFTER_ALL_DRAWS = "g"


class OpenBatch(NamedTuple):
    """A batch in which some traces still wait."""

    id: int
    # The annotator's id of each recipient who can work, by user. None if they have yet to begin.
    workers: dict[int, int | None]
    has_lost_someone: bool

    @property
    def ranks(self) -> BatchRanks:
        return ranking.ranks_of_batch(self.id)


class Draw(NamedTuple):
    """A random draw: where it began, and the first free trace from there."""

    start: str
    found: Candidate | None


class Router:
    """One search by one person, in a project that has batches."""

    def __init__(self, annotator: Annotator, free_slots: SlotFilter) -> None:
        self._annotator, self._free_slots = annotator, free_slots
        self._batches = {each.id: each for each in open_batches(annotator.project)}
        self._own = [each for each in self._batches.values() if annotator.user_id in each.workers]

    def may_take_blind(self, drawn: Candidate) -> bool:
        """Whether they get a blind trace that they drew, or it is left to its recipients."""
        batch = self._batches.get(ranking.batch_at(drawn.rank) or 0)
        project = self._annotator.project
        if batch is None or batch in self._own or not batch.workers or project.is_learning:
            return True
        waiting = [project.pk, batch.ranks.drawn_blind]
        # Someone with no work of their own would draw until they had emptied the batch's blind set.
        return bool(fetch_prepared(_HAS_TOO_MANY_WAITING, waiting)) and self._has_own_work()

    def first_sent(self) -> Candidate | None:
        """Return a free trace that was sent to them: a drawn one, else of the oldest batch."""
        drawn = [(each.ranks.drawn_blind, each.ranks.undrawn) for each in self._own[1:]]
        whole = [(each.ranks.drawn_blind, each.ranks.end) for each in self._own]
        found = (self._first(*ranks) for ranks in (*drawn, *whole))
        return next(filter(None, found), None)

    def first_left_over(self) -> Candidate | None:
        """Return a blind trace that was not sent, else a sent one that no recipient can take."""
        if unsent := self._first(LOWEST_RANK):
            return unsent
        stranded = (self._first_stranded(each) for each in self._batches.values())
        return next(filter(None, stranded), None)

    def _first_stranded(self, batch: OpenBatch) -> Candidate | None:
        ranks, workers = batch.ranks, list(batch.workers.values())
        if not workers:
            return self._first(ranks.drawn_blind, ranks.end)
        if not batch.has_lost_someone or None in workers:
            return None
        given = {
            "batch": batch.id,
            "recipient": workers[0],
            "first": ranks.drawn_blind,
            "end": ranks.end,
        }
        return queries.first_among(self._annotator, self._free_slots, _LEFT_BY_RECIPIENTS, given)

    def _has_own_work(self) -> bool:
        own = [(each.ranks.drawn_blind, each.ranks.end) for each in self._own]
        return any(
            queries.first_between(self._annotator, self._free_slots, first, end, claims=False)
            for first, end in (*own, (LOWEST_RANK, ranking.ABOVE_ALL_RANKS))
        )

    def _first(self, first: float, end: float = ranking.ABOVE_ALL_RANKS) -> Candidate | None:
        return queries.first_between(self._annotator, self._free_slots, first, end, claims=True)


def open_batches(project: Project) -> list[OpenBatch]:
    """Oldest first."""
    people = defaultdict(list)
    for batch, *person in fetch_prepared(_OPEN_BATCHES, {"project": project.pk}):
        people[batch].append(person)
    return [
        OpenBatch(
            batch,
            {user: annotator for user, annotator, can_work in named if can_work},
            has_lost_someone=not all(can_work for *_, can_work in named),
        )
        for batch, named in people.items()
    ]


def was_drawn(trace: Candidate) -> bool:
    batch = ranking.batch_at(trace.rank)
    return batch is not None and trace.rank < ranking.ranks_of_batch(batch).undrawn


def note_out_of_turn(assignment: Assignment) -> None:
    """Call it with the trace locked, and before `record_draw`."""
    given = [assignment.is_blind, assignment.trace_id, assignment.annotator_id]
    fetch_prepared(_ADD_UNDRAWN, given)


def record_draw(project: Project, draw: Draw) -> None:
    """The caller holds another trace, so this passes over locked rows and waits for none."""
    found, can_skip = draw.found, connection.features.has_select_for_update_skip_locked
    if found and draw.start <= found.draw:
        passed = [(draw.start, found.draw)]
    else:
        passed = [(draw.start, _AFTER_ALL_DRAWS), ("", found.draw if found else draw.start)]
    remove = _REMOVE_UNDRAWN.format("FOR UPDATE SKIP LOCKED" if can_skip else "")
    for first, last in passed:
        fetch_prepared(remove, [project.pk, first, last, draws.is_drawing_blind(project)])
    if found is None or (batch := ranking.batch_at(found.rank)) is None:
        return
    if found.is_blind or not ranking.is_in_import_order(project):
        ranks = ranking.ranks_of_batch(batch)
        move_up = _MOVE_UP.format("FOR NO KEY UPDATE SKIP LOCKED" if can_skip else "")
        rank = ranks.drawn_blind if found.is_blind else ranks.drawn
        fetch_prepared(move_up, [rank, found.id, found.rank])


def release_if_done(project: Project, trace_id: int) -> None:
    """Return a locked trace to the ordinary queue, if every recipient who can work has had it."""
    if not project.has_batches:
        return
    [(rank,)] = fetch_prepared("SELECT rank FROM annotate_trace WHERE id = %s", [trace_id])
    if batch := ranking.batch_at(rank):
        given = {"project": project.pk, "batch": batch, "trace": trace_id}
        if any(needed for (needed,) in fetch_prepared(_RELEASE, given)):
            ranking.restart_searches_on_commit(project)
