"""Compute a project's quality figures in one pass over its labels, and keep them up to date.

A page computes those of a small project itself. A job stores those of a large one.
"""

import time
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime

import msgspec
from django.db.models import (
    Count,
    Exists,
    F,
    IntegerField,
    JSONField,
    OuterRef,
    Q,
    QuerySet,
    Subquery,
)
from django.db.models.fields.json import KeyTextTransform
from django.db.models.functions import Cast, Coalesce
from django.utils import timezone

from annotate.acceptance import sample
from annotate.db import write_transaction
from annotate.gold import stages
from annotate.jobs import unlisted
from annotate.jobs.runner import JobInterruptedError, JobRunner
from annotate.labels import skills
from annotate.labels.stored import Resolver
from annotate.models import Annotation, Batch, Import, Job, Project, Statistics, Trace
from annotate.quality.anchoring import Influence
from annotate.quality.figures import Counts, Disclosed, Figures, Person
from annotate.review import cases

# Given each page's trace ids, and how many traces there are in all.
AfterPage = Callable[[Sequence[int], int], None]

_PAGE = 500
# Gold moves no one's agreement, so a figure that moved with each trace would give gold away.
DISCLOSED_EVERY = 10
# Up to this many annotations, a page can work the figures out by itself.
SMALL_PROJECT = 1000
KIND = "statistics"
# The next run waits this many times the last one's length, not counting its first half second.
_REST, _FREE_SECONDS = 10, 0.5


def compute(project: Project, after_page: AfterPage | None = None) -> Figures:
    """Writes nothing. Memory grows by only 8 bytes a trace."""
    annotated = project.annotations.values_list("trace", flat=True).distinct().order_by("trace")
    ids = array("q", annotated.iterator())
    resolver, counts, influence = Resolver(project), Counts(project), Influence(project)
    for start in range(0, len(ids), _PAGE):
        page = ids[start : start + _PAGE].tolist()
        current = Trace.objects.filter(pk__in=page, is_archived=False).order_by("pk")
        outcomes = dict(current.values_list("pk", "outcome"))
        resolved = resolver.of(list(outcomes))
        for pk, outcome in outcomes.items():
            counts.add(resolved[pk].annotations, resolved[pk].label, outcome)
        influence.add(list(outcomes))
        if after_page:
            after_page(page, len(ids))
    figures = counts.figures()
    figures.anchoring, figures.assisted_time = influence.anchoring(), influence.time()
    if fit := skills.stored(project) or skills.fitted(project):
        for name, person in figures.people.items():
            person.skill = fit.people.get(name)
    return figures


def refresh(project: Project, advance: Callable[[int, int], None]) -> None:
    """Store new figures, and bring skills and the review queue up to date on the way.

    `advance` is told how many more traces are done, and how many there are in all.
    """

    def after_page(trace_ids: Sequence[int], total: int) -> None:
        cases.refresh(project, trace_ids)
        advance(len(trace_ids), total)

    began, clock = timezone.now(), time.monotonic()
    project.refresh_from_db()
    # Each change does this at once. Here it is made good if that was cut off, or was an import.
    stages.assess_everyone(project)
    sample.recheck(project)
    newest = project.annotations.order_by("-pk").values_list("pk", flat=True).first()
    covered = {"last_annotation_id": newest or 0, "label_changes": project.label_changes}
    imports = project.imports.filter(report__isnull=False).count()
    skills.up_to_date(project)
    figures = compute(project, after_page)
    figures.imports = imports
    with write_transaction():
        row, _ = Statistics.objects.get_or_create(project=project)
        earlier = stored_in(row) or Figures()
        for name, person in figures.people.items():
            person.disclosed = _disclosed(person, earlier.people.get(name, Person()).disclosed)
        # A run that began later may have ended sooner.
        older = Q(computed_at=None) | Q(computed_at__lte=began)
        Statistics.objects.filter(older, project=project).update(
            computed_at=began,
            seconds_taken=time.monotonic() - clock,
            figures=msgspec.to_builtins(figures, str_keys=True),
            **covered,
        )


def stored_in(row: Statistics | None) -> Figures | None:
    return msgspec.convert(row.figures, Figures, str_keys=True) if row and row.figures else None


def _disclosed(person: Person, earlier: Disclosed | None) -> Disclosed | None:
    made, today = person.effort.annotations, timezone.localdate()
    if earlier and earlier.day == today and made < earlier.annotations + DISCLOSED_EVERY:
        return earlier
    return Disclosed(person.agreement, made, today) if made >= DISCLOSED_EVERY else None


@dataclass(frozen=True)
class CurrentFigures:
    """With no `computed_at` the figures are empty: a job has yet to work them out."""

    figures: Figures
    computed_at: datetime | None
    is_stored: bool = False
    is_stale: bool = False
    # Why the latest job did not finish.
    failure: str = ""


def stale_projects() -> QuerySet[Project]:
    """A job or an import that has ended may have brought new suggestions or outcomes."""
    own = {"project": OuterRef("pk")}
    annotations = Annotation.objects.filter(**own)
    newer = annotations.filter(pk__gt=Coalesce(OuterRef("statistics__last_annotation_id"), 0))
    ended = Job.objects.filter(**own, ended_at__gt=OuterRef("statistics__computed_at"))
    imports = Import.objects.filter(**own, report__isnull=False).values("project")
    figures = Cast("statistics__figures", JSONField())
    return Project.objects.alias(
        imports_now=Subquery(imports.annotate(count=Count("pk")).values("count")),
        imports_then=Cast(KeyTextTransform("imports", figures), IntegerField()),
    ).filter(
        Q(Exists(newer))
        | Q(label_changes__gt=F("statistics__label_changes"))
        | Q(Exists(ended))
        | Q(imports_now__gt=F("imports_then"))
    )


def current_figures(project: Project) -> CurrentFigures:
    row = Statistics.objects.select_related("job").filter(project=project).first()
    stored, failure = stored_in(row), _failure(row) if row else ""
    is_stale = stored is None or stale_projects().filter(pk=project.pk).exists()
    if is_stale and project.annotations.all()[: SMALL_PROJECT + 1].count() <= SMALL_PROJECT:
        figures, earlier = compute(project), stored.people if stored else {}
        for name, person in figures.people.items():
            person.disclosed = earlier.get(name, Person()).disclosed
        return CurrentFigures(figures, timezone.now(), failure=failure)
    computed_at = row.computed_at if row else None
    return CurrentFigures(stored or Figures(), computed_at, bool(stored), is_stale, failure)


def _failure(row: Statistics) -> str:
    job = row.job
    if job is None or (job.ended_at and row.computed_at and job.ended_at < row.computed_at):
        return ""
    return job.cause


def work(runner: JobRunner, first: Batch) -> None:
    def stop_if_over(_done: int, _total: int) -> None:
        if runner.is_over.wait(runner.throttle.delay(0)):
            raise JobInterruptedError

    if project := Project.objects.filter(pk=runner.job.arguments["project"]).first():
        refresh(project, stop_if_over)
    with runner.committing():
        runner.finish(first)


def start_what_is_due() -> None:
    """While nothing has changed this is one query, which reads only indexes and small rows."""
    for pk in stale_projects().values_list("pk", flat=True):
        unlisted.start_if_due(
            Statistics, pk, KIND, "Statistics", queue=Job.Queue.GENERAL, rest_after=_rest_after
        )


def _rest_after(seconds: float) -> float:
    return _REST * (seconds - _FREE_SECONDS)
