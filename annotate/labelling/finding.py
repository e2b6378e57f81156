"""Find the next trace for a person by walking the queue's index."""

from datetime import datetime
from typing import Literal

from django.db import connection

from annotate.models import Annotator

Shortage = Literal["empty", "finished", "done_for_you", "held"]

_LOWEST_RANK = -1.0

# Written in SQL because the ORM takes ten times longer to build these than to run them.
_NEW_TO_THEM = """
    SELECT t.id, t.rank FROM annotate_trace t
    WHERE t.project_id = %(project)s AND t.wanted > 0 AND t.rank >= %(rank)s
      AND NOT EXISTS (
        SELECT 1 FROM annotate_assignment own
        WHERE own.trace_id = t.id AND own.annotator_id = %(annotator)s
          AND own.state <> 'reserved')
"""
_WITH_ROOM = """
      AND t.wanted > (
        SELECT COUNT(*) FROM annotate_assignment a
        WHERE a.trace_id = t.id AND a.annotator_id <> %(annotator)s AND a.slot IS NOT NULL
          AND a.expires_at > %(now)s
          AND (a.state = 'open' OR (a.state = 'reserved' AND NOT %(take_reserved)s)))
"""


def first_free(annotator: Annotator, now: datetime, *, take_reserved: bool) -> int | None:
    """Return the id of the first trace that has room and that this person has not had."""
    conditions = {
        "now": connection.ops.adapt_datetimefield_value(now),
        "take_reserved": take_reserved,
    }
    # The remembered rank only saves time: a trace that came back behind it is found second.
    for start in dict.fromkeys([annotator.queue_rank, None]):
        if (new := _first(_NEW_TO_THEM, annotator, start)) is None:
            continue
        if free := _first(_NEW_TO_THEM + _WITH_ROOM, annotator, new[1], **conditions):
            annotator.queue_rank = new[1]
            return free[0]
    return None


def shortage(annotator: Annotator) -> Shortage:
    """Say why nothing is free."""
    if _first(_NEW_TO_THEM, annotator, None):
        return "held"
    traces = annotator.project.traces
    if traces.filter(wanted__gt=0).exists():
        return "done_for_you"
    return "finished" if traces.filter(rateable_steps__gt=0).exists() else "empty"


def _first(
    query: str, annotator: Annotator, rank: float | None, **conditions: str | bool | None
) -> tuple[int, float] | None:
    parameters = {
        "project": annotator.project_id,
        "annotator": annotator.pk,
        "rank": _LOWEST_RANK if rank is None else rank,
    }
    with connection.cursor() as cursor:
        cursor.execute(f"{query} ORDER BY t.rank LIMIT 1", parameters | conditions)
        row: tuple[int, float] | None = cursor.fetchone()
    return row
