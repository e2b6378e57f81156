import sys
from pathlib import Path
from typing import Any, get_args

import msgspec
from django.contrib.staticfiles import finders
from django.core.management.base import CommandParser
from django.template.loader import render_to_string

from annotate.acceptance import replay
from annotate.charts import Point, Series, line_plot
from annotate.errors import InvalidError
from annotate.formats.records import Mode
from annotate.management import reward_models
from annotate.management.arguments import share
from annotate.management.base import SteplabelCommand, UsageError
from annotate.management.model_flags import positive
from annotate.management.trace_files import TraceFiles, add_outcome_flag, add_reading_flags
from annotate.models.acceptance import as_limit
from annotate.words import pluralize
from training.report import format_estimate
from training.simulation import ALL_ORDERS, OrderResult, Simulation, simulate
from training.task import Progress


class Command(SteplabelCommand):
    help = "Replay a labelled file under each order of the queue, or to a target error."

    def add_arguments(self, parser: CommandParser) -> None:
        add, usual = parser.add_argument, "default: %(default)s"
        add(
            "file",
            metavar="FILE",
            help="labelled traces, in any format that import reads; - for stdin",
        )
        add(
            "--order",
            choices=ALL_ORDERS,
            nargs="+",
            action="extend",
            help="the orders to replay; default: all",
        )
        add(
            "--budget",
            metavar="TRACES",
            type=positive,
            default=240,
            help=f"how many traces to label, including the start; {usual}",
        )
        add(
            "--seeds",
            metavar="N",
            type=positive,
            default=5,
            help=f"how many times to replay the file; {usual}",
        )
        add(
            "--start",
            metavar="TRACES",
            type=int,
            default=40,
            help=f"how many traces to label at random first; {usual}",
        )
        add(
            "--retrain-every",
            metavar="TRACES",
            type=positive,
            default=25,
            help=f"retrain after this many traces; {usual}",
        )
        add("--plot", metavar="FILE", type=Path, help="write the curves to this SVG file")
        add(
            "--target-error",
            metavar="SHARE",
            type=share,
            help="replay labelling to this target, with the file's suggestions as the sources",
        )
        add(
            "--mode",
            choices=get_args(Mode),
            help="with --target-error: the project's mode; default: first_error",
        )
        add_reading_flags(parser)
        add_outcome_flag(parser)

    def run(self, **options: Any) -> None:
        files = TraceFiles(self, [options["file"]], options)
        if options["target_error"]:
            self.to_target(files, options)
        elif options["mode"]:
            raise UsageError("--mode goes with --target-error.")
        else:
            self.by_order(files, options)
        if files.rejected:
            sys.exit(1)

    def to_target(self, files: TraceFiles, options: dict[str, Any]) -> None:
        if options["order"] or options["plot"] or options["outcome_field"]:
            raise UsageError("--target-error takes no --order, --plot or --outcome-field.")
        records = [each for each in files.records() if not each.gold]
        with reward_models.progress_display() as on_progress:
            found = replay.simulate(
                records,
                options["target_error"],
                options["mode"] or "first_error",
                options["seeds"],
                lambda done: on_progress(Progress("Replaying", done, options["seeds"])),
            )
        if found.unfinished:
            self.note(
                f"{pluralize(found.unfinished, 'trace')} left out, for want of a finished label."
            )
        self.result(found, _in_words(found))

    def by_order(self, files: TraceFiles, options: dict[str, Any]) -> None:
        examples, orders = files.examples(options["outcome_field"]), options["order"] or ALL_ORDERS
        if options["plot"] and not options["plot"].parent.is_dir():
            raise InvalidError(f"There is no folder {options['plot'].parent} for the plot.")
        with reward_models.progress_display() as on_progress:
            found = simulate(
                examples,
                orders,
                options["budget"],
                options["seeds"],
                start=options["start"],
                retrain_every=options["retrain_every"],
                on_progress=on_progress,
            )
        if found.unfinished:
            self.note(
                f"{pluralize(found.unfinished, 'trace')} left out, for want of a finished label."
            )
        if "convincing" in orders and all(each.outcome is None for each in examples):
            self.note(
                "No answer is graded, so `convincing` has nothing to go on. See --outcome-field."
            )
        by_order = {each.order: _as_json(each) for each in found.orders}
        self.result(msgspec.to_builtins(found) | {"orders": by_order}, _table_of(found))
        if options["plot"]:
            _draw(found, options["plot"])


def _in_words(found: replay.TargetSimulation) -> str:
    unit = "steps" if found.mode == "every_step" else "first errors"
    return (
        f"{pluralize(found.traces, 'trace')}, {pluralize(len(found.sources), 'source')}, a target "
        f"of {as_limit(found.target_error)}, and the mean of {pluralize(found.seeds, 'seed')}.\n"
        f"Unread: {found.steps_unread:.1%} of steps, and {found.traces_unread:.1%} of traces.\n"
        f"Wrong: {found.error:.1%} of {unit}. Missed: {found.missed:.1%} of incorrect steps.\n"
        f"Seeds that passed the target: {found.broken}."
    )


def _as_json(result: OrderResult) -> dict[str, Any]:
    fields: dict[str, Any] = {"curve": result.curve}
    for name in sorted(vars(result).keys() - {"order", "curve"}):
        fields |= reward_models.flat_figure(name, getattr(result, name))
    return fields


def _table_of(found: Simulation) -> str:
    rows = [("order", "errors per step read", "times random", "by characters read", "step AUROC")]
    for each in found.orders:
        ratios = (each.times_random, each.times_random_by_length)
        by_steps, by_length = (format_estimate(ratio, 2) if ratio else "–" for ratio in ratios)
        rows.append(
            (
                each.order,
                format_estimate(each.errors_per_step_read),
                by_steps,
                by_length,
                format_estimate(each.auroc),
            )
        )
    heading = (
        f"{found.budget:,} of {found.traces:,} traces labelled, {found.start:,} at random first. "
        f"Means of {pluralize(found.seeds, 'seed')}{', with 95% intervals' * (found.seeds > 1)}."
    )
    return "\n".join([heading, *("{:<12}{:<25}{:<22}{:<22}{}".format(*row) for row in rows)])


def _draw(found: Simulation, path: Path) -> None:
    plots = []
    for left, field, name in ((10, "errors_found", "Errors found"), (510, "auroc", "Step AUROC")):
        series = [
            Series(
                each.order,
                [
                    Point(p.steps_read, y)
                    for p in each.curve
                    if (y := getattr(p, field)) is not None
                ],
            )
            for each in found.orders
        ]
        if plot := line_plot(series, "steps read", name):
            plots.append((left, plot))
    style = Path(str(finders.find("css/plot.css"))).read_text(encoding="utf-8")
    try:
        path.write_text(
            render_to_string("models/simulation.svg", {"plots": plots, "style": style}), "utf-8"
        )
    except OSError as error:
        raise InvalidError(f"Cannot write {path}: {error.strerror}.") from None
