"""What the commands about reward models share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
from rich.progress import TaskProgressColumn, TextColumn, TimeRemainingColumn

from annotate.errors import InvalidError
from annotate.machine.reward import folders, rescoring
from annotate.machine.reward.retraining import Origin
from annotate.machine.reward.watching import Outcome
from annotate.management.base import model_for_workers, progress_bar
from annotate.management.foreground import run_here
from annotate.models import Job, Project
from inference.reward.loading import RewardModel, Source, load
from training.bootstrap import Estimate
from training.fitting import Progress, Watcher
from training.report import Report, written


def origin_from(model: str, server: str | None, key_variable: str | None) -> Origin:
    return Origin(model_for_workers(model, server), server or "", key_variable or "")


def load_named(model: str, server: str | None, key_variable: str | None) -> RewardModel:
    return load(Source(model, server or "", key_variable or "", folders.states_cache()))


def outcome_of_run(job: Job) -> Outcome:
    """Do a training job here."""
    run_here(job)
    if job.state != Job.State.DONE:
        raise InvalidError(job.cause or "The job was cancelled.")
    return msgspec.convert(job.result, Outcome)


def score_pool(project: Project) -> None:
    """There may be no worker to do it."""
    if job := rescoring.follow(project, in_foreground=True):
        run_here(job)
        if job.state != Job.State.DONE:
            raise InvalidError(f"The pool was not scored. {job.cause}")


@contextmanager
def watched() -> Iterator[Watcher]:
    columns = (TaskProgressColumn(), TimeRemainingColumn(), TextColumn("{task.fields[loss]}"))
    with progress_bar(*columns) as bar:
        task = bar.add_task("", loss="")

        def watch(progress: Progress) -> None:
            loss = "" if progress.loss is None else f"loss {progress.loss:.3f}"
            bar.update(
                task,
                description=progress.stage,
                completed=progress.done,
                total=progress.total,
                loss=loss,
            )

        yield watch


def flat_figure(name: str, figure: Estimate | None) -> dict[str, Any]:
    """For --json: a plain number, with its interval beside it."""
    return {name: figure and figure.value, f"{name}_interval": figure and [figure.low, figure.high]}


def table_of(report: Report) -> str:
    rows = [f"  {name:<19}{written(figure, digits)}" for name, figure, digits in report.figures]
    return "\n".join([f"On {report.test.traces:,} test traces, with 95% intervals:", *rows])
