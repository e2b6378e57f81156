"""Find the next trace for a person by walking the queue's index."""

import secrets
from datetime import datetime
from typing import Any, Literal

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
# A trace that was once reserved for them may have come with hints.
_UNSEEN = """
    SELECT t.id, t.rank FROM annotate_trace t
    WHERE t.project_id = %(project)s AND t.wanted > 0 AND t.digest >= %(digest)s
      AND NOT EXISTS (
        SELECT 1 FROM annotate_assignment own
        WHERE own.trace_id = t.id AND own.annotator_id = %(annotator)s)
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
    # The remembered rank only saves time: a trace that came back behind it is found second.
    for start in dict.fromkeys([annotator.queue_rank or _LOWEST_RANK, _LOWEST_RANK]):
        if (new := _first(_NEW_TO_THEM, annotator, "rank", rank=start)) is None:
            continue
        conditions = _room(now, take_reserved) | {"rank": new[1]}
        if free := _first(_NEW_TO_THEM + _WITH_ROOM, annotator, "rank", **conditions):
            annotator.queue_rank = new[1]
            return free[0]
    return None


def random_free(annotator: Annotator, now: datetime, *, take_reserved: bool) -> int | None:
    """Return the id of any such trace: the first after a random point among their digests."""
    for start in (secrets.token_hex(16), ""):
        conditions = _room(now, take_reserved) | {"digest": start}
        if free := _first(_UNSEEN + _WITH_ROOM, annotator, "digest", **conditions):
            return free[0]
    return None


def shortage(annotator: Annotator) -> Shortage:
    """Say why nothing is free."""
    if _first(_NEW_TO_THEM, annotator, "rank", rank=_LOWEST_RANK):
        return "held"
    traces = annotator.project.traces
    if traces.filter(wanted__gt=0).exists():
        return "done_for_you"
    return "finished" if traces.filter(rateable_steps__gt=0).exists() else "empty"


def _room(now: datetime, take_reserved: bool) -> dict[str, Any]:
    return {"now": connection.ops.adapt_datetimefield_value(now), "take_reserved": take_reserved}


def _first(
    query: str, annotator: Annotator, order: str, **conditions: Any
) -> tuple[int, float] | None:
    parameters = {"project": annotator.project_id, "annotator": annotator.pk} | conditions
    with connection.cursor() as cursor:
        cursor.execute(f"{query} ORDER BY t.{order} LIMIT 1", parameters)
        row: tuple[int, float] | None = cursor.fetchone()
    return row
