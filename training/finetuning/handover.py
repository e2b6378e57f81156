"""A task and its result as JSON, to pass between processes without pickles."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from inference.reward.protocol import Trace
from training.examples import Data, Example
from training.fitting import Task, Watcher
from training.settings import Settings

_FILE_NAME = "task.jsonl"


def write_task(meeting: Path, task: Task) -> None:
    with (meeting / _FILE_NAME).open("w", encoding="ascii") as file:
        print(json.dumps([asdict(task.settings), str(task.folder)]), file=file)
        for split in ("train", "validation"):
            for example in getattr(task.data, split):
                print(json.dumps(asdict(example) | {"split": split}, default=sorted), file=file)


def read_task(meeting: Path, watch: Watcher) -> Task:
    with (meeting / _FILE_NAME).open(encoding="ascii") as file:
        settings, folder = json.loads(next(file))
        data = Data.of(_as_example(json.loads(line)) for line in file)
    return Task(data, Settings(**settings), Path(folder), watch)


def _as_example(stored: dict[str, Any]) -> Example:
    text = stored.pop("trace")
    trace = Trace(text["problem"], tuple(text["steps"]), frozenset(text["context"]))
    return Example(trace, tuple(stored.pop("ratings")), **stored)
