import os
import shutil
import signal
import subprocess
import threading
from contextlib import suppress
from typing import Literal, NamedTuple

from inference.errors import ModelError
from inference.sandbox import seccomp
from inference.sandbox.command import FOLDER_BYTES, command

_OUTPUT_BYTES = 2**20
_OPEN_FILES = 64
# A busy machine must not make sound code look slow, so the clock allows more than the processor.
_CLOCK_FACTOR = 3
# Sets then iterate in the same order, so the same code gets the same verdict.
_ENVIRONMENT = {"PYTHONHASHSEED": "0"}
_SLOTS = threading.BoundedSemaphore(min(8, os.cpu_count() or 1))
_LIMITING = """\
import resource
for name, most in {limits!r}.items():
    resource.setrlimit(getattr(resource, "RLIMIT_" + name), (most, most))
print({started!r})
"""
_STARTED = "The sandbox has started."


class Limits(NamedTuple):
    seconds: int = 5
    megabytes: int = 512


class Run(NamedTuple):
    output: str
    stopped_for: Literal["time", "output"] | None


def check() -> None:
    run("", b"", Limits())


def run(script: str, given: bytes, limits: Limits) -> Run:
    """`script` must read all that it is `given` on stdin before it runs anything untrusted."""
    bubblewrap = shutil.which("bwrap")
    if not (bubblewrap and seccomp.is_supported()):
        raise ModelError(
            "Code runs only in a sandbox, and this machine has none. "
            "It takes Linux on x86-64 or ARM64, with bubblewrap 0.7 or newer."
        )
    with _SLOTS, _start(bubblewrap, _limiting(limits) + script) as process:
        output, is_late = _output_of(process, given, _CLOCK_FACTOR * limits.seconds)
    before, started, text = output.decode(errors="replace").partition(f"{_STARTED}\n")
    if not started:
        raise ModelError(
            "Code runs only in a sandbox, and bubblewrap cannot make one here. It needs user "
            f"namespaces, which containers often forbid. It said: {before.strip()[-300:]}"
        )
    if len(output) > _OUTPUT_BYTES:
        return Run(text, "output")
    # That is how the kernel ends a process at its limit of processor time.
    return Run(text, "time" if is_late or process.returncode == 128 + signal.SIGKILL else None)


def _limiting(limits: Limits) -> str:
    most = {"CPU": limits.seconds, "AS": limits.megabytes * 2**20, "CORE": 0}
    most |= {"FSIZE": FOLDER_BYTES, "NOFILE": _OPEN_FILES}
    return _LIMITING.format(limits=most, started=_STARTED)


def _start(bubblewrap: str, script: str) -> subprocess.Popen[bytes]:
    readable, writable = os.pipe()
    try:
        with open(writable, "wb") as pipe:  # noqa: PTH123 (a descriptor, not a path)
            pipe.write(seccomp.program())
        return subprocess.Popen(
            command(bubblewrap, readable, script),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[readable],
            env=_ENVIRONMENT,
            start_new_session=True,  # Ctrl-C must not pass for a failed test.
        )
    finally:
        os.close(readable)


def _output_of(process: subprocess.Popen[bytes], given: bytes, seconds: int) -> tuple[bytes, bool]:
    assert process.stdin
    assert process.stdout
    timer = threading.Timer(seconds, process.kill)
    timer.start()
    try:
        with suppress(BrokenPipeError), process.stdin:
            process.stdin.write(given)
        output = process.stdout.read(_OUTPUT_BYTES + 1)
        if len(output) <= _OUTPUT_BYTES:
            return output, process.wait() == -signal.SIGKILL
        return output, False
    finally:
        timer.cancel()
        process.kill()
