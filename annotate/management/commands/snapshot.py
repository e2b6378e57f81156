from typing import Any

from django.core.management.base import CommandParser

from annotate.errors import InvalidError
from annotate.exports import snapshots
from annotate.exports.registry import EXPORTERS, AllExportOptions
from annotate.exports.snapshots import SnapshotSummary
from annotate.management.arguments import add_flags, from_flags, text
from annotate.management.base import SteplabelCommand, UsageError
from annotate.management.foreground import grade_here, run_here
from annotate.models import Job
from annotate.options import options_of
from annotate.projects import settings
from annotate.traces.search import Filter


class Command(SteplabelCommand):
    help = "Keep an export for good under a name, or list those that are kept."

    def add_arguments(self, parser: CommandParser) -> None:
        add = parser.add_argument
        add(
            "name",
            metavar="NAME",
            nargs="?",
            type=text,
            help="the new snapshot's name; without it, list the snapshots",
        )
        add("--project", metavar="SLUG", type=text, required=True, help="the project")
        add("--format", choices=EXPORTERS, help="the format to write")
        add("--background", action="store_true", help="queue it for a worker")
        add_flags(parser.add_argument_group("choosing traces"), Filter)
        filters = [each.name for each in options_of(Filter)]
        add_flags(parser.add_argument_group("export options"), AllExportOptions, filters)

    def run(self, **options: Any) -> None:
        name, how = options["name"], from_flags(options, AllExportOptions)
        if bool(name) != bool(options["format"]):
            raise UsageError("A new snapshot needs both a NAME and --format.")
        project = settings.find(options["project"])
        if not name:
            kept = list(map(snapshots.summary_of, project.snapshots.order_by("pk")))
            self.result({"snapshots": kept}, "\n".join(map(_line, kept)) or "No snapshots yet.")
            return
        if how.outcome:
            grade_here(project)
        job = snapshots.start(
            project, name, options["format"], how, in_foreground=not options["background"]
        )
        if job.is_foreground:
            run_here(job)
            if job.state != Job.State.DONE:
                raise InvalidError(job.cause or "The job was cancelled.")
        made = snapshots.summary_of(snapshots.find(project, name))
        for line in made.report.details() if made.report else ():
            self.note(line)
        self.result(made, _line(made))


def _line(snapshot: SnapshotSummary) -> str:
    start = f"{snapshot.name}  {snapshot.format}  {snapshot.created_at:%Y-%m-%d %H:%M} UTC"
    if snapshot.report is None:
        return f"{start}  not made yet: see job {snapshot.job}"
    return f"{start}  sha256 {snapshot.sha256}  {snapshot.report.summary()}"
