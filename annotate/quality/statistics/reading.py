"""The figures to show now, and whether the stored ones are out of date."""

from dataclasses import dataclass
from datetime import datetime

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

from annotate.models import Annotation, Import, Job, Project, Statistics
from annotate.quality.statistics.computing import stored_in, work_out
from annotate.quality.statistics.figures import Figures, Person

# Up to this many annotations, a page can work the figures out by itself.
SMALL_PROJECT = 1000


@dataclass(frozen=True)
class Reading:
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


def reading_of(project: Project) -> Reading:
    row = Statistics.objects.select_related("job").filter(project=project).first()
    stored, failure = stored_in(row), _failure(row) if row else ""
    is_stale = stored is None or stale_projects().filter(pk=project.pk).exists()
    if is_stale and project.annotations.all()[: SMALL_PROJECT + 1].count() <= SMALL_PROJECT:
        figures, earlier = work_out(project), stored.people if stored else {}
        for name, person in figures.people.items():
            person.disclosed = earlier.get(name, Person()).disclosed
        return Reading(figures, timezone.now(), failure=failure)
    computed_at = row.computed_at if row else None
    return Reading(stored or Figures(), computed_at, bool(stored), is_stale, failure)


def _failure(row: Statistics) -> str:
    job = row.job
    if job is None or (job.ended_at and row.computed_at and job.ended_at < row.computed_at):
        return ""
    return job.cause
