"""Pause a person or let them work, and set all of their work aside or restore it."""

from collections import Counter
from collections.abc import Collection
from typing import Literal

from django.db.models import Count, Q, QuerySet
from django.utils import timezone
from msgspec import Struct

from annotate import trail
from annotate.db import writing
from annotate.errors import ConflictError, NotFoundError
from annotate.labelling import cases, gold, precedence, ranking, slots, stages
from annotate.models import Annotation, Annotator, Project
from annotate.projects import progress
from annotate.words import counted
from inference.comparison import Share

Stage = Annotator.Stage
Action = Literal["pause", "resume", "retest", "set_aside", "restore"]

# The stage that each leads to, its name in the trail, and how it is told.
_ACTIONS: dict[Action, tuple[Annotator.Stage, str, str]] = {
    "pause": (Stage.PAUSED, "paused", "Paused {person}. Their work awaits review."),
    "resume": (Stage.WORKING, "resumed", "{person} can work, and their labels stand."),
    "retest": (Stage.TEST, "test_granted", "{person} has one more try at the entry test."),
    "set_aside": (Stage.SET_ASIDE, "work_set_aside", "Set aside {count} by {person}."),
    "restore": (Stage.WORKING, "work_restored", "Restored {count} by {person}."),
}


class AnnotatorChange(Struct, forbid_unknown_fields=True):
    action: Action


class AnnotatorStatus(Struct):
    """`test` is their last try at the entry test. `actions` are those that apply now."""

    id: int
    name: str
    is_imported: bool
    stage: str
    gold: Share
    test: Share | None
    annotations: int
    set_aside: int
    actions: list[Action]

    @property
    def stage_name(self) -> str:
        return Stage(self.stage).label


def everyone(project: Project) -> QuerySet[Annotator]:
    return project.annotators.select_related("user").order_by("user__username", "name")


def find(project: Project, annotator_id: int) -> Annotator:
    if annotator := everyone(project).filter(pk=annotator_id).first():
        return annotator
    raise NotFoundError(f"This project has no annotator {annotator_id}.")


def named(project: Project, name: str) -> Annotator:
    """An account comes before a name in a file, which may be spelt the same."""
    people = everyone(project)
    if (
        found := people.filter(user__username__iexact=name).first()
        or people.filter(name=name).first()
    ):
        return found
    raise NotFoundError(f"No one called “{name}” has labelled in this project.")


def statuses(project: Project, annotators: Collection[Annotator]) -> list[AnnotatorStatus]:
    scores = gold.scores_of(project)
    theirs = Annotation.objects.filter(
        Q(superseded_at=None) | Q(is_set_aside=True), annotator__in=annotators
    )
    rows = theirs.values_list("annotator", "is_set_aside").annotate(Count("pk"))
    counts = Counter({(pk, is_set_aside): count for pk, is_set_aside, count in rows})
    return [
        AnnotatorStatus(
            id=each.pk,
            name=each.shown_name,
            is_imported=each.user_id is None,
            stage=each.stage,
            gold=scores.get(each.pk, Share()),
            test=each.test_result and Share(*each.test_result),
            annotations=counts[each.pk, False],
            set_aside=counts[each.pk, True],
            actions=_offered(each, has_set_aside=counts[each.pk, True] > 0),
        )
        for each in annotators
    ]


def act(annotator: Annotator, action: Action) -> str:
    """Return what happened, in words."""
    project, (stage, event, told) = annotator.project, _ACTIONS[action]
    with writing():
        project.lock()
        stages.lock(annotator)
        has_set_aside = annotator.annotations.filter(is_set_aside=True).exists()
        if action not in _offered(annotator, has_set_aside=has_set_aside):
            now = Stage(annotator.stage).label
            raise ConflictError(f"{annotator.shown_name} is {now}, so that does not apply.")
        if action == "set_aside":
            annotator.stage_before = annotator.stage
        elif action == "restore":
            is_set_aside = annotator.stage == Stage.SET_ASIDE
            stage = Stage(annotator.stage_before if is_set_aside else annotator.stage)
        elif action == "retest":
            annotator.failed_tries = project.test_tries - 1
        annotator.save(update_fields=["stage_before", "failed_tries"])
        stages.move(annotator, stage)
        if action in ("set_aside", "restore"):
            told = told.replace("{count}", counted(_move_work(annotator, action), "annotation"))
        project.note_label_change()
        summary = told if annotator.user else told.replace("{person}", annotator.name)
        topic: trail.Topic = "labels" if action in ("set_aside", "restore") else "roles"
        trail.record(project, topic, event, summary, about=annotator.user)
    cases.refresh_work_of(annotator)
    ranking.restart_searches(project)
    progress.forget(project)
    return told.replace("{person}", annotator.shown_name)


def _offered(annotator: Annotator, *, has_set_aside: bool) -> list[Action]:
    if annotator.stage == Stage.SET_ASIDE:
        return ["restore"]
    if has_set_aside:  # a file brought it so
        return ["restore", "set_aside"]
    if annotator.stage == Stage.FAILED:
        return ["retest", "resume"]
    if annotator.is_new:
        return ["resume"]
    return ["resume" if annotator.stage == Stage.PAUSED else "pause", "set_aside"]


def _move_work(annotator: Annotator, action: Action) -> int:
    """Set-aside work counts as superseded, so all that reads standing labels passes over it."""
    project, work = annotator.project, annotator.annotations
    if action == "set_aside":
        count = work.filter(superseded_at=None).update(
            is_set_aside=True, superseded_at=timezone.now()
        )
    else:
        count = work.filter(is_set_aside=True).update(is_set_aside=False, superseded_at=None)
    precedence.settle(work.filter(purpose="ruling").values("trace"))
    slots.recount_among(work.values("trace"))
    ranking.rerank(project, work.values("trace"))
    project.call_for_scoring()
    return count
