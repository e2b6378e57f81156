"""The overview's cards on labelling to a target error."""

from typing import Any

from annotate import charts
from annotate.acceptance import audit, outlook, reports, sample, target_settings
from annotate.acceptance.outlook import Forecast
from annotate.charts import Point, Series
from annotate.models import Project
from annotate.models.acceptance import as_limit, promise_of_target
from annotate.quality.figures import Figures

# Fewer traces with two people's labels say too little of how often people differ.
_FEWEST_SHARED = 10


def target_cards(project: Project, figures: Figures, forecast: Forecast | None) -> dict[str, Any]:
    differ = _people_differ(project, figures)
    current = audit.under_way(project) if project.target_error else None
    return {
        "stage": outlook.auto_label(project),
        "limit": as_limit(project.target_error),
        "promise": promise_of_target(project.target_error, project.mode),
        "unit": "steps" if project.mode == Project.Mode.EVERY_STEP else "first errors",
        "learnt": target_settings.combiner_of(project).labelled,
        "to_start": target_settings.labels_to_start(project),
        "forecast": forecast,
        "differ": differ,
        "plot": forecast and _plot(project, forecast, differ),
        "audit": current and reports.report_on(current),
        "acceptances": [reports.report_on(each) for each in sample.accepted_by_target(project)],
    }


def _people_differ(project: Project, figures: Figures) -> float | None:
    if figures.agreement.traces < _FEWEST_SHARED:
        return None
    if project.mode == Project.Mode.EVERY_STEP:
        return figures.differing_steps.rate
    return 1 - figures.agreement.first_error.value if figures.agreement.first_error else None


def _plot(project: Project, forecast: Forecast, differ: float | None) -> charts.Plot | None:
    curve = [Point(100 * limit, round(100 * share)) for limit, share in forecast.reading.items()]
    series = [Series("% that people read", curve)]
    if limit := project.target_error:
        series.append(
            Series("the target", [Point(100 * limit, round(100 * forecast.reading[limit]))])
        )
    if differ is not None:
        edges = [Point(100 * differ, 0), Point(100 * differ, 100)]
        series.append(Series("your people differ", edges, is_guide=True))
    return charts.line_plot(series, "error allowed, %", "Reading left", y_range=(0, 100))
