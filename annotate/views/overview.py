"""What a project's overview shows to each role."""

from typing import Any

from django.utils import timezone

from annotate import charts
from annotate.acceptance import outlook
from annotate.accounts.access import Access
from annotate.models import Project
from annotate.prelabels import sources
from annotate.projects import progress
from annotate.projects.next_steps import next_steps
from annotate.projects.progress import progress_for
from annotate.quality import reports
from annotate.quality.figures import Figures, Person
from annotate.quality.notices import notices_for
from annotate.quality.statistics import (
    DISCLOSED_EVERY,
    SMALL_PROJECT,
    CurrentFigures,
    current_figures,
)
from annotate.reward_models import schedule
from annotate.traces import batch_progress
from annotate.views.jobs import LATEST, table_of
from annotate.views.target import target_cards

_MOST_PEOPLE = 8


def overview_for(access: Access) -> dict[str, Any]:
    """Annotators see their own figures: the others' would hint at what to expect."""
    project, shown, reading = access.project, progress_for(access), current_figures(access.project)
    context = {
        "access": access,
        "next_steps": next_steps(access, shown),
        "notices": notices_for(access),
        "sent_to_you": batch_progress.sent_to(access),
        "progress": shown,
        "archived": progress.archived(project).count(),
        "reading": reading,
    }
    needs_forecast = access.can_manage or (access.can_review and project.target_error)
    forecast = outlook.forecast(project) if needs_forecast else None
    if access.can_review:
        spared = forecast.plan.accepted if forecast and forecast.plan else 0
        context["time_left"] = reports.time_left(shown, reading.figures, spared)
        context |= _work(reading.figures) | _for_reviewers(access, reading)
    else:
        own = reports.own_figures(access, reading.figures)
        context |= _work(own.figures if own else Person())
        context |= {"own": own, "disclosed_every": DISCLOSED_EVERY}
    if access.can_manage:
        context["target"] = target_cards(project, reading.figures, forecast)
        context["next_run"] = schedule.next_run(project)
        context |= (jobs := table_of(project.jobs.order_by("-pk")[:LATEST]))
        states = {row.job.state for row in jobs["rows"]}
        context["has_unfinished_jobs"] = bool(states - {"done", "cancelled"})
    return context


def measured_sources(project: Project) -> list[sources.SourceSummary]:
    return [each for each in sources.sources_of(project, with_auroc=False) if each.traces]


def _work(figures: Figures | Person) -> dict[str, Any]:
    today = timezone.localdate()
    return {
        "effort": figures.effort,
        "findings": figures.findings,
        "agreement": figures.agreement,
        "pace": figures.effort.pace(today),
        "days": charts.daily_chart(figures.effort.by_day, today),
        "positions": charts.position_chart(figures.findings.first_errors),
        "kinds": charts.commonest(figures.findings.kinds),
    }


def _for_reviewers(access: Access, reading: CurrentFigures) -> dict[str, Any]:
    project, figures = access.project, reading.figures
    everyone, accepted = (
        reports.figures_by_annotator(project, figures),
        reports.accepted_in(project),
    )
    is_small = reading.computed_at and figures.effort.annotations <= SMALL_PROJECT
    return {
        "figures": figures,
        "people": everyone[:_MOST_PEOPLE],
        "more_people": len(everyone[_MOST_PEOPLE:]),
        "bad_splits": progress.bad_splits(project),
        "accepted": accepted,
        "saving": reports.saving(accepted, figures),
        "growth": charts.growth_plot(
            figures.labelled, figures.labelled_by_day, timezone.localdate()
        ),
        # Too slow to wait for in a large project, whose page fetches it afterwards.
        "sources": measured_sources(project) if is_small else None,
    }
