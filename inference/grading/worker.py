"""The process that does symbolic work: a JSON pair in and a verdict out, a line each.

It keeps its own time limit, and ends when its input does. So it outlives a parent that was killed
by no more than that limit.
"""

import faulthandler
import json
import os
import sys
from contextlib import redirect_stdout, suppress
from pathlib import Path

from inference.grading.symbolic import grade_symbolically

_MEMORY_BYTES = 2 * 2**30


def serve(seconds: float) -> None:
    _limit_memory()
    # The parser and SymPy load much on first use, which is no fault of the first answer.
    grade_symbolically(r"y = \frac{\sqrt{2}}{2} \sin(x + 1)^{2}", r"2y = (x - \pi) \cdot 3")
    replies = sys.stdout
    print("ready", file=replies, flush=True)
    with Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere):
        for line in sys.stdin:
            # This watchdog is a C thread, so it fires even while a huge power holds the GIL.
            faulthandler.dump_traceback_later(seconds, exit=True, file=nowhere)
            verdict = grade_symbolically(*json.loads(line))
            faulthandler.cancel_dump_traceback_later()
            print(verdict, file=replies, flush=True)


def _limit_memory() -> None:
    # Windows has no such limit, and macOS may refuse it.
    with suppress(ImportError, ValueError, OSError):
        import resource

        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))


if __name__ == "__main__":
    with suppress(BrokenPipeError):
        serve(float(sys.argv[1]))
