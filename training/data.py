"""Training data: examples, the objective, and `stepwise` files."""

import gzip
import json
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from inference.reward.protocol import CLASSES, INCORRECT, Floats, RewardTrace
from training.errors import TrainingError
from training.splits import SPLIT_NAMES, Split, hashed_split, problem_digest

# An outcome says only "not incorrect", so there is a fourth target beside the three classes.
SOUND = len(CLASSES)

_TRAINED_ON_FILE = "trained_on.txt"
_DIGITS = 16

_GZIP = b"\x1f\x8b"


@dataclass(frozen=True, slots=True)
class Example:
    trace: RewardTrace
    # One for each of the trace's `rateable` steps: 1, 0, -1 or None.
    ratings: tuple[int | None, ...]
    split: Split = "train"
    # Whether the final answer is right, where that is known.
    outcome: bool | None = None
    # Set where a machine gave the ratings.
    is_machine: bool = False
    # The ratings say whether rollouts from each prefix reached the answer.
    by_rollouts: bool = False

    @property
    def is_rated(self) -> bool:
        return any(rating is not None for rating in self.ratings)

    @property
    def first_error(self) -> int | None:
        return self.ratings.index(-1) if -1 in self.ratings else None

    @property
    def read(self) -> tuple[int | None, ...]:
        """The ratings as far as the first error, which is as far as a model is judged."""
        error = self.first_error
        return self.ratings if error is None else self.ratings[: error + 1]

    @property
    def is_finished(self) -> bool:
        """Whether it is known where the first error is, or that there is none."""
        return bool(self.read) and None not in self.read


@dataclass(frozen=True)
class Objective:
    """Loss = alpha × process + beta × outcome."""

    alpha: float = 1.0
    beta: float = 0.0
    machine_weight: float = 1.0

    def targets(self, example: Example) -> Floats:
        """Return, for each rateable step, the weights of incorrect, neutral, correct and sound.

        The loss is the weighted sum of -log P over these four, divided by the sum of the weights.
        An unrated step has a row of zeros. The outcome is asked of every step, so that a model
        trained on it alone still scores prefixes.
        """
        weights = np.zeros((len(example.ratings), SOUND + 1))
        process = self.alpha * (self.machine_weight if example.is_machine else 1)
        for index, rating in enumerate(example.ratings):
            if rating is not None:
                weights[index, rating + 1] = process
        if example.outcome is not None:
            weights[:, SOUND if example.outcome else INCORRECT] += self.beta
        return weights


@dataclass(frozen=True)
class DataSplits:
    train: list[Example]
    validation: list[Example]
    test: list[Example]

    @classmethod
    def of(cls, examples: Iterable[Example]) -> Self:
        data = cls([], [], [])
        for example in examples:
            getattr(data, example.split).append(example)
        return data


class TrainedOn:
    """The problems that a model learnt from, so that it is never measured on them unawares.

    It is empty for a model that was made elsewhere.
    """

    def __init__(self, folder: Path) -> None:
        try:
            self._digests = set((folder / _TRAINED_ON_FILE).read_text("ascii", "replace").split())
        except OSError:
            self._digests = set()

    def __contains__(self, example: Example) -> bool:
        return self.knows(example.trace.problem)

    def knows(self, problem: str) -> bool:
        return _short_digest(problem) in self._digests


def write_trained_on(folder: Path, train: Iterable[Example]) -> None:
    digests = {_short_digest(each.trace.problem) for each in train}
    (folder / _TRAINED_ON_FILE).write_text("\n".join(sorted(digests)) + "\n")


def _short_digest(problem: str) -> str:
    return problem_digest(problem)[:_DIGITS]


def read_stepwise(path: Path | str) -> Iterator[Example]:
    """Read JSON Lines with `prompt`, `completions` and `labels`."""
    for number, line in enumerate(_lines(Path(path)), start=1):
        try:
            text = line.decode("utf-8-sig")
            if text.strip():
                yield _example(json.loads(text))
        except UnicodeDecodeError:
            raise TrainingError(f"{path}, line {number}: it is not UTF-8 text.") from None
        except (json.JSONDecodeError, RecursionError):
            raise TrainingError(
                f"{path}, line {number}: it is not JSON. Each line must hold one whole record."
            ) from None
        except ValueError as error:
            raise TrainingError(f"{path}, line {number}: {error}") from None


def _lines(path: Path) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            yield from gzip.open(file) if file.peek(2).startswith(_GZIP) else file  # noqa: SIM115
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise TrainingError(f"{path} cannot be read: {cause}.") from None


def _example(record: Any) -> Example:
    if not isinstance(record, dict):
        raise ValueError("it is not a JSON object. Each line must hold one record.")
    if absent := [name for name in ("prompt", "completions", "labels") if name not in record]:
        raise ValueError(
            f"it has no {absent[0]}. Found: {', '.join(record)[:200] or 'nothing'}. "
            "A stepwise record has prompt, completions and labels."
        )
    prompt, steps, labels = record["prompt"], record["completions"], record["labels"]
    if not isinstance(prompt, str):
        raise ValueError("prompt must be text.")
    if not (isinstance(steps, list) and all(isinstance(step, str) for step in steps)):
        raise ValueError("completions must be a list of texts, one a step.")
    # Numbers are refused: 0 means incorrect in some data sets and neutral in others.
    if not (isinstance(labels, list) and all(isinstance(each, bool | None) for each in labels)):
        raise ValueError("labels must be a list of true, false or null.")
    if len(labels) != len(steps):
        raise ValueError(f"it has {len(steps)} completions but {len(labels)} labels.")
    if not isinstance(outcome := record.get("outcome"), bool | None):
        raise ValueError("outcome must be true, false or null.")
    ratings = tuple(None if label is None else 1 if label else -1 for label in labels)
    return Example(RewardTrace(prompt, tuple(steps)), ratings, _split(record), outcome)


def _split(record: dict[str, Any]) -> Split:
    named = record.get("split")
    if named in (None, ""):
        return hashed_split(record["prompt"].encode(errors="replace").decode())
    if str(named).lower() not in SPLIT_NAMES:
        raise ValueError(f"split is {str(named)[:40]!r}. It must be train, validation or test.")
    return SPLIT_NAMES[named.lower()]
