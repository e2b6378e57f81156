"""Choose a person's next trace, and the step in it to point at."""

import random
from datetime import datetime
from typing import NamedTuple

from annotate.labelling import blind, finding
from annotate.models import Annotation, Annotator, Assignment, Forecast, Project
from training.selection import RANDOM_SHARE


class Choice(NamedTuple):
    trace_id: int
    reason: str
    take_reserved: bool


def choose(annotator: Annotator, now: datetime, ahead: bool) -> Choice | None:
    """A trace that someone has only reserved is taken last, and never to be reserved again."""
    for take_reserved in (False,) if ahead else (False, True):
        if found := _search(annotator, finding.Room(now, take_reserved)):
            return Choice(*found, take_reserved)
    return None


def new_assignment(project: Project, choice: Choice) -> Assignment:
    assignment = Assignment(trace_id=choice.trace_id, reason=choice.reason)
    if assignment.is_blind:
        return assignment
    if project.model_in_use_id:
        shown = Forecast.objects.filter(trace=choice.trace_id, version__run__is_shown=True)
        assignment.pointed_step = shown.values_list("uncertain_step", flat=True).first()
    if assignment.pointed_step and project.focus and choice.reason != Assignment.CHANCE:
        # Whoever comes second reads it whole, or it might never be finished.
        assignment.is_focused = not Annotation.objects.filter(trace=choice.trace_id).exists()
    return assignment


def _search(annotator: Annotator, room: finding.Room) -> tuple[int, str] | None:
    """One random draw makes blind traces as large a share of the work as they are of the pool."""
    project, drawn = annotator.project, None
    if blind.exists_in(project):
        if (drawn := finding.random_free(annotator, room)) is None:
            return None
        if drawn.is_blind:
            return finding.awaiting_or(drawn, annotator, room), Assignment.BLIND
    reason = project.order
    if project.is_led_by_model and project.model_in_use_id is None:
        reason = Project.Order.RANDOM
    elif drawn and project.order == Project.Order.AUTO and random.random() < RANDOM_SHARE:
        return finding.awaiting_or(drawn, annotator, room), Assignment.CHANCE
    trace_id = finding.first_free(annotator, room) or (drawn and drawn.id)
    return (trace_id, reason) if trace_id else None
