from typing import Any

from django.core.management.base import CommandParser
from rich.progress import TaskProgressColumn, TimeRemainingColumn

from annotate.management.arguments import text
from annotate.management.base import (
    SteplabelCommand,
    columns,
    printable,
    progress_bar,
    with_interval,
)
from annotate.management.foreground import combine_here
from annotate.projects import settings
from annotate.quality.reports import PersonQuality, Quality, quality_of
from annotate.quality.statistics import refresh
from annotate.words import pluralize


class Command(SteplabelCommand):
    help = "Work out how far a project's people agree, and bring its review queue up to date."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--project", metavar="SLUG", type=text, required=True, help="the project"
        )

    def run(self, **options: Any) -> None:
        project = settings.find(options["project"])
        combine_here(project)
        with progress_bar(TaskProgressColumn(), TimeRemainingColumn()) as bar:
            task = bar.add_task("Reading the labels", total=None)
            refresh(project, lambda done, total: bar.update(task, advance=done, total=total))
        quality = quality_of(project)
        self.result(quality, printable("\n".join([*_summary(quality), *_table(quality.people)])))


def _summary(quality: Quality) -> list[str]:
    waiting = f"{pluralize(quality.to_review or 0, 'trace')} to review."
    if not quality.traces_compared:
        return [
            "No trace has two people's ratings yet. That takes an overlap of 2.",
            waiting,
        ]
    alpha, first_error = _agreement(quality)
    return [
        f"On {pluralize(quality.traces_compared, 'trace')} that two people or more have rated, "
        "with 95% intervals:",
        f"  alpha on steps     {alpha}",
        f"  same first error   {first_error}",
        waiting,
    ]


def _table(people: list[PersonQuality]) -> list[str]:
    rows = [["name", "annotations", "alpha", "same first error", "gold", "stage"]]
    for each in people:
        gold = f"{each.gold.count} of {each.gold.of}" if each.gold.of else "-"
        stage = each.stage.replace("_", " ")
        rows.append([each.name, f"{each.annotations:,}", *_agreement(each), gold, stage])
    return ["", *columns(rows)] * bool(people)


def _agreement(figures: Quality | PersonQuality) -> tuple[str, str]:
    return (
        with_interval(figures.alpha, figures.alpha_interval, ".2f"),
        with_interval(figures.first_error_agreement, figures.first_error_interval, ".1%"),
    )
