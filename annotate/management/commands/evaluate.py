import sys
from random import Random
from typing import Any

import msgspec
from django.core.management.base import CommandParser
from rich.progress import MofNCompleteColumn, TimeRemainingColumn

from annotate.errors import InvalidError
from annotate.formats.reading import Reading, ReadOptions, parse_mapping, read_file
from annotate.machine.evaluation import evaluate, examples_in
from annotate.management import labelling_flags
from annotate.management.base import (
    SteplabelCommand,
    UsageError,
    add_reading_flags,
    opened,
    progress_bar,
)
from annotate.words import counted
from inference.comparison import Comparison, Share
from inference.sampling import Budget


class Command(SteplabelCommand):
    help = "Measure a labeller against the labels in a file."

    def add_arguments(self, parser: CommandParser) -> None:
        add = parser.add_argument
        add("file", metavar="FILE", help="labelled traces, as for import; - for stdin")
        labelling_flags.add_flags(parser)
        add_reading_flags(parser)

    def run(self, **options: Any) -> None:
        try:
            how = ReadOptions(options["format"], options["encoding"], parse_mapping(options["map"]))
        except InvalidError as error:
            raise UsageError(str(error)) from None
        recipe = labelling_flags.recipe_from(options, None)
        with opened(options["file"]) as stream:
            readings = list(read_file(stream, how))
        rejected = [each for each in readings if not isinstance(each, Reading)]
        if rejected:
            first, count = rejected[0], counted(len(rejected), "record")
            self.note(f"{count} rejected. The first, on line {first.line}: {first.reason}")
        examples = examples_in(each.trace for each in readings if isinstance(each, Reading))
        if unlabelled := len(readings) - len(rejected) - len(examples):
            self.note(f"{counted(unlabelled, 'record')} left out, for want of a finished label.")
        if options["limit"] and options["limit"] < len(examples):
            # Files are often sorted by their label.
            examples = Random(0).sample(examples, options["limit"])
        if not examples:
            raise InvalidError("No trace in the file has a finished label to compare with.")

        budget = Budget(options["token_budget"])
        with progress_bar(MofNCompleteColumn(), TimeRemainingColumn()) as bar:
            task = bar.add_task(recipe.labeller.title, total=len(examples))
            comparison, tally, stop = evaluate(examples, recipe, budget, lambda: bar.advance(task))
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
        self.result(report, table_of(comparison))
        if rejected or tally.failed or stop:
            sys.exit(1)


def table_of(comparison: Comparison) -> str:
    rows = {
        "traces with a suggestion": shown(comparison.suggested),
        "first errors found": shown(comparison.first_errors_found),
        "sound traces passed": shown(comparison.sound_traces_passed),
        "false alarms on sound steps": shown(comparison.false_alarms),
        "ProcessBench F1": "–" if comparison.f1 is None else f"{comparison.f1:.1f}",
        "step AUROC": "–" if comparison.auroc is None else f"{comparison.auroc:.3f}",
    }
    return "\n".join(f"{name:<29}{value}" for name, value in rows.items())


def shown(share: Share) -> str:
    return "–" if share.rate is None else f"{share.count:,} of {share.of:,} ({share.rate:.1%})"
