from itertools import chain, islice
from typing import Any

from django.core.management.base import CommandParser

from annotate.audit_log import search
from annotate.audit_log.search import DownloadQuery, Entry, EventFilter
from annotate.management.arguments import add_flags, from_flags, text
from annotate.management.base import SteplabelCommand, UsageError, printable
from annotate.management.destinations import destination, packed
from annotate.management.model_flags import positive
from annotate.models import Project
from annotate.projects import settings


class Command(SteplabelCommand):
    help = "List who changed what, newest first, or export that list."

    def add_arguments(self, parser: CommandParser) -> None:
        add = parser.add_argument
        add(
            "--project",
            metavar="SLUG",
            type=text,
            help="the project; without it, list the site's own events",
        )
        add(
            "--limit",
            metavar="N",
            type=positive,
            help=f"how many events to list; default: {search.PAGE_SIZE}",
        )
        add(
            "--format",
            choices=search.CONTENT_TYPES,
            help="export all the events that match, in this format",
        )
        add(
            "--output",
            metavar="FILE",
            type=text,
            help="the file to write, compressed if it ends in .gz; default: stdout",
        )
        add_flags(parser.add_argument_group("choosing events"), EventFilter)

    def run(self, **options: Any) -> None:
        query = from_flags(options, DownloadQuery)
        if options["output"] and not options["format"]:
            raise UsageError("--output needs --format csv or --format jsonl.")
        if options["format"] and options["limit"]:
            raise UsageError("An export holds all that match, so it takes no --limit.")
        project = settings.find(options["project"]) if options["project"] else None
        if options["format"]:
            self.export(project, query, options["output"] or "-")
        else:
            self.show(project, query, options["limit"] or search.PAGE_SIZE)

    def show(self, project: Project | None, conditions: EventFilter, limit: int) -> None:
        found = chain.from_iterable(search.batches_of(project, conditions))
        events = list(islice(found, limit))
        has_more = next(found, None) is not None
        lines = "\n".join(map(_line_of, events)) or "No event matches."
        self.result({"events": events, "more": has_more}, lines)
        if has_more:
            self.note("There are older events. Raise --limit, or export them all with --format.")

    def export(self, project: Project | None, query: DownloadQuery, output: str) -> None:
        if self.wants_json and output == "-":
            raise UsageError("--json needs --output, or the two would mix on stdout.")
        with destination(output) as raw, packed(raw, output) as file:
            file.writelines(search.chunks_of(project, query))
        if output != "-":
            self.result({"output": output}, f"Wrote {output}.")


def _line_of(event: Entry) -> str:
    what = " ".join(event.summary.split()) + (f" [{event.trace_id}]" if event.trace_id else "")
    return printable(f"{event.at:%Y-%m-%d %H:%M:%SZ}  {event.actor:<13} {event.topic:<9} {what}")
