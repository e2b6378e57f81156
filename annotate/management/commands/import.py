import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from django.core.management.base import CommandParser

from annotate.errors import InvalidError
from annotate.formats.files.detection import files_in, split_of
from annotate.formats.joining import JoinedFile
from annotate.formats.reader import files_on_disk
from annotate.formats.rejects import RejectedRows
from annotate.imports.importer import ImportChoices, ImportOptions, dry_run, import_file
from annotate.imports.report import ImportReport
from annotate.management import hub
from annotate.management.arguments import add_flags, from_flags, text
from annotate.management.base import SteplabelCommand, UsageError, opened
from annotate.management.destinations import destination
from annotate.models import Project
from annotate.projects import settings
from annotate.words import pluralize
from inference.text import storable_text

SHOWN_FAULTS = 20
Files = dict[str, ImportOptions]


class Command(SteplabelCommand):
    help = "Add traces from files to a project, or undo an import."

    def add_arguments(self, parser: CommandParser) -> None:
        add = parser.add_argument
        add(
            "files",
            metavar="FILE",
            nargs="*",
            help="JSON Lines, JSON, CSV, xlsx, Parquet, gzip or a folder of them; "
            "hf://datasets/OWNER/NAME for the Hub; - for stdin",
        )
        add(
            "--project",
            metavar="SLUG",
            type=text,
            required=True,
            help="the project, which is created if it is new",
        )
        add(
            "--join",
            metavar="FILE",
            action="append",
            default=[],
            help="the file of problems or requests that the replies belong to",
        )
        add_flags(parser.add_argument_group("reading a file"), ImportChoices)
        add("--rejected", metavar="FILE", type=text, help="write the rejected records to this file")
        add("--undo", metavar="ID", type=int, help="undo the import with this id")
        add("--dry-run", action="store_true", help="report what would happen; store nothing")
        add("--background", action="store_true", help="queue it for a worker")

    def run(self, **options: Any) -> None:
        if (options["undo"] is None) != bool(options["files"]):
            raise UsageError("Give either the files to import, or --undo and an import's id.")
        if options["files"]:
            self.import_files(options)
        else:
            self.undo(options)

    def import_files(self, options: dict[str, Any]) -> None:
        slug = options["project"]
        project = Project.objects.filter(slug=slug).first()
        try:
            settings.check_slug(slug)
            how = from_flags(options, ImportChoices).options(project)
        except InvalidError as error:
            raise UsageError(str(error)) from None
        is_queued = options["background"] and not options["dry_run"]
        self.downloads: list[hub.Download] = []
        files = _files([self.on_disk(name, is_queued) for name in options["files"]], how)
        files = _with_joins(files, [self.on_disk(name, is_queued) for name in options["join"]], how)
        if is_queued and any(each.join for each in files.values()):
            raise UsageError(
                "A worker reads one file. Put the files to join in one zip, or drop --background."
            )
        if options["rejected"] and (len(files) > 1 or is_queued):
            raise UsageError("--rejected takes one file at a time, and no --background.")
        if options["rejected"] and _is_among(Path(options["rejected"]), files):
            raise UsageError("--rejected would overwrite the file to import. Name another.")
        if is_queued:
            self.queue(files, settings.find_or_create(slug))
            return

        total = ImportReport(dry_run=options["dry_run"])
        seen: set[str] = set()
        for name, how in files.items():
            with self.rejects_to(options["rejected"]) as rejects, opened(name) as stream:
                if options["dry_run"]:
                    report = dry_run(project, stream, how, seen, rejects)
                else:
                    project = settings.find_or_create(slug)
                    first, file = total.import_id, Path(name).name
                    report = import_file(project, stream, file, how, None, rejects, first)
                self.show_faults(self.shown(name), report, is_joined=bool(how.join))
            total.include(report, "" if how.join else storable_text(self.shown(name)))
        number = f" This is import {total.import_id}." if total.import_id else ""
        self.result(total, total.summary() + number)
        if total.rejected:
            sys.exit(1)

    def undo(self, options: dict[str, Any]) -> None:
        from annotate.imports import undo
        from annotate.management import foreground
        from annotate.traces import search

        is_reading = from_flags(options, ImportChoices) != ImportChoices()
        if is_reading or options["rejected"] or options["join"]:
            raise UsageError("--undo takes back a whole import, and no option for reading files.")
        run = search.import_numbered(settings.find(options["project"]), options["undo"])
        report = undo.plan(run) if options["dry_run"] else undo.begin(run)
        self.note(f"Import {run.pk} is of {report.title}. {report.people()}")
        if options["background"] and not report.dry_run:
            job = undo.queue(run, report, None)
            self.result({"jobs": [job.pk], "import": run.pk}, f"Queued as job {job.pk}.")
            return
        if not report.dry_run:
            undo.finish(run)
            if run.project.has_estimates:
                foreground.combine_here(run.project)
        self.result(report, " ".join([report.summary(), *report.details()]))

    def on_disk(self, name: str, is_queued: bool) -> str:
        """A data set on the Hub becomes a folder, which lasts until the command ends."""
        if not hub.is_address(name):
            return name
        self.downloads.append(download := self._exit_stack.enter_context(hub.downloaded(name)))
        if is_queued and download.has_images:
            raise UsageError(f"A worker could not see the images of {name}. Drop --background.")
        return download.folder

    def shown(self, name: str) -> str:
        for download in self.downloads:
            name = download.shown(name)
        return name

    def queue(self, files: Files, project: Project) -> None:
        from annotate.imports import uploads

        jobs, first = [], None
        for name, how in files.items():
            with opened(name) as stream:
                file = uploads.stage(stream, Path(name).name)
            job = uploads.queue_import(project, file, how, first_file=first)
            jobs.append(job.pk)
            first = first or job.arguments["import_id"]
        said = f"Queued as job {', '.join(map(str, jobs))}. This is import {first}."
        self.result({"jobs": jobs, "import": first}, said)

    @contextmanager
    def rejects_to(self, name: str | None) -> Iterator[RejectedRows | None]:
        if name is None:
            yield None
            return
        with destination(name) as file:
            yield (rejects := RejectedRows(file))
        self.note(f"Wrote {pluralize(rejects.count, 'rejected record')} to {name}.")

    def show_faults(self, name: str, report: ImportReport, *, is_joined: bool) -> None:
        faults = report.faults()
        for fault in faults[:SHOWN_FAULTS]:
            self.note(fault.removeprefix("in ") if is_joined else f"{name}, {fault}")
        if len(faults) > SHOWN_FAULTS:
            self.note(f"{name}: there are more faults; --json lists them.")
        for warning, count in report.warnings.items():
            self.note(f"{name}: {warning} ({count:,} of the records)")
        if report.proposal:
            self.note(f"{name}: {report.proposal.advice()}")


def _is_among(path: Path, files: Files) -> bool:
    names = [*files, *(file.path for how in files.values() for file in how.join)]
    return path.exists() and any(name != "-" and path.samefile(name) for name in names)


def _with_joins(files: Files, named: list[str], how: ImportOptions) -> Files:
    """Make one import of the files that must be read together, under the name of the first."""
    for name in named:
        if not (Path(name).is_file() or Path(name).is_dir()):
            raise InvalidError(f"There is no file {name} to join.")
    partners = _files(named, replace(how, split=None))
    named = list(partners)
    # To look into a pipe would empty it.
    listed = {
        name: JoinedFile(name, each.split, each.root_folder)
        for name, each in files.items()
        if named or Path(name).is_file()
    }
    if named:
        same = {
            name: n for name in listed for n in named if Path(name).resolve() == Path(n).resolve()
        }
        splits = {n: listed.pop(name).split for name, n in same.items()}
        if not listed:
            raise UsageError("A file cannot be joined to itself.")
        others = (
            JoinedFile(name, splits.get(name, each.split), each.root_folder, is_named=True)
            for name, each in partners.items()
        )
        group = (*listed.values(), *others)
        return {group[0].path: replace(how, join=group)}
    joins = how.joiner().joins_among(files_on_disk(tuple(listed.values()), how))
    groups = [tuple(listed[name] for name in (*each.replies, *each.problems)) for each in joins]
    joined = {file.path for group in groups for file in group}
    alone = {name: each for name, each in files.items() if name not in joined}
    return {group[0].path: replace(how, join=group) for group in groups} | alone


def _beside(file: Path, how: ImportOptions) -> ImportOptions:
    return replace(how, folder=str(file.absolute().parent))


def _files(names: list[str], how: ImportOptions) -> Files:
    """In a folder, a file's name may give its split."""
    files: Files = {}
    for name in names:
        if name != "-" and Path(name).is_dir():
            if not (inside := files_in(Path(name))):
                raise InvalidError(f"The folder {name} holds no data files.")
            for each in inside:
                split, root = how.split or split_of(each), str(Path(name).absolute())
                files[str(each)] = replace(_beside(each, how), split=split, root_folder=root)
        elif name == "-":
            files[name] = how
        elif Path(name).exists():
            files[name] = _beside(Path(name), how)
        else:
            raise InvalidError(f"There is no file {name}.")
    return files
