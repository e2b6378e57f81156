"""What the scheduler starts by itself: retraining, and scoring after a promotion or an import."""

from contextlib import suppress
from datetime import timedelta

from django.db.models import Exists, OuterRef, Q
from django.utils import timezone

from annotate.db import writing
from annotate.errors import ConflictError
from annotate.formats.decoding import convert
from annotate.machine.reward import rescoring, retraining
from annotate.models import Job, Project
from training.settings import Settings


def start_what_is_due() -> None:
    """A project retrains only once the last model's scores are in, or they might never be."""
    busy = Job.objects.filter(state=Job.State.ACTIVE, kind__in=(Job.TRAIN, rescoring.KIND))
    automatic = Q(retrain_every__gt=0) | Q(retrain_hours__gt=0)
    wants_training = automatic & ~Exists(busy.filter(project=OuterRef("pk")))
    for project in Project.objects.filter(wants_training | Q(calls_for_scoring__gt=0)):
        if project.calls_for_scoring:
            rescoring.follow(project)
        elif _is_due(project):
            with suppress(ConflictError):
                _start(project)


def annotations_to_go(project: Project) -> int:
    return project.retrain_every - _new_annotations(project, project.retrain_every)


def _new_annotations(project: Project, at_most: int) -> int:
    return project.annotations.filter(pk__gt=project.trained_through)[:at_most].count()


def _is_due(project: Project) -> bool:
    new, every = _new_annotations(project, max(project.retrain_every, 1)), project.retrain_every
    waited = timezone.now() - (project.trained_at or project.created_at)
    is_time = 0 < project.retrain_hours <= waited / timedelta(hours=1)
    return new > 0 and (is_time or 0 < every <= new)


def _start(project: Project) -> None:
    with writing():
        project.lock()
        if _is_due(project):  # another scheduler may have been first
            order = retraining.Order(
                convert(project.training_settings, Settings), is_automatic=True
            )
            retraining.add(project, order, None)
