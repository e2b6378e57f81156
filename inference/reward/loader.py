"""Load a reward model from a folder, the hub or a server; and the manifest in its folder."""

import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, fields
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

from inference.errors import ModelError
from inference.reward.features import FeatureReader, Matrix, compute_features
from inference.reward.protocol import Aggregation, CheckedScorer, Scores

MANIFEST_FILE = "steplabel.json"
FORMAT_VERSION = 1
# Marks the folder of a training run that has not finished.
UNFINISHED = ".training"

# Each module has `load(source, manifest)`, which returns a `Scorer`.
KINDS = {
    "ensemble": "inference.reward.ensemble",
    "transformer": "inference.reward.transformer",
}
# Each has `load(source)`, for a model that was made elsewhere.
_EXTERNAL, _POOLING = "inference.reward.external", "inference.reward.pooling"
_ML_PACKAGES = ("torch", "transformers", "accelerate", "peft", "safetensors", "huggingface_hub")


@dataclass
class Manifest:
    """The file in a model's folder that says what the model is, and how it did."""

    # A key of `KINDS`.
    kind: str
    # What that kind needs to score as it was trained, such as a base model or a length limit.
    scoring: dict[str, Any] = field(default_factory=dict)
    # The first step that scores under this is the predicted error.
    threshold: float = 0.5
    settings: dict[str, Any] = field(default_factory=dict)
    report: dict[str, Any] = field(default_factory=dict)
    version: int = FORMAT_VERSION
    # Most of its labels said where a prefix led, and not whether a step was right.
    learnt_from_rollouts: bool = False

    @property
    def aggregation(self) -> Literal["last", "product"]:
        """A score that predicts the outcome already accounts for the steps before it."""
        predicts_outcome = self.learnt_from_rollouts or self.settings.get("alpha") == 0
        return "last" if predicts_outcome else "product"

    def write(self, folder: Path) -> None:
        partial = folder / f"{MANIFEST_FILE}.partial"
        partial.write_text(json.dumps(asdict(self), indent=1, allow_nan=False), encoding="utf-8")
        partial.replace(folder / MANIFEST_FILE)


def read_manifest(path: Path) -> Manifest:
    try:
        stored = json.loads(path.read_text(encoding="utf-8"))
        if stored["version"] > FORMAT_VERSION:
            raise ModelError(f"{path} was written by a newer Steplabel. Upgrade to use it.")
        if not 0 < stored["threshold"] < 1:
            raise ValueError("its threshold is not between 0 and 1")
        known = {each.name for each in fields(Manifest)}
        return Manifest(**{name: value for name, value in stored.items() if name in known})
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise ModelError(f"{path} is damaged, or is not a model's manifest: {error}") from None


@dataclass(frozen=True)
class ModelSource:
    """A folder or a hub name; or with `url`, the name of a model that vLLM serves there."""

    name: str
    url: str = ""
    # The environment variable that holds the server's key.
    key_variable: str = ""
    # Where a frozen language model's step states are kept between runs.
    cache: Path | None = None
    features: FeatureReader = compute_features


@dataclass(frozen=True)
class RewardModel:
    scorer: CheckedScorer
    threshold: float = 0.5
    aggregation: Aggregation = "product"
    # Set for a model that needs nothing of a trace but its steps' features.
    score_features: Callable[[Sequence[Matrix]], list[Scores]] | None = None


def load(source: ModelSource, manifest: Manifest | None = None) -> RewardModel:
    """A `manifest` stands in for the folder's own, which a training run writes last."""
    try:
        model = _load_own(source, manifest) if manifest else _load(source)
    except ModuleNotFoundError as error:
        raise missing_extra(error, f"The model {source.name}") from None
    model.scorer.self_check()
    return model


def release_memory() -> None:
    """Free the GPU once a model is dropped, because a worker lives on, perhaps beside vLLM."""
    if hardware := sys.modules.get("inference.reward.hardware"):
        hardware.release_memory()


def missing_extra(error: ModuleNotFoundError, subject: str) -> Exception:
    if error.name not in _ML_PACKAGES:
        return error
    return ModelError(f"{subject} needs {error.name}. Install it: pip install '.[ml]'")


def _load(source: ModelSource) -> RewardModel:
    if source.url:
        return RewardModel(CheckedScorer(import_module(_POOLING).load(source)))
    path = Path(source.name) / MANIFEST_FILE
    if path.with_name(UNFINISHED).exists():
        raise ModelError(f"The training of {source.name} did not finish. Run it again to go on.")
    if path.is_file():
        return _load_own(source, read_manifest(path))
    if not Path(source.name, "config.json").is_file() and _is_a_path(source.name):
        raise ModelError(f"{source.name} is not a folder with a trained model in it.")
    return RewardModel(CheckedScorer(import_module(_EXTERNAL).load(source)))


def _load_own(source: ModelSource, manifest: Manifest) -> RewardModel:
    if manifest.kind not in KINDS:
        raise ModelError(f"{source.name} holds a kind of model that is unknown: {manifest.kind}.")
    scorer = import_module(KINDS[manifest.kind]).load(source, manifest)
    by_features = getattr(scorer, "score_features", None)
    return RewardModel(CheckedScorer(scorer), manifest.threshold, manifest.aggregation, by_features)


def _is_a_path(name: str) -> bool:
    """A hub name is a word, or two with a slash between them."""
    return Path(name).exists() or name.startswith((".", "/", "~")) or name.count("/") > 1
