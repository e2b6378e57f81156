"""What the commands about reward models share."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import msgspec
from django.core.management.base import CommandParser
from rich.progress import TaskProgressColumn, TextColumn, TimeRemainingColumn

from annotate.errors import InvalidError
from annotate.management.arguments import model_for_workers, text
from annotate.management.base import UsageError, bracketed, progress_bar
from annotate.management.foreground import run_here
from annotate.models import Job, ModelVersion, Project
from annotate.ops.server import free_address, reachable
from annotate.projects import settings
from annotate.reward_models import model_files, registry, rescore, scorer_client
from annotate.reward_models.progress import TrainResult
from annotate.reward_models.train_requests import Origin
from inference.reward.loader import ModelSource, RewardModel, load
from inference.reward.protocol import Aggregation
from training.bootstrap import Estimate
from training.data import TrainedOn
from training.report import Report, format_estimate
from training.task import Progress, ProgressCallback


def origin_from(model: str, server: str | None, key_variable: str | None) -> Origin:
    return Origin(model_for_workers(model, server), server or "", key_variable or "")


def add_choice_flags(parser: CommandParser, flag: str = "--model") -> None:
    """The flags that say which reward model scores, and how a trace's reward is made."""
    add = parser.add_argument
    about = "a folder or hub name; or with --project a version, by default the one in use"
    add(flag, metavar="DIR", type=text, help=about)
    add("--project", metavar="SLUG", type=text, help="use this project's reward model")
    add(
        "--aggregation",
        choices=get_args(Aggregation),
        help="how step scores become a trace's reward; default: what suits the model",
    )


def add_pooling_flags(parser: CommandParser) -> None:
    add = parser.add_argument
    add(
        "--server",
        metavar="URL",
        type=text,
        help="the address of a vLLM pooling server that serves --model",
    )
    add(
        "--key-variable",
        metavar="NAME",
        type=text,
        help="the environment variable that holds the server's key",
    )


def version_named(slug: str | None, name: str | None, flag: str = "--model") -> ModelVersion | None:
    """Return None where `name` is a folder's or a hub's."""
    if not (slug or name):
        raise UsageError(f"Name a reward model with {flag}, or a --project that has one.")
    numbered = re.fullmatch(r"v?([0-9]{1,9})", name or "")
    if slug and (numbered or not name):
        return registry.chosen(settings.find(slug), int(numbered[1]) if numbered else None)
    return None


def load_chosen(
    version: ModelVersion | None,
    name: str,
    aggregation: Aggregation | None = None,
    server: str | None = None,
    key_variable: str | None = None,
) -> RewardModel:
    """Load a project's version, or else the model of that name."""
    if version and server:
        raise UsageError("A project's version knows its own server, so leave out --server.")
    source = ModelSource(name, server or "", key_variable or "", model_files.states_cache())
    model = model_files.load_model(version) if version else load(source)
    return replace(model, aggregation=aggregation or model.aggregation)


def load_from_flags(version: ModelVersion | None, options: dict[str, Any]) -> RewardModel:
    server = options["server"], options["key_variable"]
    return load_chosen(version, options["model"], options.get("aggregation"), *server)


def trained_on(version: ModelVersion | None, name: str) -> TrainedOn:
    return model_files.trained_on(version) if version else TrainedOn(Path(name))


def outcome_of_run(job: Job) -> TrainResult:
    """Run a training job in this process."""
    run_here(job)
    if job.state != Job.State.DONE:
        raise InvalidError(job.cause or "The job was cancelled.")
    return msgspec.convert(job.result, TrainResult)


def score_pool(project: Project) -> None:
    """Score the pool in this process, since there may be no worker to do it."""
    if job := rescore.follow(project, in_foreground=True):
        run_here(job)
        if job.state != Job.State.DONE:
            raise InvalidError(f"The pool was not scored. {job.cause}")


@contextmanager
def progress_display() -> Iterator[ProgressCallback]:
    columns = (TaskProgressColumn(), TimeRemainingColumn(), TextColumn("{task.fields[loss]}"))
    with progress_bar(*columns) as bar:
        task = bar.add_task("", loss="")

        def on_progress(progress: Progress) -> None:
            loss = "" if progress.loss is None else f"loss {progress.loss:.3f}"
            bar.update(
                task,
                description=progress.stage,
                completed=progress.done,
                total=progress.total,
                loss=loss,
            )

        yield on_progress


def flat_figure(name: str, figure: Estimate | None) -> dict[str, Any]:
    """For --json: a plain number, with its interval beside it."""
    return {name: figure and figure.value, f"{name}_interval": figure and [figure.low, figure.high]}


def table_of(report: Report) -> str:
    rows = [
        f"  {name:<19}{format_estimate(figure, digits)}" for name, figure, digits in report.figures
    ]
    return "\n".join([f"On {report.test.traces:,} test traces, with 95% intervals:", *rows])


@contextmanager
def scorer_address(host: str, port: int) -> Iterator[tuple[str, int]]:
    """Choose the scorer's IP address and port, and tell the sites on this machine meanwhile."""
    ip, port = free_address(host, port)
    file, address = scorer_client.address_file(), f"{bracketed(reachable(ip))}:{port}"
    with suppress(OSError):  # a full disk must not keep the workers from starting
        file.write_text(address)
    try:
        yield ip, port
    finally:
        with suppress(OSError):
            if file.read_text() == address:
                file.unlink()
