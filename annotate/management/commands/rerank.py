import sys
from typing import Any

import msgspec
from django.core.management.base import CommandParser

from annotate.errors import InvalidError
from annotate.management import reward_models
from annotate.management.arguments import text
from annotate.management.base import SteplabelCommand, UsageError
from annotate.management.foreground import grade_here
from annotate.management.trace_files import TraceFiles, add_outcome_flag, add_reading_flags
from annotate.models import ModelVersion
from annotate.reward_models import best_of_n, rerank
from annotate.reward_models.rerank import Reranking
from annotate.words import pluralize
from inference.grading.grader import Grader
from training.best_of_n import Curves

_FOR_PER_FILE = ("aggregation", "outcome_model", "outcome_field", "server")


class Command(SteplabelCommand):
    help = "Compare best-of-N by a reward model with voting, on a file or a project's own traces."

    def add_arguments(self, parser: CommandParser) -> None:
        add = parser.add_argument
        add(
            "file",
            metavar="FILE",
            nargs="?",
            help="several traces for each problem, in any format that import reads",
        )
        reward_models.add_choice_flags(parser)
        reward_models.add_pooling_flags(parser)
        add("--outcome-model", metavar="DIR", type=text, help="an outcome model to compare with")
        add_outcome_flag(parser)
        add_reading_flags(parser)

    def run(self, **options: Any) -> None:
        version = reward_models.version_named(options["project"], options["model"])
        if options["file"]:
            self.on_file(version, options)
        elif version and not any(options[name] for name in _FOR_PER_FILE):
            self.on_project(version)
        else:
            raise UsageError("Give a FILE; or only --project, and --model for one of its versions.")

    def on_project(self, version: ModelVersion) -> None:
        grade_here(version.project)
        reward_models.outcome_of_run(best_of_n.start(version, None, in_foreground=True))
        version.refresh_from_db()
        self.report(msgspec.convert(version.best_of_n, Reranking), {"version": version.number})

    def on_file(self, version: ModelVersion | None, options: dict[str, Any]) -> None:
        files = TraceFiles(self, [options["file"]], options, version.project if version else None)
        model, other = reward_models.load_from_flags(version, options), options["outcome_model"]
        outcome_model = reward_models.load_chosen(None, other) if other else None
        trained_on = [reward_models.trained_on(version, options["model"])]
        trained_on += [reward_models.trained_on(None, other)] if other else []
        with Grader() as grader, reward_models.progress_display() as on_progress:
            records = (each.trace for each in files.readings())
            problems = rerank.candidates_in(records, grader, options["outcome_field"], self.note)
            report, counts = rerank.rerank_unseen(
                problems, trained_on, model, outcome_model, grader, on_progress
            )
        self.report(report, counts)
        if files.rejected:
            sys.exit(1)

    def report(self, report: Reranking, facts: dict[str, Any]) -> None:
        if (curves := report.curves) is None:
            raise InvalidError(" ".join(report.notes))
        for note in report.notes:
            self.note(note)
        accuracy = {name: each.value for name, each in curves.accuracy.items()}
        data = {"accuracy": accuracy, "aggregation": report.aggregation} | facts
        self.result(data | msgspec.to_builtins(curves), _table_of(curves, report.aggregation))


def _table_of(curves: Curves, aggregation: str) -> str:
    lines = [
        f"Right answers in %, on {pluralize(curves.traces, 'trace')} of "
        f"{pluralize(curves.problems, 'problem')}, with rewards by {aggregation}:",
        f"{'N':15}{''.join(f'{each.n:7}' for each in curves.by_n)}   95% interval   over the vote",
    ]
    for title, figures, gain in curves.table():
        line = f"{title:15}{''.join(f'{100 * each.value:7.1f}' for each in figures)}"
        line += f"   {100 * figures[-1].low:4.1f} to {100 * figures[-1].high:<5.1f}"
        if gain:
            line += f"  {100 * gain.value:+.1f} ({100 * gain.low:+.1f} to {100 * gain.high:+.1f})"
        lines.append(line.rstrip())
    return "\n".join(lines)
