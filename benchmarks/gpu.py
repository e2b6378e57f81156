"""Check and time every GPU path, offline and on random weights: python -m benchmarks.gpu

It needs only torch, transformers, accelerate, peft and numpy. With no GPU it runs at toy size.
"""

import random
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from queue import SimpleQueue
from tempfile import TemporaryDirectory
from threading import Thread
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import transformers

from benchmarks import training_speed
from inference.backends.transformers_generation import Scheduler
from inference.reward import hardware, pretrained
from inference.reward.backbone import load_backbone
from inference.reward.encoding import Encoded, Pack
from inference.reward.loader import ModelSource, load
from inference.reward.protocol import Floats, RewardTrace
from tests.support.tiny_model import tiny_model
from training import checkpoints, run
from training.batches import weight_of
from training.config import TrainingSettings
from training.data import DataSplits, Example
from training.distributed import DistContext
from training.finetune import Trainer
from training.model import Classifier
from training.splits import hashed_split
from training.task import Progress

DEVICE = hardware.default_device()
IS_GPU = DEVICE.type == "cuda"
# On a GPU the heads are as wide as a real model's, so that the same kernels run.
WIDTH = 256 if IS_GPU else 32
# Relative error. Two sound kernels differ this much in bfloat16, and far less in float32.
TOLERANCE = 0.05 if hardware.precision(DEVICE) == torch.bfloat16 else 1e-3
LEARNING_RATES = {"lora": 3e-3, "full": 1e-3}
GOAL_TIMES, GOAL_SHARE = 2, 0.45


class CheckFailedError(Exception):
    pass


class StopError(Exception):
    """Stands in for a kill."""


def require(is_so: object, measured: str) -> str:
    if not is_so:
        raise CheckFailedError(measured)
    return measured


@cache
def planted() -> DataSplits:
    """A step is incorrect where it ends in "wrong"."""
    rng, examples = random.Random(0), []
    for number in range(400):
        ratings = [rng.choice((1, 1, -1)) for _ in range(rng.randint(2, 5))]
        steps = (f"{rng.randrange(999)} is {'correct' if r == 1 else 'wrong'}" for r in ratings)
        trace = RewardTrace(f"What is {number}?", tuple(steps))
        examples.append(Example(trace, tuple(ratings), hashed_split(trace.problem)))
    return DataSplits.of(examples)


def relative_error(ours: Any, theirs: Any) -> float:
    return float((ours - theirs).float().norm() / theirs.float().norm())


class Checks:
    """Each returns what it measured, or raises."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.base = tiny_model(
            folder / "base",
            hidden_size=WIDTH,
            intermediate_size=2 * WIDTH,
            initializer_range=0.6 / WIDTH**0.5,
        )

    def packed_attention(self) -> str:
        backbone, rng = load_backbone(self.base), np.random.default_rng(0)
        require(backbone.packs, "packed attention was turned down when the model loaded")
        traces = [rng.integers(256, size=length, dtype=np.int32) for length in (7, 300, 64, 1)]
        plain = transformers.AutoModel.from_pretrained(
            self.base, dtype=torch.float32, attn_implementation="eager"
        ).to(DEVICE)
        packed = backbone.states(Pack.of([Encoded(ids, (0,), (0,)) for ids in traces]))
        alone = torch.cat(
            [plain(backbone.tensor(ids)[None]).last_hidden_state[0] for ids in traces]
        )
        direction = torch.randn(alone.shape, generator=torch.Generator().manual_seed(0)).to(DEVICE)
        ours, theirs = (
            torch.autograd.grad((states * direction).sum(), body.layers[0].self_attn.q_proj.weight)
            for states, body in ((packed, backbone.body), (alone, plain))
        )
        errors = relative_error(packed.detach(), alone.detach()), relative_error(ours[0], theirs[0])
        measured = "states differ by {:.1e}, and gradients by {:.1e}".format(*errors)
        return require(max(errors) < 2 * TOLERANCE, measured)

    def lora_learns(self) -> str:
        return self._learns("lora")

    def full_learns(self) -> str:
        return self._learns("full")

    def saving_and_loading(self) -> str:
        """The saved folder scores the same through plain transformers, as its card says."""
        folder, differences = self._trained("lora"), []
        encoder = load_backbone(str(folder)).encoder()
        auto: Any = transformers.AutoModelForTokenClassification
        plain = auto.from_pretrained(folder, dtype=torch.float32).to(DEVICE)
        traces = [example.trace for example in planted().test]
        for encoded, scores in zip(
            encoder.encode(traces), load(ModelSource(str(folder))).scorer.score(traces), strict=True
        ):
            logits = plain(torch.from_numpy(encoded.ids).to(DEVICE)[None]).logits.detach()
            sound = 1 - logits[0, list(encoded.positions)].softmax(-1)[:, 0].cpu().numpy()
            differences += np.abs(sound - scores.sound).tolist()
        gap = float(np.mean(differences))
        return require(gap < TOLERANCE, f"scores differ from plain transformers' by {gap:.1e}")

    def resuming(self) -> str:
        stages: list[str] = []

        def stop_halfway(progress: Progress) -> None:
            if progress.stage == "Training" and 2 * progress.done > progress.total:
                raise StopError

        folder = self.folder / "resumed"
        with patch.multiple(checkpoints, MIN_SECONDS_APART=0, WORK_PER_SAVE=0), suppress(StopError):
            run.train(planted(), self._settings("lora"), folder, stop_halfway)
        run.train(planted(), self._settings("lora"), folder, lambda p: stages.append(p.stage))
        require("Resuming from a checkpoint" in stages, "it began again")
        gap = float(np.abs(self._scores(folder) - self._scores(self._trained("lora"))).mean())
        return require(gap < TOLERANCE, f"scores differ from an unbroken run's by {gap:.1e}")

    def running_out_of_memory(self) -> str:
        """An update that does not fit is split, and gives the same loss."""
        model = training_speed.Model("135M" if IS_GPU else "toy", None, "lora", DEVICE)
        examples = list(training_speed.random_examples([500] * (32 if IS_GPU else 2)))
        losses, sizes = [], []
        for is_limited in (False, True):
            torch.manual_seed(0)
            classifier = Classifier(model.network(True), None, "random", "lora", seed=0)
            trainer = Trainer(classifier, DistContext(DEVICE))
            with memory_limit(classifier, is_limited):
                steps = [trainer.step(examples, weight_of(examples), 1e-3) for _ in range(2)]
            losses.append(steps[-1])
            sizes.append(trainer.max_micro_batch_tokens)
            del classifier, trainer
            hardware.release_memory()
        require(sizes[1] < 500 * len(examples), "memory never ran out")
        gap = abs(losses[1] / losses[0] - 1)
        return require(
            gap < TOLERANCE, f"split to {sizes[1]:,} tokens, the loss moved by {gap:.1e}"
        )

    def generation(self) -> str:
        """Greedy samples of several prompts in one batch are what the model gives each alone."""
        scheduler, requests = Scheduler(self.base), SimpleQueue[Any]()
        asked = [Request("What is 15 × 24? " * times) for times in (1, 9, 4)]
        asked += [replace(asked[0], temperature=1, n=8)] * 2
        replies: list[Future[Any]] = [Future() for _ in asked]
        for pair in zip(asked, replies, strict=True):
            requests.put(pair)
        (thread := Thread(target=scheduler.serve, args=(requests,), daemon=True)).start()
        *greedy, drawn, again = (reply.result(120).completions for reply in replies)
        requests.put(None)
        thread.join()
        network, regrets = scheduler.model.network, []
        for request, [completion] in zip(asked, greedy, strict=False):
            prompt = scheduler.model.encode(request)  # type: ignore[arg-type]
            ids = torch.tensor([prompt + completion.tokens], device=DEVICE)
            with torch.inference_mode():
                logits = network(ids).logits[0, len(prompt) - 1 : -1].float()
            chosen = logits.gather(1, ids[0, len(prompt) :, None])[:, 0]
            regrets += ((logits.max(1).values - chosen) / logits.std(1)).tolist()
        require(len({each.text for each in drawn}) > 1, "all samples are the same")
        repeated = sum(a.tokens[:3] == b.tokens[:3] for a, b in zip(drawn, again, strict=True))
        require(repeated >= 7, f"only {repeated} of 8 seeds began the same sample again")
        worst = max(regrets)
        return require(
            worst < 2 * TOLERANCE, f"{len(regrets)} tokens, at most {worst:.1e} from best"
        )

    def _learns(self, preset: str) -> str:
        is_sound = np.concatenate([example.ratings for example in planted().test]) == 1
        right = ((self._scores(self._trained(preset)) > 0.5) == is_sound).mean()
        return require(right > 0.9, f"{right:.0%} of held-out steps right")

    def _settings(self, preset: str) -> TrainingSettings:
        rate = LEARNING_RATES[preset]
        return TrainingSettings(preset, self.base, epochs=2, learning_rate=rate, batch_tokens=400)

    def _trained(self, preset: str) -> Path:
        if not run.finished_in(folder := self.folder / preset):
            run.train(planted(), self._settings(preset), folder)
        return folder

    def _scores(self, folder: Path) -> Floats:
        scored = load(ModelSource(str(folder))).scorer.score([e.trace for e in planted().test])
        return np.concatenate([each.sound for each in scored])


@dataclass(frozen=True)
class Request:
    """The fields of `protocol.Request`, which needs msgspec."""

    prompt: str
    prefix: str | None = None
    n: int = 1
    max_tokens: int = 40
    temperature: float = 0
    top_p: float = 1
    seed: int = 0
    stop: str = ""


@contextmanager
def memory_limit(classifier: Classifier, is_limited: bool) -> Iterator[None]:
    """A GPU's allocator is really capped. A CPU has no such cap, so there a large batch raises."""

    def refuse_large(_: Any, inputs: Any) -> None:
        if inputs[0].shape[1] > 500:
            raise torch.OutOfMemoryError

    if not is_limited:
        yield
    elif IS_GPU:
        allowed = torch.cuda.memory_reserved() + 2 * 2**30
        torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
        try:
            yield
        finally:
            torch.cuda.set_per_process_memory_fraction(1.0)
    else:
        with classifier.backbone.layers[-1].register_forward_pre_hook(refuse_large):
            yield


def speed() -> str:
    machine = torch.cuda.get_device_name() if IS_GPU else ""
    lengths, _ = training_speed.trace_lengths(3 * (64 if IS_GPU else 8))
    examples = list(training_speed.random_examples([n if IS_GPU else n // 8 for n in lengths]))
    model = training_speed.Model("1.5B" if IS_GPU else "toy", None, "lora", DEVICE)
    rounds = [examples[start::3] for start in range(3)]
    training_speed.compare_as_fits(model, rounds, 8, training_speed.peak_tflops(machine))
    if not IS_GPU:
        return "at toy size, so these figures say nothing of a GPU"
    return f"the goals are {GOAL_TIMES} times the padded loop, and {GOAL_SHARE:.0%} of peak"


def passes(check: Callable[[], str]) -> bool:
    name, began = check.__name__.replace("_", " "), time.monotonic()
    try:
        has_passed, said = True, check()
    except CheckFailedError as failure:
        has_passed, said = False, str(failure)
    except Exception:  # time on a GPU is scarce, so the other checks still run
        has_passed, said = False, traceback.format_exc()
    hardware.release_memory()
    seconds = time.monotonic() - began
    print(f"{'ok' if has_passed else 'FAILED':7}{name}: {said} ({seconds:.0f} s)", flush=True)
    return has_passed


def main() -> None:
    machine = torch.cuda.get_device_name() if IS_GPU else "No GPU, so all is at toy size"
    versions = f"torch {torch.__version__}, transformers {transformers.__version__}"
    print(f"{machine}; {hardware.precision(DEVICE)}; {versions}", flush=True)
    run.log.disabled = True
    with TemporaryDirectory() as folder, pretrained.quietly():
        checks = Checks(Path(folder))
        results = [
            passes(check)
            for check in (
                checks.packed_attention,
                checks.lora_learns,
                checks.full_learns,
                checks.saving_and_loading,
                checks.resuming,
                checks.running_out_of_memory,
                checks.generation,
                speed,
            )
        ]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
