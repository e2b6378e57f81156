from pathlib import Path
from typing import Any

from django.core.management.base import CommandParser

from annotate.errors import InvalidError
from annotate.management import reward_models
from annotate.management.arguments import text
from annotate.management.base import SteplabelCommand, UsageError, printable
from annotate.management.model_flags import positive
from annotate.models import ModelVersion
from annotate.projects import settings
from annotate.reward_models import model_files, registry, train_requests
from annotate.reward_models.registry import Version
from training.report import format_estimate


def version_number(argument: str) -> int:
    return positive(argument.removeprefix("v"))


class Command(SteplabelCommand):
    help = "List a project's reward models, or add, promote, roll back or download one."

    def add_arguments(self, parser: CommandParser) -> None:
        add, action = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
        add("--project", metavar="SLUG", type=text, required=True, help="the project")
        action(
            "--promote", metavar="VERSION", type=version_number, help="put this version into use"
        )
        action(
            "--roll-back", action="store_true", help="return to the version that was in use before"
        )
        action(
            "--download",
            metavar="VERSION",
            type=version_number,
            help="write this version to --output, as a zip file",
        )
        action(
            "--add",
            metavar="MODEL",
            type=text,
            help="add a ready-made model, by its folder or Hub name",
        )
        add("--output", metavar="FILE", type=Path, help="with --download: the file to write")
        add(
            "--server",
            metavar="URL",
            type=text,
            help="with --add: the address of a vLLM server that serves the model",
        )
        add(
            "--key-variable",
            metavar="NAME",
            type=text,
            help="the environment variable that holds the server's key",
        )
        add("--background", action="store_true", help="leave checking and scoring to a worker")

    def run(self, **options: Any) -> None:
        project, in_foreground = settings.find(options["project"]), not options["background"]
        if bool(options["download"]) != bool(options["output"]):
            raise UsageError("--download and --output go together.")
        if (options["server"] or options["key_variable"]) and not options["add"]:
            raise UsageError("--server and --key-variable are for --add.")
        if options["download"]:
            _save(registry.numbered(project, options["download"]), options["output"])
            self.note(f"Wrote {options['output']}.")
        elif options["promote"]:
            registry.promote(project, registry.numbered(project, options["promote"]))
        elif options["roll_back"]:
            registry.roll_back(project)
        elif options["add"] is not None:
            origin = reward_models.origin_from(
                options["add"], options["server"], options["key_variable"]
            )
            job = train_requests.register_pretrained(
                project, origin, None, in_foreground=in_foreground
            )
            self.note(
                reward_models.outcome_of_run(job).message
                if in_foreground
                else f"Queued as job {job.pk}."
            )
        if in_foreground and (options["promote"] or options["roll_back"] or options["add"]):
            reward_models.score_pool(project)
        listed = registry.listed(project)
        self.result(listed, "\n".join(map(_line_of, listed.versions)) or "No models yet.")


def _save(version: ModelVersion, path: Path) -> None:
    chunks = model_files.zipped(version)
    try:
        with path.open("xb") as file:
            file.writelines(chunks)
    except OSError as error:
        raise InvalidError(f"Cannot write {path}: {error.strerror}.") from None


def _line_of(version: Version) -> str:
    check = "outdated" if version.is_outdated else version.check
    state = ", ".join(filter(None, [check, "in use" * version.in_use]))
    measured = version.report.test.auroc if version.report.is_measured else None
    auroc = f"AUROC {format_estimate(measured, 2)}" if measured else "too few held out to measure"
    figures = f"{version.steps_labelled:,} steps labelled, {auroc}"
    return printable(f"v{version.number:<4}{version.preset:<12}{state:<20}{figures}")
