"""Take a person from practice through the entry test to work, and pause them if they slip."""

from typing import Any, Literal

from django.db.models import Max, QuerySet
from django.utils import timezone
from msgspec import Struct

from annotate import trail
from annotate.compiling import compiled_once
from annotate.db import writing
from annotate.labelling import cases, gold
from annotate.models import Annotator, Assignment
from training.quality.screening import is_surely_below

Stage, State = Annotator.Stage, Assignment.State

_PENDING = (State.OPEN, State.RESERVED)


class Exercise(Struct):
    """This is trace `number` of at most `of`, in practice or in a try of the entry test."""

    kind: Literal["practice", "test"]
    number: int
    of: int


def lock(annotator: Annotator) -> None:
    """Keep their other requests out until the transaction ends, and read their stage afresh."""
    vars(annotator).update(_locked(annotator.pk)[0])


@compiled_once
def _locked(annotator_id: int) -> Any:
    fields = ("stage", "stage_before", "failed_tries", "judged_after")
    return Annotator.objects.select_for_update(no_key=True).filter(pk=annotator_id).values(*fields)


def next_exercise(annotator: Annotator) -> str | None:
    """Move a newcomer on as far as they have earned, and return the purpose of their next trace.

    The caller holds the person. None also while they have an exercise in hand.
    """
    project = annotator.project
    if not gold.is_tested(annotator):
        move(annotator, Stage.WORKING)
        return None
    if annotator.assignments.filter(state=State.OPEN, purpose__gt="").exists():
        return None
    left = gold.unseen(annotator).count()
    if annotator.stage == Stage.PRACTICE:
        done = _had(annotator, Assignment.PRACTICE).count()
        # Practice leaves the test the gold that it needs.
        if done < project.practice_traces and left > project.test_traces:
            return Assignment.PRACTICE
        move(annotator, Stage.TEST)
    return _next_in_test(annotator, left)


def after_try(assignment: Assignment) -> None:
    """Call once a try at gold is stored, with no lock held."""
    annotator = assignment.annotator
    with writing():
        lock(annotator)
        if annotator.is_new:
            next_exercise(annotator)
            return
        if annotator.stage != Stage.WORKING or not _pause_if_below_mark(annotator):
            return
    cases.refresh_work_of(annotator)


def exercise_of(assignment: Assignment) -> Exercise | None:
    if not assignment.is_exercise:
        return None
    annotator, project = assignment.annotator, assignment.annotator.project
    earlier = _had(annotator, assignment.purpose).filter(pk__lt=assignment.pk)
    number = 1 + earlier.exclude(purpose=Assignment.SCREENING, trace__gold__is_doubted=True).count()
    left = gold.unseen(annotator).count()
    if assignment.purpose == Assignment.PRACTICE:
        most = min(project.practice_traces, number + left - project.test_traces)
        return Exercise("practice", number, max(number, most))
    return Exercise("test", number, max(number, min(project.test_traces, number + left)))


def awaits_gold(annotator: Annotator) -> bool:
    """Whether too little gold is left for a try at the entry test that could be marked."""
    tries = _had(annotator, Assignment.SCREENING)
    if (
        annotator.stage != Stage.TEST
        or _marks(annotator)
        or tries.filter(state=State.OPEN).exists()
    ):
        return False
    needed = annotator.project.test_traces if annotator.failed_tries else int(tries.exists())
    return gold.unseen(annotator).count() < needed


def move(annotator: Annotator, stage: Annotator.Stage) -> None:
    """Their tries so far are not held against them again. Someone who is stopped holds no trace."""
    annotator.stage = stage
    annotator.judged_after = annotator.assignments.aggregate(last=Max("pk"))["last"] or 0
    annotator.save(update_fields=["stage", "judged_after"])
    if annotator.is_stopped:
        annotator.assignments.filter(state__in=_PENDING).update(expires_at=timezone.now())


def _had(annotator: Annotator, purpose: str) -> QuerySet[Assignment]:
    return annotator.assignments.filter(purpose=purpose, pk__gt=annotator.judged_after)


def _marks(annotator: Annotator) -> list[bool]:
    """Of this try at the test. A skip or a give-up is a miss, or people could pick and choose."""
    trusted = gold.in_use(annotator.project).values("pk")
    tries = _had(annotator, Assignment.SCREENING).filter(trace__in=trusted)
    return list(map(bool, tries.exclude(state=State.OPEN).values_list("is_right", flat=True)))


def _next_in_test(annotator: Annotator, left: int) -> str | None:
    """Short of gold, a first try is shorter or is waived. A second waits for a full set."""
    length, marks = annotator.project.test_traces, _marks(annotator)
    if length and awaits_gold(annotator):
        return None
    if not length or not (marks or left):
        move(annotator, Stage.WORKING)
        return None
    if len(marks) < length and left:
        return Assignment.SCREENING
    _mark_test(annotator, marks)
    return _next_in_test(annotator, left) if annotator.stage == Stage.TEST else None


def _mark_test(annotator: Annotator, marks: list[bool]) -> None:
    project, last = annotator.project, _had(annotator, Assignment.SCREENING).latest("pk")
    has_passed = sum(marks) / len(marks) >= project.pass_mark
    annotator.test_result = [sum(marks), len(marks)]
    annotator.failed_tries += not has_passed
    annotator.save(update_fields=["test_result", "failed_tries"])
    can_retry = annotator.failed_tries < project.test_tries
    move(annotator, Stage.WORKING if has_passed else Stage.TEST if can_retry else Stage.FAILED)
    Assignment.objects.filter(pk=last.pk).update(is_unread=True)
    said = "passed" if has_passed else "failed"
    summary = f"{{person}} {said} the entry test, with {sum(marks)} of {len(marks)} right."
    trail.record(project, "roles", f"test_{said}", summary, about=annotator.user, automatic=True)


def _pause_if_below_mark(annotator: Annotator) -> bool:
    project = annotator.project
    tries = gold.counted_tries().filter(annotator=annotator, pk__gt=annotator.judged_after)
    marks = list(tries.values_list("is_right", flat=True))
    if not is_surely_below(marks.count(True), len(marks), project.pass_mark):
        return False
    move(annotator, Stage.PAUSED)
    summary = f"Paused {{person}}, who got {marks.count(True)} of {len(marks)} gold traces right."
    trail.record(project, "roles", "paused", summary, about=annotator.user, automatic=True)
    return True
