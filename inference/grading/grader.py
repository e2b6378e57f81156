"""Grade within a time limit, by doing the algebra in another process."""

import threading
from functools import lru_cache
from typing import Self

from inference.bounded import BoundedFunction
from inference.grading.quick import quick_grade
from inference.grading.verdicts import Verdict

_REMEMBERED = 10_000


class Grader:
    """Safe to share between threads. An answer that takes over `seconds` is unknown."""

    def __init__(self, seconds: float = 3) -> None:
        self._symbolic = BoundedFunction("inference.grading.symbolic:grade_symbolically", seconds)
        self._ask_once = lru_cache(_REMEMBERED)(self._symbolic)
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def grade(self, answer: str | None, reference: str) -> Verdict:
        if verdict := quick_grade(answer, reference):
            return verdict
        # Rollouts often give one answer together, and only the first should wait for the algebra.
        with self._lock:
            return self._ask_once(answer, reference) or "unknown"

    def close(self) -> None:
        self._symbolic.close()
