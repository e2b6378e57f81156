"""Filter, page and export the audit log, for the page, the API and the command."""

import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Annotated, Any, Literal, get_args

import msgspec
from django.db.models import Q, QuerySet
from django.http import StreamingHttpResponse
from django.utils import timezone
from django.utils.http import content_disposition_header
from msgspec import Meta, Struct
from msgspec.structs import asdict

from annotate.audit_log import PERSON, Topic, record, recorded_when_read
from annotate.db import read_snapshot
from annotate.formats.tables.cells import BYTE_ORDER_MARK, csv_line
from annotate.models import Event, Project, User
from annotate.streaming import read_ahead

_Text = Annotated[str, Meta(max_length=200, pattern=r"^[^\x00\ud800-\udfff]*$")]
_DAY_LENGTH = len("2024-03-31")


class EventFilter(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """An event must meet every condition."""

    topic: Annotated[Topic | None, Meta(description="only this topic")] = None
    action: Annotated[_Text, Meta(description="only this action, such as exported or promoted")] = (
        ""
    )
    person: Annotated[_Text, Meta(description="a username: who acted, or whom it was about")] = ""
    trace: Annotated[_Text, Meta(description="a trace_id, or its start")] = ""
    since: Annotated[_Text, Meta(description="the first day, such as 2024-03-31, or a time")] = ""
    until: Annotated[_Text, Meta(description="the last day, or a time")] = ""
    search: Annotated[_Text, Meta(description="words in the summary")] = ""

    def __post_init__(self) -> None:
        self._period()

    def condition(self) -> Q:
        exact = {"topic": self.topic, "action": self.action.strip()}
        found = Q(**{name: value for name, value in exact.items() if value}) & self._period()
        if trace := self.trace.strip():
            # An act on several traces lists them in its details.
            found &= Q(trace__startswith=trace) | Q(trace="", details__icontains=f'"{trace}')
        if self.person.strip():
            user_id = _id_of(self.person.strip())
            found &= Q(user=user_id) | _about(user_id) if user_id else Q(pk__in=[])
        for word in self.search.split():
            user_id, in_summary = _id_of(word), Q(summary__icontains=word)
            found &= in_summary | _about(user_id) if user_id else in_summary
        return found

    def _period(self) -> Q:
        period = Q(at__gte=_moment("since", self.since)) if self.since else Q()
        if self.until:
            is_day = len(self.until) <= _DAY_LENGTH
            whole = timedelta(days=1) if is_day else timedelta(microseconds=1)
            period &= Q(at__lt=_moment("until", self.until, later_by=whole))
        return period


def _moment(name: str, text: str, later_by: timedelta = timedelta()) -> datetime:
    """With no zone of its own, it is in the reader's, where a day can have 23 or 25 hours."""
    with suppress(ValueError):
        moment = datetime.fromisoformat(text)
        if 1900 < moment.year < 9000:
            moment += later_by
            return (moment if moment.tzinfo else timezone.make_aware(moment)).astimezone(UTC)
    raise ValueError(f"{name}: Expected a day such as 2024-03-31, or 2024-03-31T14:05")


def _id_of(username: str) -> int | None:
    named = User.objects.filter(username__iexact=User.normalize_username(username))
    return named.values_list("pk", flat=True).first()


def _about(user_id: int) -> Q:
    # The first test is the cheap one.
    return Q(summary__contains=PERSON) & Q(details__person_id=user_id)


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
    """Yield each batch, newest first, with the id below which the walk goes on, or None.

    It reads windows of ids, so that no one query is long.
    """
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


FileFormat = Literal["csv", "jsonl"]
CONTENT_TYPES = {"csv": "text/csv; charset=utf-8", "jsonl": "application/x-ndjson"}


class DownloadQuery(EventFilter, kw_only=True):
    format: Annotated[FileFormat, Meta(description="default: jsonl")] = "jsonl"


def response_for(project: Project, query: DownloadQuery) -> StreamingHttpResponse:
    name = f"{project.slug}-trail.{query.format}"
    headers = {
        "Content-Type": CONTENT_TYPES[query.format],
        "Content-Disposition": content_disposition_header(True, name),
        "X-Accel-Buffering": "no",
    }
    return StreamingHttpResponse(chunks_of(project, query), headers=headers)


def chunks_of(project: Project | None, query: DownloadQuery) -> Iterator[bytes]:
    write = _as_csv if query.format == "csv" else _as_json_lines
    summary = f"Exported the audit trail as {query.format}."
    filters = {name: value for name, value in asdict(query).items() if value and name != "format"}
    note = partial(
        record, project, "exports", "trail_exported", summary, format=query.format, options=filters
    )
    return recorded_when_read(read_ahead(_in_snapshot(write(batches_of(project, query)))), note)


def _in_snapshot(chunks: Iterator[bytes]) -> Generator[bytes]:
    with read_snapshot():
        yield from chunks


def _as_json_lines(batches: Iterable[list[Entry]]) -> Iterator[bytes]:
    return map(msgspec.json.Encoder().encode_lines, batches)


def _as_csv(batches: Iterable[list[Entry]]) -> Iterator[bytes]:
    yield BYTE_ORDER_MARK + csv_line(Entry.__struct_fields__)
    for batch in batches:
        yield b"".join(map(_row, batch))


def _row(entry: Entry) -> bytes:
    details = msgspec.json.encode(entry.details).decode() if entry.details else ""
    return csv_line((asdict(entry) | {"at": entry.at.isoformat(), "details": details}).values())
