"""What events are chosen by, on the page, in the API and on the command line."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Annotated

from django.db.models import Q
from django.utils import timezone
from msgspec import Meta, Struct

from annotate.models import User
from annotate.trail.recording import PERSON, Topic

_Text = Annotated[str, Meta(max_length=200, pattern=r"^[^\x00\ud800-\udfff]*$")]
_DAY_LENGTH = len("2024-03-31")


class EventFilter(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """An event must meet every condition."""

    topic: Annotated[Topic | None, Meta(description="only this topic")] = None
    action: Annotated[_Text, Meta(description="such as exported or promoted")] = ""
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
