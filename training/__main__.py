"""`python -m training`: train a reward model from `stepwise` files, with no Django."""

import json
import os
import sys
import time
from argparse import ArgumentParser
from dataclasses import asdict
from itertools import chain
from pathlib import Path

from inference.errors import ModelError
from training.config import add_flags, settings_from
from training.data import DataSplits, read_stepwise
from training.errors import TrainingError
from training.run import train
from training.splits import problem_digest
from training.task import Progress

_SECONDS_BETWEEN_LINES = 5.0
_INTERRUPTED = 130


class ProgressPrinter:
    """Prints each new stage and validation loss, and otherwise a line every few seconds."""

    def __init__(self) -> None:
        self._stages: set[str] = set()
        self._due = 0.0

    def __call__(self, progress: Progress) -> None:
        is_new = progress.stage not in self._stages or progress.validation_loss is not None
        if not is_new and time.monotonic() < self._due:
            return
        self._stages.add(progress.stage)
        self._due = time.monotonic() + _SECONDS_BETWEEN_LINES
        line = progress.stage + (f" {progress.done}/{progress.total}" if progress.total else "")
        if progress.loss is not None:
            line += f", loss {progress.loss:.4f}"
        if progress.validation_loss is not None:
            line += f", validation loss {progress.validation_loss:.4f}"
        _log(line)


def main(arguments: list[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    try:
        settings = settings_from(vars(options))
    except TrainingError as error:
        parser.error(str(error))
    if settings.machine_labels:
        parser.error("--machine-labels names a source in a project, and a file has none.")
    if _is_secondary_rank():
        _log("Training starts its own process for each GPU, so this copy has nothing to do.")
        return 0
    try:
        data = DataSplits.of(chain.from_iterable(map(read_stepwise, options.data)))
        _refuse_shared_problems(data)
        _log(", ".join(f"{len(part):,} {name}" for name, part in vars(data).items()) + " traces")
        manifest = train(data, settings, options.output, ProgressPrinter(), options.cache)
    except (ModelError, OSError) as error:
        _log(str(error))
        return 1
    except KeyboardInterrupt:
        _log("Stopped. The same command goes on from the last checkpoint, if there is one.")
        return _INTERRUPTED
    if beyond := manifest.report["steps_beyond_limit"]:
        _log(f"{beyond:,} labelled steps lay beyond the length limit, and taught nothing.")
    print(json.dumps(asdict(manifest), indent=1))
    return 0


def _parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="python -m training",
        description="Train a reward model. Progress goes to stderr, and the report to stdout.",
        epilog="After a kill, run the same command again to go on from the last checkpoint.",
    )
    parser.add_argument(
        "--data",
        type=Path,
        nargs="+",
        action="extend",
        required=True,
        metavar="FILE",
        help="JSON Lines with prompt, completions and labels, and optionally split and outcome.",
    )
    parser.add_argument(
        "--output", type=Path, required=True, metavar="DIR", help="A new folder for the model."
    )
    parser.add_argument(
        "--cache", type=Path, metavar="DIR", help="Where head keeps step states between runs."
    )
    add_flags(parser)
    return parser


def _refuse_shared_problems(data: DataSplits) -> None:
    splits: dict[str, str] = {}
    for each in (*data.train, *data.validation, *data.test):
        first = splits.setdefault(problem_digest(each.trace.problem), each.split)
        if first != each.split:
            raise TrainingError(
                f"The problem {each.trace.problem[:60]!r} is in both {first} and {each.split}, "
                "which would flatter the model. Give each problem one split."
            )


def _is_secondary_rank() -> bool:
    """`accelerate launch` and `torchrun` run a command once for each GPU."""
    return "LOCAL_RANK" in os.environ and os.environ.get("RANK", "0") != "0"


def _log(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


if __name__ == "__main__":
    sys.exit(main())
