"""Work out the features of many traces on several cores.

Each helper runs this module, and exchanges pickles on its standard streams. It ends when its input
does, so it cannot outlive a parent that was killed.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from inference.reward.features import Matrix, compute_features
from inference.reward.protocol import RewardTrace

_MAX_HELPERS = 3
# A helper takes about as long to start as a few hundred traces do.
_TRACES_BEFORE_HELP = 2000


class ParallelFeatures(AbstractContextManager["ParallelFeatures"]):
    """A `FeatureReader`. Should a helper die, this process does its share."""

    def __init__(self) -> None:
        self._done = 0
        self._helpers: list[subprocess.Popen[bytes]] | None = None

    def __call__(self, traces: Sequence[RewardTrace], counts: Sequence[int] | None) -> list[Matrix]:
        if self._helpers is None and self._done >= _TRACES_BEFORE_HELP:
            self._helpers = [_start_helper() for _ in range(min(_cores() - 1, _MAX_HELPERS))]
        self._done += len(traces)
        helpers = self._helpers or []
        ways = len(helpers) + 1
        own, *shares = [(traces[n::ways], counts and counts[n::ways]) for n in range(ways)]
        for helper, share in zip(helpers, shares, strict=True):
            assert helper.stdin
            with suppress(OSError):
                pickle.dump(share, helper.stdin)
                helper.stdin.flush()
        parts = [compute_features(*own)]
        for helper, share in zip(helpers, shares, strict=True):
            assert helper.stdout
            try:
                parts.append(pickle.load(helper.stdout))
            except (EOFError, pickle.UnpicklingError):
                parts.append(compute_features(*share))
        return [parts[at % ways][at // ways] for at in range(len(traces))]

    def __exit__(self, *_: object) -> None:
        for helper in self._helpers or ():
            with suppress(OSError), helper:
                helper.kill()


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _start_helper() -> "subprocess.Popen[bytes]":
    # With -P and our own folder first, a user's training.py cannot stand in for the package.
    paths = filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")])
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(paths), "OMP_NUM_THREADS": "1"},
        start_new_session=True,  # Ctrl-C is for the parent to handle.
    )


if __name__ == "__main__":
    with suppress(EOFError, pickle.UnpicklingError, BrokenPipeError):
        while True:
            pickle.dump(compute_features(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
            sys.stdout.buffer.flush()
