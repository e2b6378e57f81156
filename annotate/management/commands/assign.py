from typing import Any

from django.core.management.base import CommandParser

from annotate.formats.json_values import convert
from annotate.management.arguments import add_flags, from_flags, text
from annotate.management.base import SteplabelCommand, UsageError, printable
from annotate.models import Project
from annotate.projects import settings
from annotate.traces import batch_progress, batches
from annotate.traces.batch_progress import BatchList, BatchProgress
from annotate.traces.batches import SendOptions
from annotate.traces.search import Filter, batch_numbered
from annotate.words import pluralize


class Command(SteplabelCommand):
    help = "Send traces to named people, list how far they have come, or take a batch back."

    def add_arguments(self, parser: CommandParser) -> None:
        add = parser.add_argument
        add("--project", metavar="SLUG", type=text, required=True, help="the project")
        action = parser.add_mutually_exclusive_group().add_argument
        action(
            "--to",
            metavar="USERNAME",
            type=text,
            action="append",
            help="send the chosen traces to this member; without it, list the batches",
        )
        action(
            "--take-back",
            metavar="BATCH",
            type=int,
            help="return this batch's unfinished traces to the ordinary queue",
        )
        add("--name", metavar="TEXT", type=text, default="", help="a name for the new batch")
        add("--note", metavar="TEXT", type=text, default="", help="a note for its people")
        add("--all", action="store_true", help="send every trace, with no filter")
        add("--dry-run", action="store_true", help="count what would be sent, and stop")
        add_flags(parser.add_argument_group("choosing traces"), Filter)

    def run(self, **options: Any) -> None:
        project, where = settings.find(options["project"]), from_flags(options, Filter)
        if options["to"]:
            self.send(project, where, options)
        elif where or any(options[name] for name in ("name", "note", "all", "dry_run")):
            raise UsageError("Those flags are for sending traces. Name the people with --to.")
        elif options["take_back"] is not None:
            taken = batches.take_back(batch_numbered(project, options["take_back"]))
            self.result(taken, taken.summary())
        else:
            listed = batch_progress.listed(project)
            self.result(listed, printable(_described(listed)))

    def send(self, project: Project, where: Filter, options: dict[str, Any]) -> None:
        if bool(where) == options["all"]:
            raise UsageError("Choose the traces with a filter, such as --meta, or else give --all.")
        given = {name: options[name] for name in ("name", "note", "dry_run")}
        asked = convert(given | {"people": options["to"], "where": {}}, SendOptions)
        asked.where = where
        report = batches.send(project, asked)
        self.result(report, "\n".join([report.summary(), *report.notes]))


def _described(listed: BatchList) -> str:
    return "\n".join(map(_lines, listed.batches)) or "No traces have been sent to anyone."


def _lines(batch: BatchProgress) -> str:
    title = f"Batch {batch.id}" + (f" ({batch.name})" if batch.name else "")
    state = "taken back" if batch.taken_back_at else f"{batch.waiting:,} waiting"
    lines = [f"{title}: {batch.done:,} of {pluralize(batch.traces, 'trace')} done, {state}"]
    for each in batch.people:
        left = f"{each.left:,} left" if each.status == "active" else each.status
        lines.append(f"  {each.name}: {each.labelled:,} labelled, {each.skipped:,} skipped, {left}")
    return "\n".join(lines)
