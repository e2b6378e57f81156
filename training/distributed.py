"""Run a training function in one process for each GPU, and relay its progress.

They are started by `torch.multiprocessing`, the layer beneath torchrun and accelerate. torchrun's
own agent does not suit a job in a worker: it takes over SIGTERM, and listens on a port.
"""

import multiprocessing
import os
import queue
import shutil
import socket
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

import torch
from accelerate.utils import check_cuda_p2p_ib_support
from torch.multiprocessing.spawn import ProcessException, start_processes

from inference.errors import ModelError
from inference.reward.features import compute_features
from training.errors import TrainingError
from training.task import FitResult, Progress, TrainingTask

# The others wait while the main process writes a checkpoint, which can be tens of gigabytes.
_TIMEOUT = timedelta(hours=1)
_POLL_SECONDS, _EXIT_SECONDS = 0.5, 30


@dataclass(frozen=True)
class DistContext:
    """This process's place among those that train together. Usually it is the only one."""

    device: torch.device
    rank: int = 0
    world_size: int = 1

    @property
    def is_main_process(self) -> bool:
        return self.rank == 0

    def shard(self, lengths: Sequence[int]) -> list[int]:
        """Return this rank's indexes. Each item, longest first, goes to the least busy rank."""
        loads, own = [0] * self.world_size, []
        for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
            rank = loads.index(min(loads))
            loads[rank] += lengths[index]
            if rank == self.rank:
                own.append(index)
        return own

    def all_reduce(self, tensor: torch.Tensor) -> None:
        """Replace the tensor with its sum over the processes, all of which must call this."""
        if self.world_size > 1:
            torch.distributed.all_reduce(tensor)


TrainFunction = Callable[[TrainingTask, DistContext], FitResult]


def launch(train: TrainFunction, task: TrainingTask, world_size: int) -> FitResult:
    """If `task.on_progress` raises, or any process fails, all of them are killed."""
    messages = multiprocessing.get_context("spawn").Queue()
    with tempfile.TemporaryDirectory(prefix="steplabel-") as rendezvous_dir:
        # The callback stays in this process.
        arguments = (
            world_size,
            rendezvous_dir,
            train,
            # The site's own two need Django, which these processes do without.
            replace(task, on_progress=_ignore, features=compute_features),
            messages,
        )
        workers = start_processes(_worker, arguments, world_size, join=False)  # type: ignore[no-untyped-call]
        try:
            while isinstance(message := _next_message(messages, workers), Progress):
                task.on_progress(message)
            if isinstance(message, FitResult):
                for process in workers.processes:
                    process.join(_EXIT_SECONDS)
        finally:
            for process in workers.processes:
                process.kill()
                process.join()
    if isinstance(message, str):
        raise TrainingError(message)
    return message


def _next_message(messages: Any, workers: Any) -> Progress | FitResult | str:
    """Text is an error."""
    have_ended = False
    while True:
        with suppress(queue.Empty):
            message: Progress | FitResult | str = messages.get(timeout=_POLL_SECONDS)
            return message
        if have_ended:
            return "The training processes ended without a model."
        try:
            have_ended = workers.join(timeout=0, grace_period=0)
        except ProcessException as error:
            return (
                f"The training process for GPU {error.error_index} failed. Train again to go on "
                f"from the checkpoint.\n{str(error).strip()}"
            )


def _worker(
    rank: int,
    world_size: int,
    rendezvous_dir: str,
    train: TrainFunction,
    task: TrainingTask,
    messages: Any,
) -> None:
    threading.Thread(target=_exit_with_parent, args=(rendezvous_dir,), daemon=True).start()
    dist = _init_process_group(rank, world_size, rendezvous_dir)
    try:
        fitted = train(
            replace(task, on_progress=messages.put) if dist.is_main_process else task, dist
        )
    except ModelError as error:
        messages.put(str(error))
        # Leaving would break the others' connections, and bury the cause under their errors.
        threading.Event().wait()
    else:
        if dist.is_main_process:
            messages.put(fitted)
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()


def _init_process_group(rank: int, world_size: int, rendezvous_dir: str) -> DistContext:
    loopback = next((name for _, name in socket.if_nameindex() if name.startswith("lo")), "lo")
    for backend in ("GLOO", "NCCL"):
        os.environ.setdefault(f"{backend}_SOCKET_IFNAME", loopback)
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(torch.get_num_threads() // world_size, 1))
    device = torch.device("cuda", rank) if torch.cuda.is_available() else torch.device("cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
        if not check_cuda_p2p_ib_support():
            os.environ.update(NCCL_P2P_DISABLE="1", NCCL_IB_DISABLE="1")
    torch.distributed.init_process_group(
        "nccl" if device.type == "cuda" else "gloo",
        # A file, so that there is no port to choose or to leave open.
        init_method=f"file://{rendezvous_dir}/store",
        rank=rank,
        world_size=world_size,
        timeout=_TIMEOUT,
    )
    return DistContext(device, rank, world_size)


def _exit_with_parent(rendezvous_dir: str) -> None:
    """After `kill -9` of the parent, its workers must not live on and hold the GPUs."""
    if parent := multiprocessing.parent_process():
        parent.join()
        shutil.rmtree(rendezvous_dir, ignore_errors=True)
        os._exit(1)


def _ignore(progress: Progress) -> None:
    pass
