"""What a researcher can do to a selection of traces. Each window of it is a short transaction."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from annotate.corpus.filters import Filter
from annotate.corpus.selecting import Selection
from annotate.db import writing
from annotate.labelling import ranking, slots
from annotate.models import Project, Trace
from annotate.projects import progress
from annotate.words import counted

ActionName = Literal["queue_first", "archive", "restore"]


def set_archived(project: Project, ids: list[int], is_archived: bool) -> int:
    """The caller holds the project. Whoever has one of them open can still submit it."""
    changed = project.traces.filter(pk__in=ids).exclude(is_archived=is_archived)
    count = changed.update(is_archived=is_archived)
    slots.recount(ids)
    return count


def _queue_first(project: Project, ids: list[int]) -> int:
    waiting = list(Trace.objects.filter(pk__in=ids, wanted__gt=0).values_list("pk", flat=True))
    ranking.move_to_front(project, waiting)
    return len(waiting)


class Action(NamedTuple):
    apply: Callable[[Project, list[int]], int]
    outcome: str


ACTIONS: dict[ActionName, Action] = {
    "queue_first": Action(_queue_first, "moved to the front of the queue"),
    "archive": Action(lambda project, ids: set_archived(project, ids, True), "archived"),
    "restore": Action(lambda project, ids: set_archived(project, ids, False), "restored"),
}


def act(project: Project, name: ActionName, conditions: Filter) -> int:
    """Return how many traces it applied to."""
    if name == "restore" and conditions.status is None:
        conditions = Filter.within(conditions)
        conditions.status = "archived"
    count = 0
    for found in Selection(project, conditions).windows():
        with writing():
            project.lock()
            count += ACTIONS[name].apply(project, found.ids)
    progress.forget(project)
    if name == "restore":
        ranking.announce_traces(project)
    return count


def told(name: ActionName, count: int) -> str:
    return f"{counted(count, 'trace')} {ACTIONS[name].outcome}."
