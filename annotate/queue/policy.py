"""Choose a person's next trace: from an audit, the blind set, the ranked queue or the gold."""

import random
from datetime import datetime
from typing import NamedTuple

from annotate import sql
from annotate.annotation import hints
from annotate.gold import scoring, stages
from annotate.models import Annotation, Annotator, Assignment, Project
from annotate.models.suggestions import COMBINED
from annotate.queue import draws, queries
from training.active_learning import RANDOM_SHARE

_UNCERTAIN_STEP = f"""
    SELECT uncertain_step FROM annotate_tracepriority WHERE trace_id = %s AND NOT EXISTS (
        SELECT 1 FROM annotate_suggestionrun
        WHERE project_id = %s AND method = '{COMBINED}' AND NOT is_shown)
"""


class Choice(NamedTuple):
    trace_id: int
    reason: str
    take_reserved: bool = False
    purpose: str = ""
    # The ordinary trace that hidden gold replaces. The gold is shown with the same hints.
    in_place_of: int | None = None


def choose(annotator: Annotator, now: datetime, prefetch: bool) -> Choice | None:
    """Prefer a free trace. Failing that, take one that someone else has only prefetched."""
    # What comes after an exercise depends on how it went, so none is fetched ahead.
    if annotator.is_new and not prefetch and (purpose := stages.next_exercise(annotator)):
        exercise = scoring.in_order(annotator, purpose).first()
        return Choice(exercise.pk, Assignment.BLIND, purpose=purpose) if exercise else None
    if annotator.stage != Annotator.Stage.WORKING:
        return None
    for take_reserved in (False,) if prefetch else (False, True):
        if found := _search(annotator, queries.SlotFilter(now, take_reserved)):
            return _or_gold(annotator, Choice(*found, take_reserved))
    return None


def apply_choice(assignment: Assignment, project: Project, choice: Choice) -> Assignment:
    assignment.trace_id, assignment.reason = choice.trace_id, choice.reason
    assignment.purpose = choice.purpose
    assignment.pointed_step, assignment.is_focused, assignment.shown = None, False, []
    assignment.estimate = None
    if assignment.is_blind:
        return assignment
    ordinary = choice.in_place_of or choice.trace_id
    if choice.in_place_of:
        assignment.shown = hints.sources_in_common(project, choice.trace_id, ordinary)
    # Gold is pointed at only where the trace that it replaces would have been.
    if project.has_estimates and (step := _uncertain_step(project, ordinary)):
        is_gold = choice.in_place_of is not None
        assignment.pointed_step = _uncertain_step(project, choice.trace_id) if is_gold else step
    # A target needs whole labels.
    can_focus = project.focus and not project.target_error
    if assignment.pointed_step and can_focus and choice.reason != Assignment.CHANCE:
        # Whoever comes second reads it whole, or it might never be finished.
        assignment.is_focused = not Annotation.objects.filter(trace=ordinary).exists()
    return assignment


def _uncertain_step(project: Project, trace_id: int) -> int | None:
    rows = sql.fetch_prepared(_UNCERTAIN_STEP, [trace_id, project.pk])
    return rows[0][0] if rows else None


def _or_gold(annotator: Annotator, ordinary: Choice) -> Choice:
    project = annotator.project
    is_golds_turn = random.random() < project.gold_share and scoring.has_gold(project)
    if not (is_golds_turn and scoring.is_tested(annotator)):
        return ordinary
    if (hidden := scoring.substitute_for(ordinary.trace_id, annotator)) is None:
        return ordinary
    return Choice(hidden, ordinary.reason, purpose=Assignment.GOLD, in_place_of=ordinary.trace_id)


def _search(annotator: Annotator, free_slots: queries.SlotFilter) -> tuple[int, str] | None:
    """Return a free trace's id, and the reason for choosing it.

    One random draw comes first, so blind traces are as large a share of the work as of the pool.
    """
    project, drawn = annotator.project, None
    if sampled := queries.first_in_audit(annotator, free_slots):
        return sampled, Assignment.BLIND
    if project.is_learning if project.target_error else draws.has_blind_set(project):
        if (drawn := queries.random_free(annotator, free_slots)) is None:
            return None
        if drawn.is_blind:
            return queries.prefer_second_opinion(drawn, annotator, free_slots), Assignment.BLIND
    reason = project.order
    if project.target_error:
        reason = Project.Order.UNCERTAIN
    elif project.is_led_by_model and not project.has_estimates:
        reason = Project.Order.RANDOM
    elif project.order == Project.Order.AUTO and random.random() < RANDOM_SHARE:
        if (drawn := drawn or queries.random_free(annotator, free_slots)) is None:
            return None
        return queries.prefer_second_opinion(drawn, annotator, free_slots), Assignment.CHANCE
    trace_id = queries.first_free(annotator, free_slots) or (drawn and drawn.id)
    return (trace_id, reason) if trace_id else None
