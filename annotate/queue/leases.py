"""Lease traces to annotators. A lease expires by the clock, and `policy` chooses the trace."""

from collections.abc import Callable, Collection
from datetime import datetime, timedelta
from typing import TypeVar

from django.utils import timezone

from annotate import sql
from annotate.db import write_transaction
from annotate.errors import ConflictError
from annotate.gold import scoring, stages
from annotate.models import Annotator, Assignment, Project, User
from annotate.queue import policy, routing, slots

State = Assignment.State
Stage = Annotator.Stage
T = TypeVar("T")

# A browser that cannot submit goes on to further traces, but it may not drain the queue.
MAX_UNSAVED = 10


def annotator_for(user: User, project: Project) -> Annotator:
    where = "project_id = %s AND user_id = %s"
    if annotator := next(iter(sql.filter_models(Annotator, where, [project.pk, user.pk])), None):
        annotator.project = project
    else:
        # With no gold there is nothing to assess, which would wait for the project's lock.
        first_stage = Stage.PRACTICE if scoring.has_gold(project) else Stage.WORKING
        with write_transaction():
            # An imported export may have brought their pseudonym here before them.
            annotator, is_new = project.annotators.update_or_create(
                name=str(user.pseudonym),
                defaults={"user": user},
                create_defaults={"user": user, "stage": first_stage},
            )
        if not (is_new and first_stage == Stage.WORKING):
            stages.assess(annotator)
    return annotator


def next_assignment(
    annotator: Annotator,
    show: Callable[[Assignment], T],
    *,
    exclude: Collection[int] = (),
    prefetch: bool = False,
) -> T | None:
    """Find the person's unfinished assignment, else lease a trace, else return None.

    Return what `show` makes of it. That runs in the lease's transaction, so that one commit also
    records the suggestions that were shown.

    `exclude` names assignments that the caller has already. With `prefetch` the trace is only
    reserved: its clock has not started, and it goes to anyone who would otherwise be idle.
    """
    if len(exclude) >= MAX_UNSAVED:
        raise ConflictError("Your earlier labels must be saved before more traces are handed out.")
    if annotator.stage != Stage.WORKING or annotator.owes_test:
        stages.assess(annotator)
    rank_before = annotator.queue_rank
    while True:
        with write_transaction():
            stages.lock(annotator)
            if annotator.is_stopped:
                return None
            now = timezone.now()
            # Their unfinished work waits until practice and the test are over.
            pending = [a for a in _pending(annotator) if a.is_exercise or not annotator.is_new]
            if unfinished := [a for a in pending if a.pk not in exclude and _should_resume(a)]:
                return show(_renew(unfinished[0], now))

            if (leased := _claim_reserved(annotator, pending, exclude, now)) is None:
                if (choice := policy.choose(annotator, now, prefetch)) is None:
                    return None
                if (leased := _claim(annotator, choice, now)) is None:
                    continue  # it changed between the search and the lock, as the next will see
            leased.mode = annotator.project.mode
            leased.state = State.RESERVED if prefetch else State.OPEN
            leased.expires_at = lease_end(annotator.project, now)
            sql.save(leased)
            if annotator.queue_rank != rank_before:
                sql.save(annotator, ("queue_rank",))
            shown = show(leased)
        _drop_reservations([each for each in pending if each.pk != leased.pk])
        return shown


def open_reserved(annotator: Annotator, shown: Collection[int]) -> list[int]:
    """Open the reserved assignments among `shown`. Return those that went to someone else."""
    if annotator.is_stopped or not shown:
        return []
    reserved = [a for a in _pending(annotator) if a.pk in shown and a.state == State.RESERVED]
    return [each.pk for each in reserved if not _open(each, State.RESERVED)]


def reopen(assignment: Assignment) -> None:
    """Open a skipped assignment, with a slot if one is free. The caller has locked it."""
    if not _open(assignment, State.SKIPPED):
        assignment.state, assignment.draft = State.OPEN, assignment.draft or {}
        assignment.save(update_fields=["state", "draft"])


def release_all(user: User, project: Project | None = None) -> None:
    """Free the slots of someone who is leaving."""
    held = Assignment.objects.filter(annotator__user=user, state__in=Assignment.PENDING)
    (held.filter(annotator__project=project) if project else held).update(expires_at=timezone.now())


def lease_end(project: Project, now: datetime) -> datetime:
    return now + timedelta(minutes=project.lease_minutes)


def _pending(annotator: Annotator) -> list[Assignment]:
    where = "annotator_id = %s AND state IN ('open', 'reserved') ORDER BY id"
    pending = sql.filter_models(Assignment, where, [annotator.pk])
    for assignment in pending:
        assignment.annotator = annotator
    return pending


def _claim_reserved(
    annotator: Annotator, pending: list[Assignment], exclude: Collection[int], now: datetime
) -> Assignment | None:
    """Claim their prefetched trace. Choosing again instead would reveal which ones are gold."""
    for each in pending:
        is_live = each.expires_at > now and (each.slot is not None or each.purpose)
        if each.state == State.RESERVED and each.pk not in exclude and is_live:
            choice = policy.Choice(each.trace_id, each.reason, purpose=each.purpose)
            return _claim(annotator, choice, now)
    return None


def _claim(annotator: Annotator, choice: policy.Choice, now: datetime) -> Assignment | None:
    """Return an unsaved assignment with its slot, or their earlier reservation. Gold takes none."""
    if choice.purpose:
        slot, own = None, annotator.assignments.filter(trace=choice.trace_id).first()
    else:
        slot, own = slots.find_slot(
            choice.trace_id, annotator.pk, now, take_reserved=choice.take_reserved
        )
        if slot is None:
            return None
    if own and own.state != State.RESERVED:
        return None
    if own is None or own.purpose != choice.purpose:
        own = policy.apply_choice(own or Assignment(), annotator.project, choice)
    own.annotator, own.slot = annotator, slot
    if choice.is_out_of_turn:
        routing.note_out_of_turn(own)
    if choice.draw:
        routing.record_draw(annotator.project, choice.draw)
    return own


def _should_resume(assignment: Assignment) -> bool:
    """A trace that was lost to someone else is worth finishing only if work on it has begun."""
    has_claim = assignment.slot is not None or assignment.draft is not None
    return assignment.state == State.OPEN and (has_claim or bool(assignment.purpose))


def _renew(assignment: Assignment, now: datetime) -> Assignment:
    project = assignment.annotator.project
    assignment.expires_at, assignment.mode = lease_end(project, now), project.mode
    sql.save(assignment, ("expires_at", "mode"))
    return assignment


def _open(assignment: Assignment, expected: State) -> bool:
    """Open an assignment, unless it has left the `expected` state. False if no slot is free.

    Its mode stays, for the person's screen has it already.
    """
    annotator, now = assignment.annotator, timezone.now()
    with write_transaction():
        if slots.lock_assignment(assignment).state != expected:
            return True
        slot = None
        if not assignment.purpose:
            slot, _ = slots.find_slot(assignment.trace_id, annotator.pk, now, take_reserved=True)
            if slot is None:
                return False
        assignment.state, assignment.slot = State.OPEN, slot
        assignment.expires_at = lease_end(annotator.project, now)
        sql.save(assignment, ("state", "slot", "expires_at"))
    return True


def _drop_reservations(assignments: list[Assignment]) -> None:
    """Keep one prefetched trace at most. A transaction of its own avoids locking two traces."""
    if ids := [a.pk for a in assignments if a.state == State.RESERVED and a.slot is not None]:
        with write_transaction():
            Assignment.objects.filter(pk__in=ids, state=State.RESERVED).update(slot=None)
