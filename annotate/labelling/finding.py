"""Find the next trace for a person by walking the queue's index.

The traces with the lowest `blind_share` of digests are the blind set, and the queue's order
passes over them. Were blind traces drawn from whatever is left instead, an order that takes the
hard ones first would leave a sample that flatters the machines.
"""

import random
from datetime import datetime
from typing import Any, Literal

from django.db import connection

from annotate.models import Annotator

Shortage = Literal["empty", "finished", "done_for_you", "held"]

_LOWEST_RANK = -1.0

# Written in SQL because the ORM takes ten times longer to build these than to run them.
_NEW_TO_THEM = """
    SELECT t.id, t.rank FROM annotate_trace t
    WHERE t.project_id = %(project)s AND t.wanted > 0
      AND NOT EXISTS (
        SELECT 1 FROM annotate_assignment own
        WHERE own.trace_id = t.id AND own.annotator_id = %(annotator)s
          AND own.state <> 'reserved')
"""
# The || keeps the planner on the index of ranks.
_IN_LINE = " AND t.rank >= %(rank)s AND t.digest || '' >= %(blind_end)s"
_IN_BLIND_SET = " AND t.digest >= %(digest)s AND t.digest < %(blind_end)s"
_WITH_ROOM = """
      AND t.wanted > (
        SELECT COUNT(*) FROM annotate_assignment a
        WHERE a.trace_id = t.id AND a.annotator_id <> %(annotator)s AND a.slot IS NOT NULL
          AND a.expires_at > %(now)s
          AND (a.state = 'open' OR (a.state = 'reserved' AND NOT %(take_reserved)s)))
"""


def first_free(annotator: Annotator, now: datetime, *, take_reserved: bool) -> int | None:
    """Return the id of the first trace that has room and that this person has not had."""
    in_line = _NEW_TO_THEM + _IN_LINE
    # The remembered rank only saves time: a trace that came back behind it is found second.
    for start in dict.fromkeys([annotator.queue_rank or _LOWEST_RANK, _LOWEST_RANK]):
        if (new := _first(in_line, annotator, "rank", rank=start)) is None:
            continue
        conditions = _room(now, take_reserved) | {"rank": new[1]}
        if free := _first(in_line + _WITH_ROOM, annotator, "rank", **conditions):
            annotator.queue_rank = new[1]
            return free[0]
    return None


def random_free(annotator: Annotator, now: datetime, *, take_reserved: bool) -> int | None:
    """Return the id of such a trace in the blind set: the first after a random point in it."""
    share = annotator.project.blind_share
    for start in (_digest_at(random.uniform(0, share)), "") if share else ():
        conditions = _room(now, take_reserved) | {"digest": start}
        if free := _first(
            _NEW_TO_THEM + _IN_BLIND_SET + _WITH_ROOM, annotator, "digest", **conditions
        ):
            return free[0]
    return None


def shortage(annotator: Annotator) -> Shortage:
    """Say why nothing is free."""
    if _first(_NEW_TO_THEM, annotator, "rank"):
        return "held"
    traces = annotator.project.traces
    if traces.filter(wanted__gt=0).exists():
        return "done_for_you"
    return "finished" if traces.filter(rateable_steps__gt=0).exists() else "empty"


def _digest_at(share: float) -> str:
    """Return the text that this share of all digests sort before."""
    return f"{int(share * 16**8):08x}" if share < 1 else "g"


def _room(now: datetime, take_reserved: bool) -> dict[str, Any]:
    return {"now": connection.ops.adapt_datetimefield_value(now), "take_reserved": take_reserved}


def _first(
    query: str, annotator: Annotator, order: str, **conditions: Any
) -> tuple[int, float] | None:
    parameters = {"project": annotator.project_id, "annotator": annotator.pk} | conditions
    parameters["blind_end"] = _digest_at(annotator.project.blind_share)
    with connection.cursor() as cursor:
        cursor.execute(f"{query} ORDER BY t.{order} LIMIT 1", parameters)
        row: tuple[int, float] | None = cursor.fetchone()
    return row
