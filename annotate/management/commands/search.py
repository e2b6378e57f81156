import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, get_args

import msgspec
from django.core.management.base import CommandParser
from rich.progress import MofNCompleteColumn, TimeRemainingColumn

from annotate.errors import InvalidError
from annotate.formats.records import Split
from annotate.management import reward_models
from annotate.management.arguments import add_set_flag, parse_setting
from annotate.management.base import SteplabelCommand, UsageError, progress_bar
from annotate.management.model_flags import add_model_flags, model_from, named_spec, positive
from annotate.management.trace_files import TraceFiles
from annotate.models import Project
from annotate.projects import settings
from annotate.reward_models import search
from annotate.reward_models.hard_negatives import PICKED_BY
from annotate.reward_models.search import (
    MethodResult,
    Search,
    SearchProblem,
    SearchTally,
    SolutionWriter,
)
from annotate.words import pluralize
from inference.sampling import Budget
from inference.search import SearchSettings

_WITH_FLAGS = ("width", "branches", "floor", "max_tokens")


class Command(SteplabelCommand):
    help = "Grow solutions step by step under a reward model, and compare that with best-of-N."

    def add_arguments(self, parser: CommandParser) -> None:
        add = parser.add_argument
        add(
            "file",
            metavar="FILE",
            nargs="?",
            help="problems, in any format that import reads; default: those of --project",
        )
        add_model_flags(parser)
        reward_models.add_choice_flags(parser, "--reward-model")
        add("--width", metavar="N", type=positive, help="how many prefixes to keep; default: 2")
        add(
            "--branches",
            metavar="N",
            type=positive,
            help="how many next steps to draw for each prefix; default: 4",
        )
        add(
            "--floor",
            metavar="X",
            type=float,
            help="drop a step that scores below this, and draw again if all do; alone, it "
            "implies one prefix and one branch",
        )
        names = ", ".join(
            name for name in SearchSettings.__struct_fields__ if name not in _WITH_FLAGS
        )
        add_set_flag(parser, f"one of the settings {names}")
        add("--limit", metavar="N", type=positive, help="solve this many problems at most")
        add(
            "--split",
            choices=get_args(Split),
            help="solve only the project's problems in this split",
        )
        add(
            "--without-best-of-n",
            action="store_true",
            help="skip the comparison with best-of-N, which halves the tokens",
        )
        add(
            "--output",
            metavar="FILE",
            type=Path,
            help="write each solution to this new file, in the traces format",
        )
        add(
            "--add",
            choices=("wrong", "all"),
            help="add solutions to the queue of --project: those with a wrong answer, or all",
        )

    def run(self, **options: Any) -> None:
        slug = options["project"]
        if not slug and (options["add"] or not options["file"]):
            raise UsageError("Give a FILE of problems or a --project. --add needs a --project.")
        if options["file"] and options["split"]:
            raise UsageError("--split chooses among a project's problems, so leave out the FILE.")
        policy, project = model_from(options, "Searching"), settings.find(slug) if slug else None
        search_settings, name = _settings(options, project), options["reward_model"]
        if project and project.splitting in ("sentences", "pattern"):
            self.note(
                f"The project splits by {project.splitting}, but a search's steps end at lines."
            )
        version = reward_models.version_named(slug, name, "--reward-model")
        problems = self.problems(project, options)
        model = reward_models.load_chosen(version, name, options["aggregation"])
        trained_on = reward_models.trained_on(version, name)
        if seen := sum(trained_on.knows(each.problem) for each in problems):
            self.note(f"The reward model was trained on {seen:,} of these, which flatters it.")
        spec, budget = named_spec(policy, options), Budget(options["token_budget"])
        compares = not options["without_best_of_n"] and all(each.answer for each in problems)
        meta = {"generator": spec.model, PICKED_BY: version.name if version else name}
        with (
            options["output"].open("xb") if options["output"] else nullcontext() as file,
            SolutionWriter(meta, file, project, options["add"]) as writer,
            progress_bar(MofNCompleteColumn(), TimeRemainingColumn()) as bar,
        ):
            advance = partial(bar.advance, bar.add_task("Searching", total=len(problems)))
            tally = Search(spec, search_settings, model, budget, compares).run(
                problems, writer, advance
            )
        if writer.held_out:
            self.note(f"{writer.held_out:,} not added, for their problems are held out.")
        self.report(tally, writer.added if options["add"] else None)

    def problems(self, project: Project | None, options: dict[str, Any]) -> list[SearchProblem]:
        if project and not options["file"]:
            problems = search.problems_of(project, options["split"], options["limit"])
        else:
            readings = TraceFiles(self, [options["file"]], {}).readings()
            problems = search.problems_in((each.trace for each in readings), options["limit"])
        search.check_problems(problems, options["add"])
        if count := sum(not each.answer for each in problems):
            self.note(
                f"{pluralize(count, 'problem')} with no reference answer: best-of-N is not run."
            )
        return problems

    def report(self, tally: SearchTally, added: int | None) -> None:
        gain, failed = tally.gain, sum(tally.failures.values())
        data = {"problems": tally.problems, "failed": failed, "search": _figures(tally.search)}
        lines = [
            f"On {pluralize(tally.problems, 'problem')}:",
            f"{'':16}{'right, in %':24}{'unfinished':>10}{'tokens written':>16}{'read':>12}",
            _row("Beam search", tally.search),
        ]
        if gain:
            n = tally.samples / tally.problems
            data["best_of_n"] = _figures(tally.best_of_n) | {"n": n}
            data |= reward_models.flat_figure("gain", gain)
            points = (f"{100 * each:+.1f}" for each in (gain.value, gain.low, gain.high))
            lines += [
                _row(f"Best of {n:.1f}", tally.best_of_n),
                "The search gains {} points ({} to {}).".format(*points),
            ]
        if added is not None:
            data["added"] = added
            lines.append(f"Added {pluralize(added, 'trace')} to the project.")
        for cause, count in tally.failures.items():
            self.note(f"{count:,} failed: {cause}")
        if stop := tally.stopped_by:
            data["detail"] = stop
            self.note(f"Error: {stop}\nThe figures cover only the problems that were finished.")
        self.result(msgspec.to_builtins(data), "\n".join(lines))
        if failed or stop:
            sys.exit(1)


def _settings(options: dict[str, Any], project: Project | None) -> SearchSettings:
    given = dict(parse_setting(pair, ("instruction",)) for pair in options["set"])
    given |= {name: options[name] for name in _WITH_FLAGS if options[name] is not None}
    try:
        return search.settings_for(given, project)
    except InvalidError as error:
        raise UsageError(str(error)) from None


def _figures(method: MethodResult) -> dict[str, Any]:
    tokens = {"tokens": method.written, "tokens_read": method.read}
    accuracy = reward_models.flat_figure("accuracy", method.accuracy)
    return accuracy | tokens | {"unfinished": method.unfinished}


def _row(title: str, method: MethodResult) -> str:
    right = "–"
    if each := method.accuracy:
        right = f"{100 * each.value:.1f} ({100 * each.low:.1f} to {100 * each.high:.1f})"
    return f"{title:16}{right:24}{method.unfinished:10,}{method.written:16,}{method.read:12,}"
