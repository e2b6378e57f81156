"""Human time: what is left to spend, and what machines have saved."""

from dataclasses import dataclass

from django.utils import timezone

from annotate.models import Project
from annotate.projects.progress import Progress
from annotate.quality.acceptance import pools
from annotate.quality.statistics.figures import Figures
from training.bootstrap import Estimate


@dataclass(frozen=True)
class TimeLeft:
    seconds_of_work: float | None
    days: float | None


@dataclass(frozen=True)
class Accepted:
    labels: int
    # The loosest limit of the acceptances that stand.
    max_error: float | None
    # Without those that came in a file, whose saving was another project's.
    audited_here: int
    is_in_doubt: bool


@dataclass(frozen=True)
class Saving:
    """In seconds. Suggestions that slow people down have a negative saving."""

    by_acceptance: float | None
    by_suggestions: Estimate | None

    @property
    def total(self) -> float | None:
        if self.by_suggestions is None:
            return self.by_acceptance
        return self.by_suggestions.value + (self.by_acceptance or 0)


def time_left(progress: Progress, figures: Figures) -> TimeLeft:
    each, pace = figures.effort.seconds_a_trace, figures.effort.pace(timezone.localdate())
    wanted = progress.annotations_wanted
    return TimeLeft(each and wanted * each, pace and wanted / pace)


def accepted_in(project: Project) -> Accepted:
    in_use = {each: pools.in_use(each).count() for each in pools.standing(project)}
    return Accepted(
        sum(in_use.values()),
        max((each.max_error for each, count in in_use.items() if count), default=None),
        sum(count for each, count in in_use.items() if not each.is_imported),
        any(each.is_in_doubt for each in in_use),
    )


def saving(accepted: Accepted, figures: Figures) -> Saving:
    """An accepted label is counted as sparing one person, whatever the overlap."""
    each, by_suggestions = figures.effort.seconds_a_trace, None
    if contrast := figures.assisted_time:
        extra, traces = contrast.difference, contrast.treated_cases
        by_suggestions = Estimate(*(-traces * s for s in (extra.value, extra.high, extra.low)))
    spared = accepted.audited_here
    return Saving(spared * each if spared and each else None, by_suggestions)
