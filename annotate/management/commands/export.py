from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
from django.core.management.base import CommandParser

from annotate import audit_log
from annotate.errors import InvalidError
from annotate.exports import registry
from annotate.exports.context import ExportOptions, ExportReport
from annotate.exports.registry import EXPORTERS, AllExportOptions, Export
from annotate.management.arguments import add_flags, from_flags, text
from annotate.management.base import SteplabelCommand, UsageError, showing_size
from annotate.management.destinations import destination, packed, unzipped_into
from annotate.management.model_flags import add_model_flags, model_from, named_spec
from annotate.models import Project
from annotate.options import options_of
from annotate.projects import settings
from annotate.traces.search import Filter
from inference.distillation import Teacher


class Command(SteplabelCommand):
    help = "Write a project's traces and labels as a data set."

    def add_arguments(self, parser: CommandParser) -> None:
        add, what = parser.add_argument, parser.add_mutually_exclusive_group(required=True)
        add("--project", metavar="SLUG", type=text, required=True, help="the project")
        what.add_argument("--format", choices=EXPORTERS, help="the format to write")
        what.add_argument(
            "--snapshot",
            metavar="NAME",
            type=text,
            help="fetch this stored export, in place of --format",
        )
        add(
            "--output",
            metavar="FILE",
            type=text,
            default="-",
            help="the file to write, compressed if it ends in .gz; for huggingface, a folder "
            "or a .zip file; default: stdout",
        )
        add(
            "--push",
            metavar="OWNER/NAME",
            type=text,
            help="push the huggingface format to the Hub, as a private data set",
        )
        add("--public", action="store_true", help="let anyone see the data set that is pushed")
        add_flags(parser.add_argument_group("choosing traces"), Filter)
        besides = [*(each.name for each in options_of(Filter)), "server"]
        add_flags(parser.add_argument_group("export options"), AllExportOptions, besides)
        add_model_flags(parser, "Only the lessons format uses a model.")

    def run(self, **options: Any) -> None:
        output, how = options["output"], from_flags(options | {"server": None}, AllExportOptions)
        if self.wants_json and output == "-" and not options["push"]:
            raise UsageError("--json needs --output, or the two would mix on stdout.")
        if options["snapshot"] and (how or options["server"] or options["model"]):
            raise UsageError("A snapshot never changes, so it takes no filters or options.")
        if options["public"] and not options["push"]:
            raise UsageError("--public goes with --push.")
        project = settings.find(options["project"])
        if options["push"] is not None:
            self.push(project, how, options)
            return
        report = self.export(project, how, output, options)
        if output != "-":
            told = msgspec.to_builtins(report) | {"lines": report.rows, "output": output}
            self.result(told, f"Wrote {output}: {report.summary()}")

    def push(self, project: Project, how: ExportOptions, options: dict[str, Any]) -> None:
        from annotate.exports import snapshots
        from annotate.management import hub

        repo, is_public, output = options["push"], options["public"], options["output"]
        snapshot = options["snapshot"] and snapshots.find(project, options["snapshot"])
        if (snapshot.format if snapshot else options["format"]) != "huggingface":
            raise UsageError("--push takes the format huggingface.")
        if output.lower().endswith((".zip", ".gz")):
            raise UsageError("With --push, --output names a folder in which to keep a copy.")
        hub.check_name(repo)
        with TemporaryDirectory(prefix="steplabel-hub-") as scratch:
            folder = Path(scratch, "export") if output == "-" else Path(output)
            report = self.export(project, how, str(folder), options)
            url = hub.push(folder, repo, is_public=is_public)
        where = f"the {'public' if is_public else 'private'} data set {repo}"
        audit_log.record(project, "exports", "pushed", f"Pushed an export to {where}.")
        told = {"lines": report.rows, "url": url, "private": not is_public}
        self.result(msgspec.to_builtins(report) | told, f"Pushed to {where}: {report.summary()}")

    def export(
        self, project: Project, how: ExportOptions, output: str, options: dict[str, Any]
    ) -> ExportReport:
        if options["snapshot"]:
            from annotate.exports import snapshots

            snapshot = snapshots.find(project, options["snapshot"])
            self.write(snapshots.chunks_of(snapshot), snapshot.format, output)
            report = msgspec.convert(snapshot.report, ExportReport)
        else:
            if how.outcome:
                from annotate.management import foreground

                foreground.grade_here(project)
            export = registry.recorded_export(project, options["format"], how, _teacher(options))
            self.write(_unless_empty(output, export), options["format"], output)
            report = export.report
        if not report.rows:
            self.note(_nothing(options["format"], how))
        for line in report.details():
            self.note(line)
        return report

    def write(self, chunks: Iterable[bytes], format_name: str, output: str) -> None:
        is_zip = EXPORTERS[format_name].suffix == ".zip"
        if is_zip and output == "-" and self.stdout.isatty():
            raise UsageError("That export is a folder. Name it with --output.")
        if output.lower().endswith((".xlsx", ".parquet")):
            raise UsageError(
                f"No format is one {Path(output).suffix} file. Excel opens csv, "
                "and huggingface is a folder of Parquet files."
            )
        is_folder = is_zip and output != "-" and not output.lower().endswith((".zip", ".gz"))
        opened = unzipped_into(output) if is_folder else destination(output)
        shown = showing_size(chunks, "Exporting")
        with opened as raw, packed(raw, output) as file, closing(shown):
            for chunk in shown:
                file.write(chunk)


def _unless_empty(output: str, export: Export) -> Iterator[bytes]:
    """A mistyped filter must not empty yesterday's file."""
    yield from export.chunks
    path = Path(output)
    if not export.report.rows and output != "-" and path.is_file() and path.stat().st_size:
        raise InvalidError(f"There is nothing to export, so {output} was left as it is.")


def _teacher(options: dict[str, Any]) -> Teacher | None:
    if not (options["server"] or options["model"]):
        return None
    if options["format"] != "lessons":
        raise UsageError("Only the format lessons takes a model.")
    teacher = Teacher(named_spec(model_from(options, "Distilling"), options))
    limits = {name: options[name] for name in ("max_tokens", "token_budget") if options[name]}
    return teacher._replace(**limits)


def _nothing(format_name: str | None, how: ExportOptions) -> str:
    if how:
        return "There is nothing to export in this format with those options."
    if format_name and not (exporter := EXPORTERS[format_name]).is_importable:
        return f"There is nothing to export yet in this format. {exporter.description}"
    return (
        "There is nothing to export yet in this format. "
        "A machine's labels need --machine-labels SOURCE."
    )
