"""Which problems a model learnt from, so that it is never measured on them unawares."""

from collections.abc import Iterable
from pathlib import Path

from training.examples import Example, problem_digest

_FILE_NAME = "trained_on.txt"
_DIGITS = 16


class TrainedOn:
    """Knows no problem for a model that was made elsewhere."""

    def __init__(self, folder: Path) -> None:
        try:
            self._digests = set((folder / _FILE_NAME).read_text("ascii", "replace").split())
        except OSError:
            self._digests = set()

    def __contains__(self, example: Example) -> bool:
        return self.knows(example.trace.problem)

    def knows(self, problem: str) -> bool:
        return _short_digest(problem) in self._digests


def write_trained_on(folder: Path, train: Iterable[Example]) -> None:
    digests = {_short_digest(each.trace.problem) for each in train}
    (folder / _FILE_NAME).write_text("\n".join(sorted(digests)) + "\n")


def _short_digest(problem: str) -> str:
    return problem_digest(problem)[:_DIGITS]
