"""What a person does with an assignment: save a draft, skip it, submit it, revise it."""

import secrets
from typing import NamedTuple, cast

import msgspec
from django.db.models import Q
from django.utils import timezone
from msgspec import Struct
from msgspec.structs import replace

from annotate import audit_log, sql
from annotate.acceptance import sample
from annotate.annotation import hints
from annotate.annotation.validation import (
    AnnotationInput,
    WriteRequest,
    checks_to_store,
    fitting_modes,
    notes_to_store,
    validate_draft,
    validate_submission,
)
from annotate.db import write_transaction
from annotate.errors import ConflictError
from annotate.formats.ratings import lasting_error, marks_in
from annotate.formats.records import Mode, Ratings
from annotate.gold import scoring, stages
from annotate.models import Annotation, Annotator, Assignment, Gold
from annotate.queue import leases, ranking, routing, slots
from annotate.review import cases
from inference.criteria import criteria_in

State = Assignment.State

_GOLD_KINDS = {
    Assignment.PRACTICE: "a practice trace",
    Assignment.QUALIFICATION: "a trace of the qualification test",
    Assignment.GOLD: "a hidden gold trace",
}


class SubmitResult(NamedTuple):
    annotation: Annotation
    is_new: bool


class AssignmentContent(Struct):
    """What an assignment holds. `revision` is 0 until it is submitted."""

    state: str
    revision: int
    work: AnnotationInput
    version: str


class StaleError(ConflictError):
    """A write was refused, because it would replace work that its sender has not seen."""

    def __init__(self, message: str, assignment: Assignment) -> None:
        super().__init__(message)
        self.fields = {"current": content_of(assignment)}


def save_draft(assignment: Assignment, sent: WriteRequest) -> None:
    """Keep unfinished work, and renew the lease. A draft that comes late changes nothing."""
    _check_trace(assignment, sent)
    with write_transaction():
        _lock(assignment)
        if not assignment.is_pending:
            raise StaleError("This trace is already submitted or skipped; that stands.", assignment)
        _keep_draft(assignment, sent)
        assignment.state = State.OPEN
        if not assignment.annotator.is_stopped:
            assignment.expires_at = leases.lease_end(assignment.annotator.project, timezone.now())
        sql.save(assignment, ("draft", "version", "state", "expires_at"))


def skip(assignment: Assignment, sent: WriteRequest) -> None:
    """Hand the trace back for good. Their draft stays, and its notes go to the reviewers."""
    _check_trace(assignment, sent)
    with write_transaction():
        _lock(assignment)
        if assignment.state == State.SUBMITTED:
            raise StaleError(
                "This trace is already submitted, so it cannot be skipped.", assignment
            )
        before = assignment.draft
        if not sent.work.is_blank:
            _keep_draft(assignment, sent)
        if assignment.is_pending or assignment.draft != before:
            _store_notes(assignment)
        assignment.state, assignment.slot = State.SKIPPED, None
        assignment.save(update_fields=["draft", "version", "state", "slot"])
        routing.release_if_done(assignment.annotator.project, assignment.trace_id)
    if assignment.is_exercise:
        stages.assess(assignment.annotator)


def resume(assignment: Assignment, sent: WriteRequest) -> None:
    """Take back a skip. If the trace has gone to someone else, this person's work is extra."""
    _check_trace(assignment, sent)
    with write_transaction():
        _lock(assignment)
        if assignment.state != State.SKIPPED:
            return
        stages.check_may_answer(assignment)
        leases.reopen(assignment)
        if _withdraw_notes(assignment):
            cases.refresh_locked(assignment.annotator.project, [assignment.trace_id])


def submit(assignment: Assignment, sent: WriteRequest) -> SubmitResult:
    """Store the person's annotation once, however often it is sent, and even after the lease."""
    _check_trace(assignment, sent)
    annotation = _build_annotation(assignment, sent)
    with write_transaction():
        _lock(assignment)
        if assignment.state == State.SKIPPED:
            raise StaleError("You skipped this trace, so it cannot be submitted.", assignment)
        if assignment.state == State.SUBMITTED:
            revisions = assignment.annotations.order_by("-revision")
            # A sender that gives `based_on` is told if the work has been revised since.
            for earlier in revisions if sent.based_on is None else revisions[:1]:
                if _same_content(earlier, annotation):
                    return SubmitResult(earlier, is_new=False)
            raise StaleError(
                "This trace is already submitted with other ratings. Revise it to change them.",
                assignment,
            )
        stages.check_may_answer(assignment)
        _check_base(assignment, sent)
        _store(assignment, annotation, sent)
    return _update_quality(assignment, annotation)


def revise(assignment: Assignment, sent: WriteRequest) -> SubmitResult:
    """Supersede the assignment's annotation. The earlier one stays as history."""
    _check_trace(assignment, sent)
    annotation = _build_annotation(assignment, sent)
    with write_transaction():
        _lock(assignment)
        earlier = latest_revision(assignment)
        if earlier is None:
            raise ConflictError("There is nothing to revise: this trace is not submitted yet.")
        if _same_content(earlier, annotation):
            return SubmitResult(earlier, is_new=False)
        stages.check_may_answer(assignment)
        _check_revisable(assignment, earlier)
        _check_base(assignment, sent)
        earlier.superseded_at = annotation.made_at
        earlier.save(update_fields=["superseded_at"])
        annotation.revision = earlier.revision + 1
        if annotation.active_ms is None:
            annotation.active_ms = earlier.active_ms
        _store(assignment, annotation, sent)
    return _update_quality(assignment, annotation)


def latest_revision(assignment: Assignment) -> Annotation | None:
    return assignment.annotations.order_by("-revision").first()


def content_of(assignment: Assignment) -> AssignmentContent:
    """Return the draft or the standing annotation."""
    annotation = latest_revision(assignment) if assignment.state == State.SUBMITTED else None
    if annotation is None:
        draft = msgspec.convert(assignment.draft or {}, AnnotationInput)
        return AssignmentContent(assignment.state, 0, draft, assignment.version)
    # "Complete" says that the person did what was asked, which in focus is one step.
    finish = "complete" if annotation.finish == "partial" else annotation.finish
    sent = {name: getattr(annotation, name) for name in AnnotationInput.__struct_fields__}
    sent |= {"finish": finish, "checks": annotation.checks or []}
    work = msgspec.convert(sent, AnnotationInput)
    return AssignmentContent(assignment.state, annotation.revision, work, assignment.version)


def _lock(assignment: Assignment) -> None:
    stages.lock(assignment.annotator)
    slots.lock_assignment(assignment)


def _check_trace(assignment: Assignment, sent: WriteRequest) -> None:
    """Refuse work that names another trace. After a restore, an assignment's id can be reused."""
    if sent.trace not in (None, assignment.trace.digest):
        raise ConflictError(
            f"This work is for trace {sent.trace}, but assignment {assignment.pk} is another trace."
        )


def _check_base(assignment: Assignment, sent: WriteRequest) -> None:
    """Refuse a write that builds on other work than the assignment holds."""
    if sent.based_on is None or assignment.version in (*sent.based_on, sent.version):
        return
    held = content_of(assignment).work
    if not (
        held.is_blank or held.same_content(validate_draft(sent.work, assignment.trace.text.steps))
    ):
        raise StaleError("This trace was changed in another tab or browser.", assignment)


def _keep_draft(assignment: Assignment, sent: WriteRequest) -> None:
    _check_base(assignment, sent)
    assignment.draft = msgspec.to_builtins(validate_draft(sent.work, assignment.trace.text.steps))
    assignment.version = _version_of(sent)


def _version_of(sent: WriteRequest) -> str:
    return sent.version or secrets.token_hex(8)


def _store_notes(assignment: Assignment) -> None:
    """Store a skipped trace's notes as an annotation with no ratings, which does not vote."""
    draft, project = (
        msgspec.convert(assignment.draft or {}, AnnotationInput),
        assignment.annotator.project,
    )
    unrated: Ratings = [None] * len(assignment.trace.text.steps)
    # Only comments and flags are kept, for the reviewers.
    plain = [replace(note.without_error(), alternatives=[]) for note in draft.notes]
    notes = notes_to_store(plain, unrated)
    if not (notes or draft.comment):
        return
    _withdraw_notes(assignment)
    annotator, now = assignment.annotator, timezone.now()
    Annotation.objects.create(
        project=project,
        trace_id=assignment.trace_id,
        annotator_id=assignment.annotator_id,
        ratings=unrated,
        rated_steps=0,
        finish="give_up",
        notes=msgspec.to_builtins(notes),
        reports_split=any(note.bad_split for note in notes),
        comment=draft.comment,
        purpose=assignment.purpose,
        guidelines_version=project.guidelines_version,
        made_at=now,
        superseded_at=now if annotator.is_stopped else None,
        is_set_aside=annotator.is_stopped,
        is_held=annotator.stage in Annotator.HELD,
    )
    cases.refresh_locked(project, [assignment.trace_id])
    summary = "Skipped the trace, and left a note."
    audit_log.record(project, "labels", "skipped", summary, trace=assignment.trace.digest)


def _withdraw_notes(assignment: Assignment) -> int:
    notes = Annotation.objects.filter(
        Annotation.SKIP_NOTE,
        Q(superseded_at=None) | Q(is_set_aside=True),
        trace=assignment.trace_id,
        annotator=assignment.annotator_id,
    )
    return notes.update(superseded_at=timezone.now(), is_set_aside=False, is_held=False)


def _build_annotation(assignment: Assignment, sent: WriteRequest) -> Annotation:
    project, steps = assignment.annotator.project, assignment.trace.text.steps
    work = validate_draft(sent.work, steps)
    # The project's mode may have changed since the trace was handed out. Either will do.
    modes = fitting_modes(work, steps, cast(set[Mode], {assignment.mode, project.mode}))
    focus = assignment.pointed_step if assignment.is_focused else None
    ratings, mode, finish = validate_submission(work, steps, modes, focus)
    notes = notes_to_store(work.notes, ratings)
    checks = checks_to_store(work.checks, criteria_in(project.checklist)) if work.checks else None
    sources = hints.sources_seen(assignment)
    return Annotation(
        project=project,
        trace_id=assignment.trace_id,
        annotator_id=assignment.annotator_id,
        assignment=assignment,
        ratings=ratings,
        first_error=lasting_error(ratings, marks_in(notes, len(ratings))),
        rated_steps=len(ratings) - ratings.count(None),
        finish=finish,
        notes=msgspec.to_builtins(notes),
        checks=msgspec.to_builtins(checks),
        reports_split=any(note.bad_split for note in notes),
        comment=work.comment,
        active_ms=work.active_ms,
        mode=mode,
        blind=assignment.is_blind and not (assignment.purpose or sources),
        purpose=assignment.purpose,
        suggested_by=sources or None,
        guidelines_version=project.guidelines_version,
        made_at=timezone.now(),
    )


def _check_revisable(assignment: Assignment, earlier: Annotation) -> None:
    """Refuse once the annotator has seen the answer, which they could copy."""
    if earlier.is_set_aside:
        raise ConflictError("Your work in this project is set aside, so it cannot be revised.")
    if assignment.purpose == Assignment.PRACTICE:
        raise ConflictError("This was practice, and its answer is out, so it cannot be revised.")
    if (
        not assignment.purpose
        and cases.current_rulings().filter(trace=assignment.trace_id).exists()
    ):
        raise ConflictError("A reviewer has ruled on this trace, so it cannot be revised.")


def _store(assignment: Assignment, annotation: Annotation, sent: WriteRequest) -> None:
    sql.save(annotation)
    assignment.version = _version_of(sent)
    assignment.state, assignment.draft, assignment.mode = State.SUBMITTED, None, annotation.mode
    if annotation.finish not in slots.OPINIONS:
        assignment.slot = None
    sql.save(assignment, ("state", "draft", "version", "mode", "slot"))
    if assignment.purpose:
        scoring.score(assignment, annotation)
    else:
        slots.recount([assignment.trace_id])
        routing.release_if_done(annotation.project, assignment.trace_id)
        ranking.after_submission(assignment, annotation.finish)
        cases.after_submission(assignment, annotation)
    action = "revised" if annotation.revision > 1 else "submitted"
    what = _GOLD_KINDS.get(assignment.purpose, "an annotation")
    summary = f"{action.capitalize()} {what}: {annotation.verdict}."
    audit_log.record(annotation.project, "labels", action, summary, trace=assignment.trace.digest)


def _update_quality(assignment: Assignment, annotation: Annotation) -> SubmitResult:
    if not assignment.purpose:
        sample.recheck_after(annotation)
    elif Gold.objects.filter(pk=assignment.trace_id, is_flagged=True).exists():
        # This miss may have flagged the key, which then counts against no one.
        stages.assess_everyone(annotation.project)
    else:
        stages.assess(assignment.annotator)
    return SubmitResult(annotation, is_new=True)


def _same_content(one: Annotation, other: Annotation) -> bool:
    content = ("ratings", "finish", "notes", "comment")
    is_same = all(getattr(one, name) == getattr(other, name) for name in content)
    return is_same and _answers_in(one) == _answers_in(other)


def _answers_in(annotation: Annotation) -> set[tuple[int | None, str, bool]]:
    """Return the checklist's answers without their weights, which may change before a retry."""
    return {(each["step"], each["criterion"], each["met"]) for each in annotation.checks or ()}
