"""How far a project is, and what its labels say so far. Reads no trace text."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from django.core.cache import cache
from django.db.models import Count, Exists, F, OuterRef, Q, QuerySet, Sum
from django.utils import timezone

from annotate.models import Annotation, Annotator, Project, Trace, User

# From this size a count is slow enough to be kept for a moment.
_LARGE_PROJECT = 50_000
_KEEP_SECONDS = 30
_LAST_POSITION = 12


@dataclass(frozen=True)
class Progress:
    traces: int
    rateable: int
    left: int

    @property
    def labelled(self) -> int:
        return self.rateable - self.left

    @property
    def without_steps(self) -> int:
        return self.traces - self.rateable


@dataclass(frozen=True)
class PersonFigures:
    name: str
    is_imported: bool
    traces: int
    with_error: int
    seconds_a_step: float | None


@dataclass(frozen=True)
class Findings:
    """What the standing annotations found."""

    sound: int
    with_error: int
    unfinished: int
    bad_problem: int
    first_errors: list[tuple[str, int]]

    @property
    def finished(self) -> int:
        return self.sound + self.with_error


def progress_of(project: Project) -> Progress:
    key = _key(project)
    progress: Progress | None = cache.get(key)
    if progress is None:
        progress = Progress(
            **project.traces.filter(is_archived=False).aggregate(
                traces=Count("pk"),
                rateable=Count("pk", filter=Q(rateable_steps__gt=0)),
                left=Count("pk", filter=Q(wanted__gt=0)),
            )
        )
        if progress.traces >= _LARGE_PROJECT:
            cache.set(key, progress, _KEEP_SECONDS)
    return progress


def forget(project: Project) -> None:
    cache.delete(_key(project))


def _key(project: Project) -> str:
    return f"progress:{project.pk}"


def archived(project: Project) -> QuerySet[Trace]:
    return project.traces.filter(is_archived=True)


def bad_splits(project: Project) -> int:
    """Count the traces with a report that awaits a reviewer."""
    return (
        standing_annotations(project).filter(reports_split=True).values("trace").distinct().count()
    )


def standing_annotations(project: Project, only: User | None = None) -> QuerySet[Annotation]:
    standing = project.annotations.filter(superseded_at=None).exclude(trace__in=archived(project))
    return standing.filter(annotator__user=only) if only else standing


def standing_of(trace: OuterRef) -> QuerySet[Any]:
    """For a subquery. Filter it on `by`, or SQLite may walk all of that annotator's work."""
    return Annotation.objects.filter(trace=trace, superseded_at=None).alias(by=F("annotator") + 0)


def labelled_today(annotator: Annotator) -> int:
    midnight = timezone.localtime().replace(hour=0, minute=0, second=0, microsecond=0)
    made_here = annotator.annotations.filter(assignment__isnull=False)
    return made_here.filter(made_at__gte=midnight, revision=1).count()


def people_of(project: Project, only: User | None = None) -> list[PersonFigures]:
    timed = Q(active_ms__gt=0)
    rows = (
        standing_annotations(project, only)
        .values("annotator")
        .annotate(
            traces=Count("trace", distinct=True),
            with_error=Count("trace", distinct=True, filter=Q(first_error__isnull=False)),
            ms=Sum("active_ms", filter=timed),
            steps=Sum("rated_steps", filter=timed),
        )
        .order_by("-traces", "annotator")
    )
    annotators = project.annotators.select_related("user").in_bulk()
    figures = []
    for row in rows:
        annotator = annotators[row["annotator"]]
        figures.append(
            PersonFigures(
                name=annotator.shown_name,
                is_imported=annotator.user is None,
                traces=row["traces"],
                with_error=row["with_error"],
                seconds_a_step=row["ms"] / row["steps"] / 1000 if row["steps"] else None,
            )
        )
    return figures


def findings_of(project: Project, only: User | None = None) -> Findings:
    outcomes: Counter[str] = Counter()
    positions: Counter[int] = Counter()
    # A file may hold two annotations of a trace by one person, who counts once.
    later = standing_of(OuterRef("trace")).filter(by=OuterRef("annotator"), pk__gt=OuterRef("pk"))
    latest = standing_annotations(project, only).exclude(Exists(later))
    groups = latest.values_list("finish", "first_error")
    for finish, error, count in groups.annotate(count=Count("pk")):
        if finish != "complete":
            outcomes["bad_problem" if finish == "bad_problem" else "unfinished"] += count
        elif error is None:
            outcomes["sound"] += count
        else:
            positions[min(error, _LAST_POSITION)] += count
    return Findings(
        sound=outcomes["sound"],
        with_error=positions.total(),
        unfinished=outcomes["unfinished"],
        bad_problem=outcomes["bad_problem"],
        first_errors=[
            (f"{step}+" if step == _LAST_POSITION else str(step), positions[step])
            for step in range(1, max(positions, default=0) + 1)
        ],
    )
