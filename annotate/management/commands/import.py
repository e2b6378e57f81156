import sys
from pathlib import Path
from typing import Any, get_args

from django.core.management.base import CommandParser

from annotate.corpus.importing import ImportOptions, dry_run, import_file
from annotate.corpus.report import ImportReport
from annotate.corpus.uploads import queue_import
from annotate.errors import InvalidError
from annotate.formats.reading import parse_mapping
from annotate.formats.records import Split
from annotate.management.base import SteplabelCommand, UsageError, add_reading_flags, opened, text
from annotate.models import Project
from annotate.projects import settings

SHOWN_FAULTS = 20


class Command(SteplabelCommand):
    help = "Add traces from files to a project."

    def add_arguments(self, parser: CommandParser) -> None:
        add = parser.add_argument
        add("files", metavar="FILE", nargs="+", help="JSON Lines or a JSON list; - for stdin")
        add("--project", metavar="SLUG", type=text, required=True, help="created if it is new")
        add_reading_flags(parser)
        add("--split", choices=get_args(Split), help="default: 80/10/10 by problem")
        add("--without-labels", action="store_true", help="leave out the file's labels")
        add("--dry-run", action="store_true", help="report what would happen; store nothing")
        add("--background", action="store_true", help="queue it for a worker")

    def run(self, **options: Any) -> None:
        slug = options["project"]
        try:
            settings.check_slug(slug)
            how = ImportOptions(
                format=options["format"],
                encoding=options["encoding"],
                mapping=parse_mapping(options["map"]),
                split=options["split"],
                without_labels=options["without_labels"],
            )
        except InvalidError as error:
            raise UsageError(str(error)) from None
        for name in options["files"]:
            if name != "-" and (not Path(name).exists() or Path(name).is_dir()):
                raise InvalidError(f"There is no file {name}.")

        if options["background"] and not options["dry_run"]:
            self.queue(options["files"], settings.find_or_create(slug), how)
            return

        total = ImportReport(dry_run=options["dry_run"])
        seen: set[str] = set()
        for name in options["files"]:
            with opened(name) as stream:
                if options["dry_run"]:
                    report = dry_run(Project.objects.filter(slug=slug).first(), stream, how, seen)
                else:
                    report = import_file(
                        settings.find_or_create(slug), stream, Path(name).name, how
                    )
            self.show_faults(name, report)
            total.include(report, name.encode(errors="replace").decode())
        self.result(total, total.summary())
        if total.rejected:
            sys.exit(1)

    def queue(self, names: list[str], project: Project, how: ImportOptions) -> None:
        jobs = []
        for name in names:
            with opened(name) as stream:
                jobs.append(queue_import(project, stream, Path(name).name, how).pk)
        self.result({"jobs": jobs}, f"Queued as job {', '.join(map(str, jobs))}.")

    def show_faults(self, name: str, report: ImportReport) -> None:
        faults = report.faults()
        for fault in faults[:SHOWN_FAULTS]:
            self.note(f"{name}, {fault}")
        if len(faults) > SHOWN_FAULTS:
            self.note(f"{name}: there are more faults; --json lists them.")
        for warning, count in report.warnings.items():
            self.note(f"{name}: {warning} ({count:,} of the records)")
