"""A reviewer's last word on a trace. The annotations that it overrules stay."""

from typing import Annotated, Any, Literal, cast

import msgspec
from django.utils import timezone
from msgspec import Meta, Struct

from annotate import labels, trail
from annotate.db import writing
from annotate.errors import ConflictError, InvalidError
from annotate.formats.ratings import lasting_error, marks_in
from annotate.formats.records import Mode, Ratings, StepNote
from annotate.labelling import cases, feedback, queue, sample, slots
from annotate.labelling.work import MAX_TEXT, Work, checked, finished, fitting_modes, notes_to_store
from annotate.labels.stored import standing_by_trace
from annotate.models import Annotation, Annotator, Assignment, Gold, ReviewCase, Trace, User


class NewRuling(Struct, forbid_unknown_fields=True):
    """`ratings` and `notes` are as in a submission. The trace's annotators see the `reason`."""

    ratings: list[Any] = []
    finish: Literal["complete", "bad_problem"] = "complete"
    notes: list[StepNote] = []
    reason: Annotated[str, Meta(max_length=MAX_TEXT)] = ""
    gold: Annotated[bool, Meta(description="make it gold too, with the reason to explain it")] = (
        False
    )
    replaces: Annotated[
        int | None,
        Meta(description="the case's `ruling`, or 0 for none; if that has changed, it is refused"),
    ] = None


def rule(trace: Trace, user: User, asked: NewRuling) -> Annotation:
    steps = trace.text.steps
    if not trace.rateable_steps:
        raise InvalidError("This trace has no step to rate, so there is nothing to rule on.")
    work = checked(Work(asked.ratings, asked.finish, asked.notes), steps)
    modes = fitting_modes(work, steps, {cast(Mode, trace.project.mode)})
    ratings, mode, _ = finished(work, steps, modes, None)
    reviewer = reviewer_for(user, trace)
    with writing():
        slots.lock(trace.pk)
        if Gold.objects.filter(trace=trace).exists():
            raise ConflictError("This trace is gold. Change its key, or make it ordinary first.")
        if asked.replaces not in (None, standing_id(trace)):
            raise ConflictError("Someone has ruled on this trace meanwhile. Open it again.")
        if sample.under_audit(trace.pk).exists() and not trace.cases.exists():
            raise ConflictError(
                "This trace is in the sample of an audit, which rulings on chosen traces would "
                "tilt. Rule on it once the audit has ended."
            )
        notes = notes_to_store(work.notes, ratings)
        return store(trace, reviewer, ratings, asked.reason, mode, asked.finish, notes)


def reviewer_for(user: User, trace: Trace) -> Annotator:
    reviewer = queue.annotator_for(user, trace.project)
    if reviewer.stage == Annotator.Stage.SET_ASIDE:
        raise ConflictError("Your work in this project is set aside, so you cannot rule.")
    return reviewer


def standing_id(trace: Trace) -> int:
    return feedback.rulings().filter(trace=trace).values_list("pk", flat=True).last() or 0


def store(
    trace: Trace,
    reviewer: Annotator,
    ratings: Ratings,
    reason: str,
    mode: Mode = "first_error",
    finish: str = "complete",
    notes: list[StepNote] | None = None,
) -> Annotation:
    """The caller holds the trace. What its annotators saw has reached the reviewer through them."""
    project, now, standing = trace.project, timezone.now(), standing_by_trace([trace.pk])[trace.pk]
    disputing = trace.cases.filter(reason=ReviewCase.Reason.DISPUTED)
    seen = {source for each in standing for source in each.suggested_by}
    seen.update(disputing.values_list("detail", flat=True))
    said = labels.opinions(standing)
    feedback.rulings().filter(trace=trace).update(superseded_at=now)
    ruling = Annotation.objects.create(
        project=project,
        trace=trace,
        annotator=reviewer,
        purpose="ruling",
        ratings=ratings,
        first_error=lasting_error(ratings, marks_in(notes or [], len(ratings))),
        rated_steps=len(ratings) - ratings.count(None),
        finish=finish,
        notes=msgspec.to_builtins(notes or []),
        comment=reason.replace("\r\n", "\n").strip(),
        mode=mode,
        suggested_by=sorted(seen) or None,
        blind=bool(said) and not seen and all(each.blind for each in said),
        guidelines_version=project.guidelines_version,
        made_at=now,
    )
    slots.recount([trace.pk])
    cases.refresh_held(project, [trace.pk])
    _tell_annotators(ruling)
    trail.record(project, "labels", "ruled", f"Ruled: {ruling.verdict}.", trace=trace.digest)
    return ruling


def _tell_annotators(ruling: Annotation) -> None:
    """Those who were simply right can look it up, and are not interrupted."""
    theirs = Annotation.objects.filter(trace=ruling.trace_id, superseded_at=None, purpose="")
    told = [
        each.pk
        for each in theirs.exclude(annotator=ruling.annotator_id)
        if ruling.comment or each.verdict != ruling.verdict
    ]
    Assignment.objects.filter(annotations__in=told).update(is_unread=True)
