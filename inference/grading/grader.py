"""Grade with a time limit that holds in any thread, by doing the algebra in another process."""

import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Self, cast

from inference.grading.quick import quick_grade
from inference.grading.verdicts import Verdict

_REMEMBERED = 10_000


class Grader:
    """Safe to share between threads. An answer that takes over `seconds` is unknown."""

    def __init__(self, seconds: float = 3) -> None:
        self._seconds = seconds
        self._lock = threading.Lock()
        self._worker: subprocess.Popen[str] | None = None
        self._ask_once = lru_cache(_REMEMBERED)(self._ask)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def grade(self, answer: str | None, reference: str) -> Verdict:
        if verdict := quick_grade(answer, reference):
            return verdict
        with self._lock:
            return self._ask_once(answer, reference)

    def close(self) -> None:
        with self._lock:
            self._stop()

    def _ask(self, answer: str, reference: str) -> Verdict:
        verdict = ""
        try:
            worker = self._running_worker()
            assert worker.stdin
            assert worker.stdout
            with suppress(BrokenPipeError):
                print(json.dumps([answer, reference]), file=worker.stdin, flush=True)
            verdict = worker.stdout.readline().strip()
        finally:
            # It ran out of time, or we were interrupted and its reply would go to the next caller.
            if not verdict:
                self._stop()
        return cast(Verdict, verdict or "unknown")

    def _running_worker(self) -> subprocess.Popen[str]:
        if self._worker and self._worker.poll() is None:
            return self._worker
        self._stop()
        # With -P and our own folder first, a user's inference.py cannot stand in for the package.
        paths = [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")]
        self._worker = worker = subprocess.Popen(
            [sys.executable, "-P", "-m", "inference.grading.worker", str(self._seconds)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))},
            text=True,
            start_new_session=True,  # Ctrl-C is for the caller to handle.
        )
        if "ready\n" not in (worker.stdout or ()):
            raise RuntimeError("The answer grader could not start. Its error is printed above.")
        return worker

    def _stop(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            with suppress(BrokenPipeError), worker:
                worker.kill()
