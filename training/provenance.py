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
        return _short_digest(example) in self._digests


def write_trained_on(folder: Path, train: Iterable[Example]) -> None:
    (folder / _FILE_NAME).write_text("\n".join(sorted(set(map(_short_digest, train)))) + "\n")


def _short_digest(example: Example) -> str:
    return problem_digest(example.trace.problem)[:_DIGITS]
