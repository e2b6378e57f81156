"""Train in this process; or with several GPUs, start a process for each and relay its news."""

import json
import os
import select
import socket
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError

from inference.reward import hardware
from training.errors import TrainingError
from training.finetuning import handover, loop
from training.finetuning.team import Team
from training.fitting import Fitted, Progress, Task

# What an outer `accelerate launch` or `torchrun` has set describes its processes, not these.
_OUTER_VARIABLES = ("ACCELERATE_", "TORCHELASTIC_", "MASTER_")

Process = subprocess.Popen[bytes]


def fit(task: Task, processes: int | None = None) -> Fitted:
    """By default there is a process for each GPU that CUDA_VISIBLE_DEVICES leaves visible."""
    processes = processes or (torch.cuda.device_count() if torch.cuda.is_available() else 1)
    if processes > 1:
        return _fit_in_processes(task, processes)
    return fit_here(task, Team(hardware.default_device()))


def fit_here(task: Task, team: Team) -> Fitted:
    try:
        return loop.train(task, team)
    except BaseException as error:
        # The traceback's frames would keep the model on the GPU for as long as the error is kept.
        cause: BaseException | None = error
        while cause:
            traceback.clear_frames(cause.__traceback__)
            cause = cause.__context__
        if hardware.is_out_of_memory(error):
            raise TrainingError(
                "Memory ran out, and smaller batches cannot help. Lower max_tokens, choose lora "
                "rather than full or a smaller base model, or stop what else is using the memory."
            ) from None
        if isinstance(error, SafetensorError):
            raise TrainingError(f"{task.folder} cannot hold the model: {error}") from None
        raise
    finally:
        hardware.release_memory()


def _fit_in_processes(task: Task, count: int) -> Fitted:
    with ExitStack() as stack:
        meeting = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="steplabel-")))
        handover.write_task(meeting, task)
        members = []
        for rank in range(count):
            # Each ends when its stdin closes, which happens however this process dies.
            member = subprocess.Popen(
                [sys.executable, "-P", "-m", "training.finetuning.member", str(meeting)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=_environment(rank, count),
                start_new_session=True,
            )
            members.append(stack.enter_context(member))
            stack.callback(member.kill)
        for message in _messages(members):
            if "error" in message:
                raise TrainingError(message["error"])
            if "fitted" in message:
                return Fitted.of(message["fitted"])
            task.watch(Progress(**message["progress"]))
    raise TrainingError("The training processes ended without a model.")


def _messages(members: list[Process]) -> Iterator[dict[str, Any]]:
    """Yield each line of JSON as it comes. A process that fails ends the run."""
    owners = {member.stdout.fileno(): member for member in members if member.stdout}
    unfinished = dict.fromkeys(owners, b"")
    while unfinished:
        ready, _, _ = select.select(list(unfinished), [], [])
        chunks = {pipe: os.read(pipe, 1 << 16) for pipe in ready}
        for pipe, chunk in chunks.items():
            *lines, unfinished[pipe] = (unfinished[pipe] + chunk).split(b"\n")
            yield from map(json.loads, lines)
        for pipe in [pipe for pipe, chunk in chunks.items() if not chunk]:
            del unfinished[pipe]
            if status := owners[pipe].wait():
                raise TrainingError(
                    f"The training process for GPU {members.index(owners[pipe])} ended with status "
                    f"{status}. The log has its output. Train again to go on from the checkpoint."
                )


def _environment(rank: int, count: int) -> dict[str, str]:
    loopback = next((name for _, name in socket.if_nameindex() if name.startswith("lo")), "lo")
    defaults = {
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
        "OMP_NUM_THREADS": str(max(torch.get_num_threads() // count, 1)),
    }
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(_OUTER_VARIABLES)}
    paths = [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH", "")]
    own = {
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        **dict.fromkeys(("RANK", "LOCAL_RANK"), str(rank)),
        **dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(count)),
    }
    return defaults | inherited | own
