"""Choose a person's next trace: from an audit, the blind set, a batch, the queue or the gold."""

import random
from datetime import datetime
from typing import NamedTuple

from annotate import sql
from annotate.annotation import hints
from annotate.gold import scoring, stages
from annotate.models import Annotation, Annotator, Assignment, Project
from annotate.models.suggestions import COMBINED
from annotate.queue import draws, queries, ranking, routing
from training.active_learning import RANDOM_SHARE

_READ_WHOLE = (Assignment.CHANCE, Assignment.SENT)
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
    # In a project with batches: this search's random draw, and whether no draw has found the trace.
    draw: routing.Draw | None = None
    is_out_of_turn: bool = False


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
            return _or_gold(annotator, found._replace(take_reserved=take_reserved))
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
    if assignment.pointed_step and can_focus and choice.reason not in _READ_WHOLE:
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
    # In a batch on one subject, the only traces on other subjects are blind, so gold must be too.
    reason = Assignment.BLIND if ordinary.reason == Assignment.SENT else ordinary.reason
    return Choice(hidden, reason, purpose=Assignment.GOLD, in_place_of=ordinary.trace_id)


def _search(annotator: Annotator, free_slots: queries.SlotFilter) -> Choice | None:
    """One random draw comes first, so blind traces are as large a share of work as of the pool."""
    project, drawn = annotator.project, None
    if sampled := queries.first_in_audit(annotator, free_slots):
        return Choice(sampled, Assignment.BLIND)
    if project.has_batches:
        return _search_with_batches(annotator, free_slots)
    if draws.is_drawing_blind(project):
        if (drawn := queries.random_free(annotator, free_slots)) is None:
            return None
        if drawn.is_blind:
            return Choice(
                queries.prefer_second_opinion(drawn, annotator, free_slots), Assignment.BLIND
            )
    return _next_in_order(annotator, free_slots, drawn)


def _search_with_batches(annotator: Annotator, free_slots: queries.SlotFilter) -> Choice | None:
    """The draw still comes first, and covers the sent traces too. `routing` says why."""
    project, start = annotator.project, queries.random_start()
    if (drawn := queries.random_free(annotator, free_slots, start)) is None:
        routing.record_draw(project, routing.Draw(start, None))
        return None
    router = routing.Router(annotator, free_slots)
    draw: routing.Draw | None = routing.Draw(start, drawn)
    if drawn.is_blind:
        if (preferred := queries.prefer_second_opinion(drawn, annotator, free_slots)) != drawn.id:
            return Choice(preferred, Assignment.BLIND)
        if router.may_take_blind(drawn):
            return Choice(drawn.id, Assignment.BLIND, draw=draw)
    elif queries.owes_blind_opinion(annotator, free_slots):
        draw = None  # it could have reached no unsent blind trace, so it reaches no sent one
    if (found := router.first_sent()) is None:
        if ordinary := _next_in_order(annotator, free_slots, drawn):
            return ordinary._replace(draw=draw)
        if (found := router.first_left_over()) is None:
            return None
    reason = Assignment.BLIND if found.is_blind else Assignment.SENT
    return Choice(found.id, reason, draw=draw, is_out_of_turn=not routing.was_drawn(found))


def _next_in_order(
    annotator: Annotator, free_slots: queries.SlotFilter, drawn: queries.Candidate | None
) -> Choice | None:
    """Choose from the ordinary queue. `drawn` is the search's random draw, if it has made one."""
    project = annotator.project
    reason, is_chance = project.order, False
    if project.target_error:
        reason = Project.Order.UNCERTAIN
    elif project.is_led_by_model and not project.has_estimates:
        reason = Project.Order.RANDOM
    elif project.order == Project.Order.AUTO and random.random() < RANDOM_SHARE:
        if (drawn := drawn or queries.random_free(annotator, free_slots)) is None:
            return None
        is_chance = True
    if drawn and ranking.batch_at(drawn.rank):
        drawn = None
    if drawn and is_chance:
        return Choice(
            queries.prefer_second_opinion(drawn, annotator, free_slots), Assignment.CHANCE
        )
    trace_id = queries.first_free(annotator, free_slots) or (drawn and drawn.id)
    return Choice(trace_id, reason) if trace_id else None
