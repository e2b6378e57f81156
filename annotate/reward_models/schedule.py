"""When a project retrains by itself: as its labels grow, on its own schedule, or when outdated."""

from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from annotate.db import write_transaction
from annotate.errors import ConflictError
from annotate.formats.json_values import convert
from annotate.models import Acceptance, Annotation, Import, Job, Project
from annotate.queue import rebuild
from annotate.reward_models import rescore
from annotate.reward_models.train_requests import TrainRequest, queue_request
from training.config import TrainingSettings
from training.report import MIN_TRACES

# By default it retrains once the annotations have grown by this share, within these bounds.
_GROWTH, _MIN_INTERVAL, _MAX_INTERVAL = 0.25, 10, 5000
# Up to this many annotations the scheduler sees for itself whether there are enough to train on.
_CHECKED_AT_ONCE = 200
# An import that has not finished by then was probably cut off.
_LONGEST_IMPORT = timedelta(minutes=30)
_CHEAP_PRESET = "quick"


class NextRun(NamedTuple):
    """For the pages. `annotations_to_go` is None where no count of annotations starts a run."""

    annotations_to_go: int | None = None
    lacks_labels: bool = False
    is_paused: bool = False


def start_what_is_due() -> None:
    """For the scheduler: start retraining, and scoring after a promotion or an import.

    A project retrains only once the last model's scores are in, or they might never be.
    """
    own = {"project": OuterRef("pk")}
    jobs = Job.objects.filter(**own, state=Job.State.ACTIVE, kind__in=(Job.TRAIN, rescore.KIND))
    new = Annotation.objects.filter(**own, pk__gt=OuterRef("trained_through"))
    automatic = Q(auto_retrain=True) | Q(retrain_every__gt=0) | Q(retrain_hours__gt=0)
    wants_training = automatic & Exists(new) & ~Exists(jobs)
    for project in Project.objects.filter(wants_training | Q(scoring_requests__gt=0)):
        if project.scoring_requests:
            if not rebuild.is_recounting(project):  # or it would miss the traces yet to rejoin
                rescore.follow(project)
        elif _is_due(project):
            with suppress(ConflictError):
                _start_if_due(project)
    for project in _with_labels_out_of_use().filter(~Exists(jobs)):
        if _has_outdated_model(project):
            with suppress(ConflictError):
                _replace_model(project)


def next_run(project: Project) -> NextRun:
    if every := project.retrain_every:
        return NextRun(every - _new_annotations(project, every))
    if not _is_by_default(project):
        return NextRun()
    earlier = project.annotations.filter(pk__lte=project.trained_through)
    learnt = earlier[: round(_MAX_INTERVAL / _GROWTH)].count() if project.trained_through else 0
    interval = max(_MIN_INTERVAL, round(learnt * _GROWTH)) if learnt else 1
    to_go = interval - _new_annotations(project, interval)
    in_use = project.model_in_use
    # A check on few labels could let a small model displace one that someone chose.
    if in_use and in_use.preset != _CHEAP_PRESET:
        return NextRun(is_paused=True)
    if not in_use and _lacks_labels(project):
        return NextRun(lacks_labels=True)
    return NextRun(to_go)


def _is_by_default(project: Project) -> bool:
    return project.auto_retrain and not (project.retrain_every or project.retrain_hours)


def _new_annotations(project: Project, at_most: int) -> int:
    return project.annotations.filter(pk__gt=project.trained_through)[:at_most].count()


def _lacks_labels(project: Project) -> bool:
    """A rough form of the job's own check, which spares the project runs that would do nothing."""
    if project.annotations.all()[_CHECKED_AT_ONCE:].exists():
        return False
    usable = project.annotations.filter(
        superseded_at=None, purpose__in=("", "ruling"), rated_steps__gt=0
    ).values_list("trace", "first_error", "rated_steps", "trace__problem__split")
    rows = [row for row in usable if row[-1] == "train"]
    return (
        len({trace for trace, *_ in rows}) < MIN_TRACES
        or not any(error for _, error, *_ in rows)
        or all(error and rated == 1 for _, error, rated, _ in rows)
    )


def _is_due(project: Project) -> bool:
    if _is_by_default(project):
        return next_run(project).annotations_to_go == 0 and not _is_importing(project)
    new, every = _new_annotations(project, max(project.retrain_every, 1)), project.retrain_every
    waited = timezone.now() - (project.trained_at or project.created_at)
    is_time = 0 < project.retrain_hours <= waited / timedelta(hours=1)
    return new > 0 and (is_time or 0 < every <= new)


def _is_importing(project: Project) -> bool:
    recent = Import.objects.filter(started_at__gt=timezone.now() - _LONGEST_IMPORT)
    running = Q(job=None) | Q(job__state=Job.State.ACTIVE)
    return recent.filter(running, project=project, report__isnull=True, undone_at=None).exists()


def _start_if_due(project: Project) -> None:
    with write_transaction():
        project.lock()
        if _is_due(project):  # another scheduler may have been first
            settings = convert(project.training_settings, TrainingSettings)
            if is_default := _is_by_default(project):
                settings = replace(settings, preset=_CHEAP_PRESET, base="").in_effect
            request = TrainRequest(settings, is_automatic=True, is_default=is_default)
            queue_request(project, request, None)


def _with_labels_out_of_use() -> QuerySet[Project]:
    """Those in which labels went out of use after training last started."""
    own, since = {"project": OuterRef("pk")}, OuterRef("trained_at")
    set_aside = Annotation.objects.filter(**own, is_set_aside=True, superseded_at__gt=since)
    withdrawn = Acceptance.objects.filter(**own, withdrawn_at__gt=since)
    removed = Import.objects.filter(**own, labels_removed_at__gt=since)
    has_lost_labels = Exists(set_aside) | Exists(withdrawn) | Exists(removed)
    return Project.objects.filter(has_lost_labels).exclude(model_in_use=None)


def _has_outdated_model(project: Project) -> bool:
    """Once for each change: a run that fails is not started again and again."""
    since = project.model_in_use and project.model_in_use.outdated_since()
    return bool(since and project.trained_at and since > project.trained_at)


def _replace_model(project: Project) -> None:
    with write_transaction():
        project.lock()
        if project.model_in_use and _has_outdated_model(project):
            settings = convert(project.model_in_use.settings, TrainingSettings)
            queue_request(project, TrainRequest(settings, is_automatic=True), None)
