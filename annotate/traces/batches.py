"""Send a selection of traces to named people, and take it back."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Annotated, Literal

from django.db.models import Case, Exists, OuterRef, Q, QuerySet, Value, When
from django.utils import timezone
from msgspec import Meta, Struct

from annotate import audit_log, sql
from annotate.db import refresh_statistics, write_transaction
from annotate.errors import ConflictError, InvalidError
from annotate.models import (
    Annotator,
    Assignment,
    PoolEntry,
    Project,
    Recipient,
    SentTrace,
    Trace,
    TraceBatch,
    User,
)
from annotate.queue import draws, ranking, rebuild, routing, slots
from annotate.traces.search import Filter, Selection, batch_numbered
from annotate.words import pluralize

LONGEST_NAME, LONGEST_NOTE, MOST_PEOPLE = 100, 2000, 500
_PAGE = 1000
_STORABLE = r"^[^\x00\ud800-\udfff]*$"
_Username = Annotated[str, Meta(max_length=150, pattern=_STORABLE)]

LeftOut = Literal["archived", "gold", "empty", "accepted", "labelled", "already_sent", "seen"]
_WHY_LEFT_OUT: dict[LeftOut, str] = {
    "archived": "in the archive",
    "gold": "used as gold",
    "empty": "with no step to rate",
    "accepted": "with an accepted machine label",
    "labelled": "labelled already",
    "already_sent": "waiting in another batch",
    "seen": "labelled or skipped already by everyone named",
}


class SendOptions(Struct, kw_only=True, forbid_unknown_fields=True):
    """An empty `where` means every trace. The people see the name and the note."""

    people: Annotated[list[_Username], Meta(max_length=MOST_PEOPLE, description="Their usernames.")]
    where: Filter
    name: Annotated[str, Meta(max_length=LONGEST_NAME, pattern=_STORABLE)] = ""
    note: Annotated[str, Meta(max_length=LONGEST_NOTE, pattern=_STORABLE)] = ""
    dry_run: bool = False


class SendReport(Struct):
    """`batch` is null in a dry run. `in_hand` counts the sent traces that others have open."""

    batch: int | None = None
    sent: int = 0
    left_out: dict[LeftOut, int] = {}
    in_hand: int = 0
    notes: list[str] = []

    def summary(self) -> str:
        traces = pluralize(self.sent, "trace")
        return f"Sent {traces}, as batch {self.batch}." if self.batch else f"{traces} can be sent."

    def why_left_out(self) -> str:
        parts = (f"{count:,} {_WHY_LEFT_OUT[why]}" for why, count in self.left_out.items())
        return f"Left out: {', '.join(parts)}." if self.left_out else ""


class TakenBack(Struct):
    """How many unfinished traces went back to the ordinary queue."""

    returned: int

    def summary(self) -> str:
        return (
            f"The batch is taken back. {pluralize(self.returned, 'trace')} went back to the queue."
        )


def members_of(project: Project) -> QuerySet[User]:
    """A site admin is a researcher in every project."""
    is_member = Q(is_admin=True) | Q(pk__in=project.memberships.values("user"))
    return User.objects.filter(is_member, is_active=True)


def stopped_users(project: Project) -> set[int]:
    stopped = project.annotators.filter(stage__in=Annotator.STOPPED, user__isnull=False)
    return set(stopped.values_list("user", flat=True))


# Sending


def preview(
    project: Project, where: Filter, people: Sequence[User] = (), newest_id: int | None = None
) -> SendReport:
    report = SendReport()
    for ids in _pages(project, where, newest_id):
        _sendable(project, ids, people, report)
    report.notes = _notes(project, people, report)
    return report


def send(
    project: Project, asked: SendOptions, sender: User | None = None, newest_id: int | None = None
) -> SendReport:
    """Send a page of traces to a transaction. Any that arrived after `newest_id` is left alone."""
    people = _people_named(project, asked.people)
    if asked.dry_run:
        return preview(project, asked.where, people, newest_id)
    report, batch = SendReport(), None
    for ids in _pages(project, asked.where, newest_id):
        with write_transaction():
            project.lock()
            if batch and batch_numbered(project, batch.pk).taken_back_at:
                break
            (slots.recount_among if rebuild.is_recounting(project) else slots.lock_among)(ids)
            if sendable := _sendable(project, ids, people, report):
                batch = batch or _create(project, asked, people, sender)
                _add(batch, sendable)
                summary = f"Put {pluralize(len(sendable), 'trace')} in batch {batch.pk}."
                audit_log.record(
                    project, "labels", "traces_sent", summary, batch=batch.pk, where=asked.where
                )
    if batch is None:
        why = report.why_left_out() or "No trace matches the selection."
        raise ConflictError(f"Nothing was sent. {why}")
    if report.sent > _PAGE:
        refresh_statistics(SentTrace, Trace)
    report.batch, report.notes = batch.pk, _notes(project, people, report)
    return report


def follow_resplit(old: Trace, new_id: int) -> None:
    """The new split goes to the same people. The caller has locked the project."""
    standing = old.sendings.filter(batch__taken_back_at=None).order_by("pk")
    if (sent := standing.last()) and Trace.objects.filter(~ranking.IS_SENT, pk=new_id).exists():
        sent.batch.sent.filter(trace=new_id).delete()
        _add(sent.batch, [new_id])
        routing.release_if_done(sent.batch.project, new_id)


def _people_named(project: Project, names: Sequence[str]) -> list[User]:
    members, stopped, people = members_of(project), stopped_users(project), {}
    for name in names:
        if (user := members.filter(username__iexact=name.strip()).first()) is None:
            raise InvalidError(f"“{name}” is not a member of this project. Add them first.")
        if user.pk in stopped:
            raise ConflictError(
                f"{user.username} is paused or set aside, and so is handed no traces. "
                "Let them work again first."
            )
        people[user.pk] = user
    if not people:
        raise InvalidError("Name at least one person to send the traces to.")
    return list(people.values())


def _pages(project: Project, where: Filter, newest_id: int | None) -> Iterator[Sequence[int]]:
    for found in Selection(project, where).windows():
        if ids := [pk for pk in found.ids if newest_id is None or pk <= newest_id]:
            yield from filter(None, ranking.transaction_batches(ids))


def _sendable(
    project: Project, ids: Sequence[int], people: Sequence[User], report: SendReport
) -> list[int]:
    """Return those that can be sent, and count all of them in the report."""
    accepted = PoolEntry.objects.filter(PoolEntry.ACCEPTED, trace=OuterRef("pk"))
    obstacle = Case(
        When(is_archived=True, then=Value("archived")),
        When(gold__isnull=False, then=Value("gold")),
        When(rateable_steps=0, then=Value("empty")),
        When(Exists(accepted), annotations_needed=0, then=Value("accepted")),
        When(annotations_needed=0, then=Value("labelled")),
        When(ranking.IS_SENT, then=Value("already_sent")),
    )
    obstacles = dict(Trace.objects.filter(pk__among=ids).values_list("pk", obstacle))
    handed_out = Assignment.objects.filter(trace__among=[p for p in obstacles if not obstacles[p]])
    named, now, had, in_hand = {each.pk for each in people}, timezone.now(), Counter[int](), set()
    rows = handed_out.annotate(is_over=routing.IS_OVER).values_list(
        "trace", "annotator__user", "state", "expires_at", "is_over"
    )
    for pk, user, state, expires_at, is_over in rows:
        if user in named:
            had[pk] += is_over
        elif state in Assignment.PENDING and expires_at > now and not is_over:
            in_hand.add(pk)
    obstacles |= {pk: "seen" for pk, count in had.items() if count == len(named)}
    for why in filter(None, obstacles.values()):
        report.left_out[why] = report.left_out.get(why, 0) + 1
    sendable = sorted(pk for pk, why in obstacles.items() if not why)
    report.sent += len(sendable)
    report.in_hand += len(in_hand.intersection(sendable))
    return sendable


def _create(
    project: Project, asked: SendOptions, people: Sequence[User], sender: User | None
) -> TraceBatch:
    batch = project.trace_batches.create(
        sender=sender, name=asked.name.strip(), note=asked.note.strip()
    )
    Recipient.objects.bulk_create(Recipient(batch=batch, user=each) for each in people)
    project.has_batches = True
    project.save(update_fields=["has_batches"])
    for each in people:
        summary = f"Sent batch {batch.pk} to {{person}}."
        audit_log.record(
            project, "labels", "batch_sent", summary, about=each, batch=batch.pk, name=batch.name
        )
    return batch


def _add(batch: TraceBatch, ids: Sequence[int]) -> None:
    sql.insert(SentTrace, [{"batch_id": batch.pk, "trace_id": pk} for pk in ids])
    ranking.move_to_batch(batch.project, batch.pk, ids)
    # An audit that is ending has marked some already, and one in doubt may regain its support.
    PoolEntry.objects.filter(trace__among=ids, is_accepted=True).update(is_accepted=False)


def _notes(project: Project, people: Sequence[User], report: SendReport) -> list[str]:
    notes = [report.why_left_out()] if report.left_out else []
    if not report.sent:
        return notes
    if report.in_hand:
        notes.append(
            f"Someone else has {pluralize(report.in_hand, 'trace')} open, and can still submit "
            "that work."
        )
    if 0 < len(people) < project.overlap:
        notes.append(
            f"A trace can need {project.overlap} people, and you named {len(people)}. They label "
            "it first, and then it goes to anyone for the opinions that it still needs."
        )
    if project.is_learning:
        notes.append(
            "The target's random start comes first. Until it ends, anyone may be handed any trace."
        )
    elif project.audit_id and project.target_error:
        notes.append(
            "The target's audit is under way, and its sample comes first. That audit can never "
            "accept a trace that is sent now, even if you take it back. If too few of its traces "
            "are left, it ends without accepting any."
        )
    elif project.audit_id:
        notes.append("The audit's sample comes first, and anyone may be handed a trace of it.")
    if draws.is_drawing_blind(project) and report.sent > routing.MAX_WAITING_DRAWS:
        notes.append(
            "If the named people fall behind, others may get a few of these traces as part of the "
            "random blind sample."
        )
    return notes


# Taking back


def take_back(batch: TraceBatch) -> TakenBack:
    """Labels stay. If this is cut off, the batch has fewer traces, and it can be repeated."""
    project, returned = batch.project, 0
    held = batch.sent.filter(ranking.in_batch(batch.pk, "trace__")).order_by("trace")
    ids, after = held.values_list("trace", flat=True), 0
    while True:
        page = list(ids.filter(trace__gt=after)[:_PAGE])
        for part in ranking.transaction_batches(page) if page else ():
            with write_transaction():
                project.lock()
                returned += ranking.return_from_batch(project, batch.pk, part)
        after = page[-1] if page else 0
        if not page and _close(batch):
            return TakenBack(returned)


def _close(batch: TraceBatch) -> bool:
    """Return False if more traces were put in it meanwhile."""
    project = batch.project
    with write_transaction():
        project.lock()
        if batch.sent.filter(ranking.in_batch(batch.pk, "trace__")).exists():
            return False
        standing = project.trace_batches.filter(pk=batch.pk, taken_back_at=None)
        if standing.update(taken_back_at=timezone.now()):
            project.note_label_change()  # a target can now audit these traces
            summary = f"Took back batch {batch.pk}."
            audit_log.record(project, "labels", "batch_taken_back", summary, batch=batch.pk)
    return True
