"""The process behind a bounded function: arguments in and a result out, a line of JSON each.

It keeps its own time limit, and ends when its input does. So it outlives a parent that was killed
by no more than that limit.
"""

import faulthandler
import json
import os
import resource
import sys
from contextlib import redirect_stdout, suppress
from importlib import import_module
from pathlib import Path

_MEMORY_BYTES = 2 * 2**30


def serve(name: str, seconds: float) -> None:
    _limit_memory()
    module_name, _, function_name = name.partition(":")
    module = import_module(module_name)
    function = getattr(module, function_name)
    if hasattr(module, "warm_up"):
        module.warm_up()
    replies = sys.stdout
    print("ready", file=replies, flush=True)
    with Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere):
        for line in sys.stdin:
            # This watchdog is a C thread, so it fires even while a huge power holds the GIL.
            faulthandler.dump_traceback_later(seconds, exit=True, file=nowhere)
            result = function(*json.loads(line))
            faulthandler.cancel_dump_traceback_later()
            print(json.dumps(result), file=replies, flush=True)


def _limit_memory() -> None:
    with suppress(ValueError, OSError):  # macOS refuses it
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))


if __name__ == "__main__":
    with suppress(BrokenPipeError):
        serve(sys.argv[1], float(sys.argv[2]))
