"""Read the trail, newest first. It walks windows of ids, so that no one query is long."""

import time
from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, Any, get_args

from django.db.models import QuerySet
from msgspec import Meta, Struct

from annotate.models import Event, Project, User
from annotate.trail.filters import EventFilter
from annotate.trail.recording import PERSON, Topic

PAGE_SIZE = 50
_BATCH, _WINDOW, _RECENT = 2000, 100_000, 1000
_SEARCH_SECONDS = 2.0


class EventQuery(EventFilter, kw_only=True):
    before: Annotated[int, Meta(ge=0, le=2**62, description="from the page before")] = 0


class Entry(Struct):
    """`user` acted, and is null for a command or for Steplabel itself. It was about `person`."""

    id: int
    at: datetime
    user: str | None
    via: str
    topic: str
    action: str
    trace_id: str | None
    summary: str
    details: dict[str, Any]
    person: str | None = None

    @property
    def actor(self) -> str:
        return self.user or ("Command line" if self.via == "command" else "Steplabel")


class EventPage(Struct):
    """Ask again with `before` until it is null. A slow search may end a page early, even empty."""

    events: list[Entry]
    before: int | None


def page_of(project: Project, query: EventQuery) -> EventPage:
    found: list[Entry] = []
    deadline = time.monotonic() + _SEARCH_SECONDS
    for batch, reached in _walk(project, query, PAGE_SIZE + 1, query.before):
        found += batch
        if len(found) > PAGE_SIZE:
            return EventPage(found[:PAGE_SIZE], found[PAGE_SIZE - 1].id)
        if time.monotonic() > deadline:
            return EventPage(found, reached)
    return EventPage(found, None)


def batches_of(project: Project | None, conditions: EventFilter) -> Iterator[list[Entry]]:
    """With no project, the site's own events."""
    return (batch for batch, _ in _walk(project, conditions, _BATCH) if batch)


def recent_actions(project: Project) -> list[str]:
    latest = (project.events.filter(topic=topic).order_by("-pk") for topic in get_args(Topic))
    return sorted({a for each in latest for a in each.values_list("action", flat=True)[:_RECENT]})


def _walk(
    project: Project | None, conditions: EventFilter, size: int, before: int = 0
) -> Iterator[tuple[list[Entry], int | None]]:
    """Yield each batch with the id below which the walk goes on, or None at the end."""
    # Not in the generator: the days are the reader's, whose zone is known only in the view.
    events, condition = Event.objects.filter(project=project), conditions.condition()
    ids = events.order_by("-pk").values_list("pk", flat=True)

    def windows() -> Iterator[tuple[list[Entry], int | None]]:
        newest = (ids.filter(pk__lt=before) if before else ids).first()
        while newest:
            floor = newest - _WINDOW
            window = events.filter(condition, pk__range=(floor, newest))
            batch = _entries(window.order_by("-pk")[:size])
            newest = ids.filter(pk__lt=batch[-1].id if len(batch) == size else floor).first()
            yield batch, newest and newest + 1

    return windows()


def _entries(events: QuerySet[Event]) -> list[Entry]:
    columns = ("pk", "at", "user", "via", "topic", "action", "trace", "summary", "details")
    rows = list(events.values_list(*columns, named=True))
    people = {row.user for row in rows} | {(row.details or {}).get("person_id") for row in rows}
    names = dict(
        User.objects.filter(pk__in=list(filter(None, people))).values_list("pk", "username")
    )
    return [_entry(row, names) for row in rows]


def _entry(row: Any, names: dict[int, str]) -> Entry:
    details = row.details or {}
    person = names.get(details.pop("person_id", 0))
    return Entry(
        id=row.pk,
        at=row.at,
        user=names.get(row.user),
        via=row.via,
        topic=row.topic,
        action=row.action,
        trace_id=row.trace or None,
        summary=row.summary.replace(PERSON, person) if person else row.summary,
        details=details,
        person=person,
    )
