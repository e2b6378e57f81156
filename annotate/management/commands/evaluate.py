import sys
from typing import Any

import msgspec
from django.core.management.base import CommandParser
from rich.progress import MofNCompleteColumn, TimeRemainingColumn

from annotate.management import model_flags, reward_models
from annotate.management.base import SteplabelCommand, UsageError, progress_bar, with_interval
from annotate.management.trace_files import TraceFiles, add_reading_flags
from annotate.models.suggestions import REWARD_MODEL
from annotate.reward_models import evaluation
from annotate.words import pluralize
from inference.comparison import Comparison, Interval, Share
from inference.sampling import Budget
from training import metrics, run
from training.report import format_estimate


class Command(SteplabelCommand):
    help = "Measure a reward model or a labeller against the labels in a file."

    def add_arguments(self, parser: CommandParser) -> None:
        add = parser.add_argument
        add(
            "file",
            metavar="FILE",
            help="labelled traces, in any format that import reads; - for stdin",
        )
        model_flags.add_labeller_flags(parser, default_method=REWARD_MODEL)
        add_reading_flags(parser)

    def run(self, **options: Any) -> None:
        files = TraceFiles(self, [options["file"]], options)
        if options["method"] != REWARD_MODEL:
            self.of_labeller(files, options)
        elif options["model"]:
            self.of_reward_model(files, options)
        else:
            raise UsageError(
                "Name a reward model with --model, or give --method a labeller, such as judge."
            )
        if files.rejected:
            sys.exit(1)

    def of_reward_model(self, files: TraceFiles, options: dict[str, Any]) -> None:
        model = reward_models.load_from_flags(None, options)
        examples, seen = evaluation.examples_for_model(
            (each.trace for each in files.readings()),
            reward_models.trained_on(None, options["model"]),
            options["limit"],
            self.note,
        )
        with reward_models.progress_display() as on_progress:
            scores = run.score_all(model.scorer, examples, on_progress, "Scoring")
        results = metrics.measure(examples, scores, model.threshold)
        if results.steps_beyond_limit:
            self.note(
                f"{pluralize(results.steps_beyond_limit, 'rated step')} lay beyond the length "
                "limit. They count as misses in F1, and are left out of the other figures."
            )
        report = msgspec.to_builtins(results) | {"threshold": model.threshold, "trained_on": seen}
        for name in ("auroc", "f1", "calibration_error"):
            report |= reward_models.flat_figure(name, getattr(results, name))
        f1 = format_estimate(results.f1, 1)
        rows = {
            "traces": f"{results.traces:,}",
            "ProcessBench F1": f"{f1}, at a threshold of {model.threshold}",
            "step AUROC": format_estimate(results.auroc),
            "calibration error": format_estimate(results.calibration_error),
        }
        self.result(report, _aligned(rows))

    def of_labeller(self, files: TraceFiles, options: dict[str, Any]) -> None:
        config = model_flags.config_from(options, None)
        records = (each.trace for each in files.readings())
        examples = evaluation.traces_for_labeller(records, config, options["limit"], self.note)
        budget = Budget(options["token_budget"])
        with progress_bar(MofNCompleteColumn(), TimeRemainingColumn()) as bar:
            task = bar.add_task(config.labeller.title, total=len(examples))
            comparison, tally, stop = evaluation.evaluate_labeller(
                examples, config, budget, lambda: bar.advance(task)
            )
        for line in tally.details():
            self.note(line)
        report = msgspec.to_builtins(comparison) | {
            "traces": comparison.suggested.of,
            "abstained": tally.abstained,
            "failed": tally.failed,
            "tokens": budget.spent,
        }
        if stop:
            report["detail"] = stop
            self.note(f"Error: {stop}\nThe figures cover only the traces that were finished.")
        self.result(report, _table_of(comparison))
        if tally.failed or stop:
            sys.exit(1)


def _table_of(found: Comparison) -> str:
    rows = {
        "traces with a suggestion": f"{found.suggested.count:,} of {found.suggested.of:,}",
        "first errors found": _share(found.first_errors_found, found.first_errors_found_interval),
        "sound traces passed": _share(
            found.sound_traces_passed, found.sound_traces_passed_interval
        ),
        "false alarms on sound steps": _share(found.false_alarms, found.false_alarms_interval),
        "ProcessBench F1": with_interval(found.f1, found.f1_interval, ".1f"),
        "step AUROC": with_interval(found.auroc, found.auroc_interval, ".3f"),
    }
    return _aligned(rows)


def _share(share: Share, interval: Interval | None) -> str:
    return f"{with_interval(share.rate, interval, '.1%')}, {share.count:,} of {share.of:,}"


def _aligned(rows: dict[str, str]) -> str:
    return "\n".join(f"{name:<29}{value}" for name, value in rows.items())
