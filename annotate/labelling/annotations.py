"""Save a draft, submit an annotation, revise it."""

from typing import NamedTuple, cast

import msgspec
from django.utils import timezone

from annotate import trail
from annotate.db import writing
from annotate.errors import ConflictError
from annotate.formats.ratings import lasting_error, marks_in
from annotate.formats.records import Mode
from annotate.labelling import cases, feedback, gold, queue, ranking, slots, stages
from annotate.labelling.work import (
    Work,
    checked,
    checks_to_store,
    finished,
    fitting_modes,
    notes_to_store,
)
from annotate.models import Annotation, Annotator, Assignment
from inference.criteria import criteria_in

State = Assignment.State

_TRIES = {
    Assignment.PRACTICE: "a practice trace",
    Assignment.SCREENING: "a trace of the entry test",
    Assignment.GOLD: "a hidden gold trace",
}


class Outcome(NamedTuple):
    annotation: Annotation
    is_new: bool


def save_draft(assignment: Assignment, work: Work) -> None:
    """Keep unfinished work, and renew the lease. A draft that comes late changes nothing."""
    draft = msgspec.to_builtins(checked(work, assignment.trace.text.steps))
    expires_at = queue.lease_end(assignment.annotator.project, timezone.now())
    with writing():
        pending = Assignment.objects.filter(
            pk=assignment.pk, state__in=(State.OPEN, State.RESERVED)
        )
        if not pending.update(draft=draft, state=State.OPEN, expires_at=expires_at):
            raise ConflictError("This trace is already submitted or skipped; that stands.")


def submit(assignment: Assignment, work: Work) -> Outcome:
    """Store the person's annotation once, however often it is sent, and even after the lease."""
    annotation = _annotation(assignment, work)
    with writing():
        stages.lock(assignment.annotator)
        slots.lock_assignment(assignment)
        if assignment.state == State.SKIPPED:
            raise ConflictError("You skipped this trace, so it cannot be submitted.")
        if assignment.state == State.SUBMITTED:
            for earlier in assignment.annotations.order_by("revision"):
                if _say_the_same(earlier, annotation):
                    return Outcome(earlier, is_new=False)
            raise ConflictError(
                "This trace is already submitted with other ratings. Revise it to change them."
            )
        _store(assignment, annotation)
    return _judged(assignment, annotation)


def revise(assignment: Assignment, work: Work) -> Outcome:
    """Supersede the assignment's annotation. The earlier one stays as history."""
    annotation = _annotation(assignment, work)
    with writing():
        stages.lock(assignment.annotator)
        slots.lock_assignment(assignment)
        earlier = standing(assignment)
        if earlier is None:
            raise ConflictError("There is nothing to revise: this trace is not submitted yet.")
        if _say_the_same(earlier, annotation):
            return Outcome(earlier, is_new=False)
        _check_revisable(assignment, earlier)
        earlier.superseded_at = annotation.made_at
        earlier.save(update_fields=["superseded_at"])
        annotation.revision = earlier.revision + 1
        if annotation.active_ms is None:
            annotation.active_ms = earlier.active_ms
        _store(assignment, annotation)
    return _judged(assignment, annotation)


def standing(assignment: Assignment) -> Annotation | None:
    return assignment.annotations.order_by("-revision").first()


def current_work(assignment: Assignment) -> tuple[Work, int]:
    """Return the draft or the standing annotation, and its revision: 0 before submission."""
    annotation = standing(assignment) if assignment.state == State.SUBMITTED else None
    if annotation is None:
        return msgspec.convert(assignment.draft or {}, Work), 0
    # "Complete" says that the person did what was asked, which in focus is one step.
    finish = "complete" if annotation.finish == "partial" else annotation.finish
    sent = {name: getattr(annotation, name) for name in Work.__struct_fields__}
    sent |= {"finish": finish, "checks": annotation.checks or []}
    return msgspec.convert(sent, Work), annotation.revision


def _annotation(assignment: Assignment, work: Work) -> Annotation:
    project, steps = assignment.annotator.project, assignment.trace.text.steps
    work = checked(work, steps)
    # The project's mode may have changed since the trace was handed out. Either will do.
    modes = fitting_modes(work, steps, cast(set[Mode], {assignment.mode, project.mode}))
    focus = assignment.pointed_step if assignment.is_focused else None
    ratings, mode, finish = finished(work, steps, modes, focus)
    notes = notes_to_store(work.notes, ratings)
    checks = checks_to_store(work.checks, criteria_in(project.checklist)) if work.checks else None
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
        blind=assignment.is_blind and not assignment.purpose,
        purpose=assignment.purpose,
        suggested_by=assignment.shown or None,
        guidelines_version=project.guidelines_version,
        made_at=timezone.now(),
    )


def _check_revisable(assignment: Assignment, earlier: Annotation) -> None:
    """Copying an answer that one has been shown would flatter one's figures."""
    if earlier.is_set_aside:
        raise ConflictError("Your work in this project is set aside, so it cannot be revised.")
    if assignment.annotator.is_stopped:
        raise ConflictError("Your work here is paused, so it cannot be revised for now.")
    if assignment.purpose == Assignment.PRACTICE:
        raise ConflictError("This was practice, and its answer is out, so it cannot be revised.")
    if not assignment.purpose and feedback.rulings().filter(trace=assignment.trace_id).exists():
        raise ConflictError("A reviewer has ruled on this trace, so it cannot be revised.")


def _store(assignment: Assignment, annotation: Annotation) -> None:
    if assignment.annotator.stage == Annotator.Stage.SET_ASIDE:
        annotation.is_set_aside, annotation.superseded_at = True, annotation.made_at
    annotation.save()
    assignment.state, assignment.draft, assignment.mode = State.SUBMITTED, None, annotation.mode
    if annotation.finish not in slots.OPINIONS:
        assignment.slot = None
    assignment.save(update_fields=["state", "draft", "mode", "slot"])
    if assignment.purpose:
        gold.score(assignment, annotation)
    else:
        slots.recount([assignment.trace_id])
        ranking.after_submission(assignment, annotation.finish)
        cases.after_submission(assignment, annotation)
    action = "revised" if annotation.revision > 1 else "submitted"
    what = _TRIES.get(assignment.purpose, "an annotation")
    summary = f"{action.capitalize()} {what}: {annotation.verdict}."
    trail.record(annotation.project, "labels", action, summary, trace=assignment.trace.digest)


def _judged(assignment: Assignment, annotation: Annotation) -> Outcome:
    if assignment.purpose:
        stages.after_try(assignment)
    return Outcome(annotation, is_new=True)


def _say_the_same(one: Annotation, other: Annotation) -> bool:
    content = ("ratings", "finish", "notes", "comment")
    is_same = all(getattr(one, name) == getattr(other, name) for name in content)
    return is_same and _answers_in(one) == _answers_in(other)


def _answers_in(annotation: Annotation) -> set[tuple[int | None, str, bool]]:
    """Not their weights, which may have changed between a submission and its retry."""
    return {(each["step"], each["criterion"], each["met"]) for each in annotation.checks or ()}
