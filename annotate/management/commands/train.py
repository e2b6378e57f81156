import sys
from pathlib import Path
from typing import Any

import msgspec
from django.core.management.base import CommandParser

from annotate.management import reward_models
from annotate.management.arguments import text
from annotate.management.base import SteplabelCommand, UsageError
from annotate.management.trace_files import TraceFiles, add_outcome_flag, add_reading_flags
from annotate.models import Project
from annotate.projects import settings
from annotate.reward_models import model_files, registry, train_requests
from training import config, run
from training.config import TrainingSettings
from training.data import DataSplits
from training.errors import TrainingError
from training.report import Report

_OF_FILES = ("format", "map", "encoding", "outcome_field")


class Command(SteplabelCommand):
    help = "Train a reward model, on a project or on files."
    claims_storage = True

    def add_arguments(self, parser: CommandParser) -> None:
        add, source = parser.add_argument, parser.add_mutually_exclusive_group(required=True)
        source.add_argument(
            "--project",
            metavar="SLUG",
            type=text,
            help="train a new version of this project's model",
        )
        source.add_argument(
            "--data",
            metavar="FILE",
            nargs="+",
            action="extend",
            help="train on these files, in any format that import reads",
        )
        add("--output", metavar="DIR", type=Path, help="with --data: a new folder for the model")
        add("--background", action="store_true", help="with --project: queue it for a worker")
        add("--save", action="store_true", help="only save the settings, for automatic retraining")
        add_reading_flags(parser)
        add_outcome_flag(parser)
        config.add_flags(parser)

    def run(self, **options: Any) -> None:
        try:
            chosen = config.settings_from(options)
        except TrainingError as error:
            raise UsageError(str(error)) from None
        if bool(options["data"]) != bool(options["output"]):
            raise UsageError("--data and --output go together. A project keeps its own models.")
        if options["data"] and (options["background"] or options["save"]):
            raise UsageError("--background and --save are for a --project.")
        if options["project"] and any(options[name] for name in _OF_FILES):
            raise UsageError("--format, --map, --encoding and --outcome-field are for --data.")
        if options["data"]:
            self.on_files(chosen, options)
        elif options["save"]:
            saved = train_requests.save_settings(
                settings.find(options["project"]), config.given_settings(options)
            )
            self.result({"settings": saved}, "Automatic retraining will use these settings.")
        else:
            try:
                self.on_project(settings.find(options["project"]), options)
            except train_requests.NothingNewError as error:
                self.result({"version": None, "promoted": False, "message": str(error)}, str(error))

    def on_project(self, project: Project, options: dict[str, Any]) -> None:
        in_foreground = not options["background"]
        job = train_requests.start(
            project, config.given_settings(options), None, in_foreground=in_foreground
        )
        if not in_foreground:
            self.result({"job": job.pk}, f"Queued as job {job.pk}.")
            return
        outcome = reward_models.outcome_of_run(job)
        if outcome.version is None:
            raise train_requests.NothingNewError(outcome.message)
        reward_models.score_pool(project)
        version = registry.numbered(project, outcome.version)
        facts = {"job": job.pk, "folder": str(model_files.local_folder(version))}
        self.report_on(version.report, outcome.message, msgspec.to_builtins(outcome) | facts)

    def on_files(self, chosen: TrainingSettings, options: dict[str, Any]) -> None:
        files, folder = TraceFiles(self, options["data"], options), options["output"]
        examples = files.examples(
            options["outcome_field"], chosen.machine_labels, with_alternatives=True
        )
        data = DataSplits.of(filter(chosen.has_use_for, examples))
        with reward_models.progress_display() as on_progress:
            manifest = run.train(data, chosen, folder, on_progress, model_files.states_cache())
        facts = {"folder": str(folder), "settings": manifest.settings, "rejected": files.rejected}
        self.report_on(
            msgspec.convert(manifest.report, Report), f"The model is in {folder}.", facts
        )
        if files.rejected:
            sys.exit(1)

    def report_on(self, report: Report, headline: str, facts: dict[str, Any]) -> None:
        for warning in report.warnings:
            self.note(warning)
        self.result(facts | {"report": report}, f"{headline}\n{reward_models.table_of(report)}")
