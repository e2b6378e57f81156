"""One training run, from examples to a folder with a checked, measured and described model."""

import hashlib
import json
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from inference.reward.features import FeatureReader
from inference.reward.loader import (
    MANIFEST_FILE,
    UNFINISHED,
    Manifest,
    ModelSource,
    RewardModel,
    load,
    missing_extra,
    read_manifest,
)
from inference.reward.protocol import Scorer, Scores
from training import metrics
from training.config import TrainingSettings
from training.data import DataSplits, Example, write_trained_on
from training.errors import TrainingError
from training.parallel_features import ParallelFeatures
from training.report import DataSummary, Report, write_card
from training.task import FitResult, Progress, ProgressCallback, TrainingTask

# Each takes a task and returns its result. It is imported only when chosen, as it may need torch.
_FIT_FUNCTIONS = {
    "quick": "training.baseline.fit_quick",
    "head": "training.baseline.fit_head",
    "lora": "training.finetune.fit",
    "full": "training.finetune.fit",
}
_SCORED_BETWEEN_REPORTS = 256
# NVIDIA's, AMD's, and that of Linux under Windows.
_DRIVERS = ("nvidiactl", "kfd", "dxg")

log = logging.getLogger(__name__)


def train(
    data: DataSplits,
    settings: TrainingSettings,
    folder: Path,
    on_progress: ProgressCallback = lambda progress: None,
    cache: Path | None = None,
    with_store: Callable[[FeatureReader], FeatureReader] = lambda compute: compute,
) -> Manifest:
    """Run it again on the same folder after a kill, and it goes on from its checkpoint.

    `with_store` may put stored features in front of the reader that works them out.
    """
    if warning := missing_gpu_warning(settings.preset):
        log.warning(warning)
    settings = replace(settings, preset=settings.preset or default_preset())
    summary = DataSummary.of(data.train, settings)
    summary.check(settings)
    _prepare(folder)
    with ParallelFeatures() as compute:
        features = with_store(compute)
        fitted = _fit(TrainingTask(data, settings, folder, on_progress, cache, features))
        manifest = Manifest(fitted.kind, fitted.scoring, settings=asdict(fitted.settings))
        rated = [each.by_rollouts for each in data.train if each.is_rated]
        manifest.learnt_from_rollouts = 2 * sum(rated) > len(rated)
        model = load(ModelSource(str(folder), cache=cache, features=features), manifest)
        manifest.threshold, report = assess(model, data, on_progress)
    report = replace(
        report,
        supply=summary,
        steps_beyond_limit=fitted.steps_beyond_limit,
        is_calibrated=fitted.is_calibrated,
    )
    manifest.report = asdict(report)
    write_trained_on(folder, data.train)
    write_card(folder, fitted, summary, report, manifest.threshold)
    manifest.write(folder)
    (folder / UNFINISHED).unlink()
    return manifest


def assess(
    model: RewardModel, data: DataSplits, on_progress: ProgressCallback
) -> tuple[float, Report]:
    """Return the threshold that the validation split picks, and the held-out results with it."""
    validation = score_all(model.scorer, data.validation, on_progress, "Measuring on validation")
    test = score_all(model.scorer, data.test, on_progress, "Measuring on test")
    threshold = metrics.best_threshold(data.validation, validation) or model.threshold
    return threshold, Report(
        validation=metrics.measure(data.validation, validation, threshold),
        test=metrics.measure(data.test, test, threshold),
        position_auroc=metrics.position_baseline(data.train, data.test),
    )


def finished_in(folder: Path) -> Manifest | None:
    is_finished = (folder / MANIFEST_FILE).exists() and not (folder / UNFINISHED).exists()
    return read_manifest(folder / MANIFEST_FILE) if is_finished else None


def default_preset() -> str:
    return "quick" if _why_no_gpu() else "lora"


def missing_gpu_warning(preset: str) -> str:
    """Say so if a fine-tune has no GPU, or if the default preset passes over one that is there."""
    wants_gpu = preset in ("lora", "full") or (not preset and _has_driver())
    if not (wants_gpu and (why := _why_no_gpu())):
        return ""
    instead = f"{preset} trains on the CPU, which is slow" if preset else "the preset is quick"
    return f"No GPU can be used, because {why}. So {instead}."


def _has_driver() -> bool:
    return any(Path("/dev", name).exists() for name in _DRIVERS)


def _why_no_gpu() -> str:
    # Importing torch takes longer than `quick` does, so look for a driver first.
    if not _has_driver():
        return "this machine or container has no GPU driver"
    if not find_spec("torch"):
        return "torch is not installed"
    torch = import_module("torch")
    if torch.cuda.is_available():
        return ""
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} is a build for the CPU"
    return (
        f"torch {torch.__version__} sees none. The driver may be too old for its CUDA "
        f"{torch.version.cuda}, or CUDA_VISIBLE_DEVICES may hide the GPU"
    )


def score_all(
    scorer: Scorer, examples: Sequence[Example], on_progress: ProgressCallback, stage: str
) -> list[Scores]:
    scores: list[Scores] = []
    for start in range(0, len(examples), _SCORED_BETWEEN_REPORTS):
        on_progress(Progress(stage, start, len(examples)))
        scores += scorer.score([e.trace for e in examples[start : start + _SCORED_BETWEEN_REPORTS]])
    return scores


def _prepare(folder: Path) -> None:
    """A model is never written over another, or among files that are not a run's own."""
    started = folder / UNFINISHED
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if finished_in(folder):
            raise TrainingError(f"{folder} holds a model already. Choose another folder.")
        if not started.exists() and any(folder.iterdir()):
            raise TrainingError(f"{folder} is not empty. Choose another folder.")
        started.touch()
    except OSError as error:
        raise TrainingError(f"{folder} cannot hold the model: {error.strerror}.") from None


def _fit(task: TrainingTask) -> FitResult:
    """Record the result in the unfinished run's marker file, so a later stop costs no refit."""
    digest, marker = hashlib.blake2b(repr(task.settings).encode()), task.folder / UNFINISHED
    for example in (*task.data.train, *task.data.validation):
        digest.update(ascii(example).encode())
    with suppress(ValueError, KeyError):
        return FitResult.of(json.loads(marker.read_bytes())[digest.hexdigest()])
    marker.write_text("")
    try:
        module, _, name = _FIT_FUNCTIONS[task.settings.preset].rpartition(".")
        fitted: FitResult = getattr(import_module(module), name)(task)
    except ModuleNotFoundError as error:
        raise missing_extra(error, f"The preset {task.settings.preset}") from None
    marker.write_text(json.dumps({digest.hexdigest(): asdict(fitted)}))
    return fitted
