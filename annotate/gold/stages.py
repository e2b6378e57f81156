"""Move an annotator from practice through the qualification test to work, or to a pause.

The stage is derived from their answers, so a corrected key or a changed setting moves it too.
Only a reviewer's pause or setting aside lasts until a reviewer ends it.
"""

from django.db.models import Max
from django.utils import timezone

from annotate import audit_log, sql
from annotate.acceptance import sample
from annotate.db import write_transaction
from annotate.errors import ConflictError
from annotate.gold import qualification, scoring
from annotate.gold.pausing import (
    PausedError,
    held_work,
    hold_or_release_work,
    refuse_if_stopped,
    why_pause,
)
from annotate.gold.qualification import QualificationTest
from annotate.models import Annotator, Assignment, Project
from annotate.queue import slots
from annotate.review import cases

Stage, State = Annotator.Stage, Assignment.State

# The fields that make up an annotator's stage.
FIELDS = (
    "stage",
    "stage_before",
    "is_paused_by_gold",
    "is_test_waived",
    "failed_tries",
    "test_result",
    "judged_after",
    "judged_since",
)


def lock(annotator: Annotator) -> None:
    """Lock the annotator until the transaction ends, and reload their stage."""
    sql.lock_and_refresh(annotator, FIELDS)


def check_may_answer(assignment: Assignment) -> None:
    """Refuse work from someone who may not give it. The caller has locked the annotator."""
    annotator = assignment.annotator
    refuse_if_stopped(annotator)
    if assignment.purpose == Assignment.QUALIFICATION:
        is_current = annotator.assignments.filter(test_try=None, pk__gt=annotator.judged_after)
        if not is_current.filter(pk=assignment.pk).exists():
            raise ConflictError(
                "This try at the qualification test is over, so its answers cannot change."
            )
    elif annotator.is_new and not assignment.is_exercise and not _may_finish(assignment):
        raise PausedError(
            "Your other work here waits until you have passed the qualification test."
        )


def _may_finish(assignment: Assignment) -> bool:
    """Someone who is called to the test can finish the trace on their screen, and no more."""
    annotator = assignment.annotator
    is_in_question = annotator.test_result or held_work(annotator).exists()
    return assignment.is_pending and not is_in_question


def next_exercise(annotator: Annotator) -> str | None:
    """Return the purpose of a newcomer's next trace. None while the last one awaits its mark."""
    test = qualification.progress_of(annotator)
    if test.has_open_exercise:
        return None
    if annotator.stage == Stage.PRACTICE:
        return Assignment.PRACTICE if test.is_practice_due else None
    return None if test.is_attempt_over or test.awaits_gold else Assignment.QUALIFICATION


def assess(annotator: Annotator) -> None:
    """Move them to the stage that they have earned. Call it outside a transaction.

    Most calls change nothing, and those lock nothing.
    """
    test = qualification.progress_of(annotator)
    is_settled = not test.is_attempt_over and test.result == (annotator.test_result or None)
    if is_settled and _due_stage(test) == annotator.stage:
        return
    with write_transaction():
        annotator.project.lock()
        lock(annotator)
        was_stopped = annotator.is_stopped or held_work(annotator).exists()
        _assess_locked(annotator)
    if was_stopped or annotator.is_stopped:
        refresh_cases_and_audits(annotator)


def assess_everyone(project: Project) -> None:
    """Call when a key, the gold in use or a setting may have changed."""
    for annotator in scoring.tested_annotators(project):
        annotator.project = project
        assess(annotator)


def move(annotator: Annotator, stage: Annotator.Stage) -> None:
    """Set the stage. The caller has locked the project and the annotator."""
    # Traces come before their annotations and assignments, or this would deadlock with a ruling.
    slots.lock_among(annotator.annotations.values("trace"))
    annotator.stage = stage
    annotator.save(update_fields=["stage"])
    if annotator.is_stopped:
        annotator.assignments.filter(state__in=Assignment.PENDING).update(expires_at=timezone.now())
    hold_or_release_work(annotator)


def reset_test(annotator: Annotator) -> None:
    """Earlier tries count for nothing. Whoever failed gets one more. The caller saves them."""
    has_failed = annotator.stage == Stage.FAILED
    annotator.failed_tries = annotator.project.test_tries - 1 if has_failed else 0
    over = annotator.assignments.filter(purpose=Assignment.QUALIFICATION).exclude(state=State.OPEN)
    annotator.judged_after = over.aggregate(last=Max("pk"))["last"] or 0
    annotator.test_result, annotator.is_test_waived = None, False


def refresh_cases_and_audits(annotator: Annotator) -> None:
    """Bring up to date what rests on their work. It can be slow, so it takes no lock."""
    cases.refresh_work_of(annotator)
    sample.recheck(annotator.project)


def _assess_locked(annotator: Annotator) -> None:
    test, before = qualification.progress_of(annotator), annotator.stage
    if test.is_attempt_over:
        qualification.finish_attempt(annotator)
        test = qualification.progress_of(annotator)
        _record_attempt(test)
    stage = _due_stage(test)
    annotator.test_result = test.result
    if stage != before and stage == Stage.PAUSED:
        annotator.is_paused_by_gold = True
        _record(annotator, "paused", f"Paused {{person}}, who {why_pause(annotator)}.")
    elif stage != before and (annotator.is_stopped or before == Stage.WORKING):
        summary = f"By the gold and settings as they stand, {{person}} is now: {stage.label}."
        _record(annotator, "reassessed", summary)
    annotator.save(update_fields=["test_result", "is_paused_by_gold"])
    if stage != before:
        move(annotator, stage)


def _due_stage(test: QualificationTest) -> Annotator.Stage:
    annotator, project = test.annotator, test.annotator.project
    stage = Stage(annotator.stage)
    if stage == Stage.SET_ASIDE or (stage == Stage.PAUSED and not annotator.is_paused_by_gold):
        return stage
    if not scoring.is_tested(annotator):
        return Stage.WORKING if annotator.is_new else stage
    if why_pause(annotator):
        return Stage.PAUSED
    if stage == Stage.PRACTICE and (test.has_open_exercise or test.is_practice_due):
        return stage
    if annotator.is_test_waived or test.passed or not project.test_traces:
        return Stage.WORKING
    if not test.tries_left:
        return Stage.FAILED
    if stage == Stage.TEST or test.failures or test.current:
        return Stage.TEST
    # Someone who came before the gold works until there is some.
    if not test.unseen_gold:
        return Stage.WORKING
    return Stage.PRACTICE if test.is_practice_due else Stage.TEST


def _record_attempt(test: QualificationTest) -> None:
    marks, said = test.finished[-1], "passed" if test.passed else "failed"
    summary = f"{{person}} {said} the qualification test, with {sum(marks)} of {len(marks)} right."
    _record(test.annotator, f"test_{said}", summary)


def _record(annotator: Annotator, action: str, summary: str) -> None:
    audit_log.record(
        annotator.project, "roles", action, summary, about=annotator.user, automatic=True
    )
