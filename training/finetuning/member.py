"""One of several training processes. `launching` starts it, and reads JSON from its stdout."""

import json
import os
import shutil
import sys
import threading
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from accelerate import PartialState
from accelerate.utils import check_cuda_p2p_ib_support

from inference.errors import ModelError
from training.finetuning import handover
from training.finetuning.launching import fit_here
from training.finetuning.team import Team
from training.fitting import Progress

# The others wait while the leader writes a checkpoint, which for `full` can be tens of gigabytes.
_PATIENCE = timedelta(hours=1)


def main(meeting: Path) -> None:
    threading.Thread(target=_end_with_the_launcher, args=(meeting,), daemon=True).start()
    # Whatever a library prints goes to stderr, and cannot be taken for a message.
    messages = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    team = _join(meeting)

    def send(**message: Any) -> None:
        print(json.dumps(message), file=messages, flush=True)

    def watch(progress: Progress) -> None:
        if team.is_leader:
            send(progress=asdict(progress))

    try:
        fitted = fit_here(handover.read_task(meeting, watch), team)
        if team.is_leader:
            send(fitted=asdict(fitted))
    except ModelError as error:
        send(error=str(error))
    # Leaving first would break the others' connections, and bury the result under their errors.
    threading.Event().wait()


def _join(meeting: Path) -> Team:
    has_gpu = torch.cuda.is_available()
    if has_gpu and not check_cuda_p2p_ib_support():
        os.environ.update(NCCL_P2P_DISABLE="1", NCCL_IB_DISABLE="1")
    state = PartialState(
        cpu=not has_gpu,
        # They meet through a file, so there is no port to choose or to leave open.
        init_method=f"file://{meeting / 'store'}",
        rank=int(os.environ["RANK"]),
        world_size=int(os.environ["WORLD_SIZE"]),
        timeout=_PATIENCE,
    )
    return Team(state.device, state.process_index, state.num_processes)


def _end_with_the_launcher(meeting: Path) -> None:
    os.read(sys.stdin.fileno(), 1)
    shutil.rmtree(meeting, ignore_errors=True)
    os._exit(1)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
