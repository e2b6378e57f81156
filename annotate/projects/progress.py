"""How far a project is, as its researchers see it and as its annotators do. Reads no trace text."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from django.core.cache import cache
from django.db import connection
from django.db.models import Count, Exists, F, OuterRef, Q, QuerySet, Sum
from django.utils import timezone

from annotate.accounts.access import Access
from annotate.gold import scoring
from annotate.models import Annotation, Annotator, Assignment, PoolEntry, Project, Trace
from annotate.queue import draws
from annotate.queue.slots import OPINIONS
from annotate.sql import fetch_prepared

# From this size a count is slow enough to be kept for a moment.
_LARGE_PROJECT = 50_000
_KEEP_SECONDS = 30
# From this size a team's screens, which ask after each submission, share one count a second.
_SHARED_FROM, _SHARED_SECONDS = 2000, 1
_LABELLED_SINCE = """
    SELECT COUNT(*) FROM annotate_annotation
    WHERE annotator_id = %s AND made_at >= %s AND revision = 1 AND assignment_id IS NOT NULL
"""


@dataclass(frozen=True)
class Progress:
    traces: int
    rateable: int
    left: int
    annotations_left: int
    # Out of the queue but with no label, until a reviewer decides on someone who is paused.
    held: int

    @property
    def labelled(self) -> int:
        return self.rateable - self.left - self.held

    @property
    def without_steps(self) -> int:
        return self.traces - self.rateable


def progress_of(project: Project, *, for_tally: bool = False) -> Progress:
    return _cached_if_large(_key(project), partial(_count, project), for_tally)


def _cached_if_large(key: str, count: Callable[[], Progress], for_tally: bool) -> Progress:
    shared = f"{key}:tally"
    progress: Progress | None = cache.get(key) or (cache.get(shared) if for_tally else None)
    if progress is None:
        progress = count()
        if progress.traces >= _LARGE_PROJECT:
            cache.set(key, progress, _KEEP_SECONDS)
        elif for_tally and progress.traces >= _SHARED_FROM:
            cache.set(shared, progress, _SHARED_SECONDS)
    return progress


def _count(project: Project) -> Progress:
    return Progress(
        **project.traces.filter(is_archived=False).aggregate(
            traces=Count("pk"),
            rateable=Count("pk", filter=Q(rateable_steps__gt=0)),
            left=Count("pk", filter=Q(annotations_needed__gt=0)),
            annotations_left=Sum("annotations_needed", default=0),
        ),
        held=held(project).count(),
    )


def held(project: Project) -> QuerySet[Trace]:
    work = project.annotations.filter(is_set_aside=True, is_held=True)
    opinions = standing_of(OuterRef("pk")).filter(purpose__in=("", "ruling"))
    accepted = PoolEntry.objects.filter(
        PoolEntry.ACCEPTED, trace=OuterRef("pk"), acceptance__withdrawn_at=None
    )
    return Trace.objects.filter(
        ~Exists(opinions.exclude(finish="give_up")) & ~Exists(accepted),
        pk__in=work.values("trace"),
        annotations_needed=0,
        is_archived=False,
        gold=None,
    )


def clear_cache(project: Project) -> None:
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


def standing_annotations(project: Project) -> QuerySet[Annotation]:
    return project.annotations.filter(superseded_at=None).exclude(trace__in=archived(project))


def standing_of(trace: OuterRef) -> QuerySet[Any]:
    """For a subquery. Filter it on `by`, or SQLite may walk all of that annotator's work."""
    return Annotation.objects.filter(trace=trace, superseded_at=None).alias(by=F("annotator") + 0)


def labelled_today(annotator: Annotator) -> int:
    midnight = timezone.localtime().replace(hour=0, minute=0, second=0, microsecond=0)
    since = connection.ops.adapt_datetimefield_value(midnight)
    return int(fetch_prepared(_LABELLED_SINCE, [annotator.pk, since])[0][0])


def progress_for(access: Access, *, for_tally: bool = False) -> Progress:
    """Return the progress that this user is shown.

    For annotators, gold counts as left until they have labelled it. A count that did not move after
    a submission would reveal that the trace was gold.
    """
    project, progress = access.project, progress_of(access.project, for_tally=for_tally)
    may_get_gold = not access.can_review and project.gold_share and progress.left
    if not (may_get_gold and scoring.has_gold(project)):
        return progress
    # The two counts must be equally old, or only gold would move their sum at once.
    key = f"progress:{project.pk}:{access.user.pk}"
    return _cached_if_large(key, partial(_count_gold_as_left, access, progress), for_tally)


def _count_gold_as_left(access: Access, progress: Progress) -> Progress:
    project = access.project
    own = Assignment.objects.filter(
        annotator__in=project.annotators.filter(user=access.user).values("pk"),
        purpose__gt="",
        purpose=Assignment.GOLD,
        annotations__finish__in=OPINIONS,
        annotations__superseded_at=None,
    )
    finished = scoring.in_use(project).filter(pk__in=own.values("trace"))
    tried = Annotation.objects.filter(
        trace__in=finished.values("pk"), purpose="gold", finish__in=OPINIONS, superseded_at=None
    )
    done = sum(
        people >= draws.overlap_of(project, draw)
        for draw, people in tried.values_list("trace__draw").annotate(Count("pk"))
    )
    return replace(progress, left=progress.left + scoring.in_use(project).count() - done)
