"""What a preset's fit function is given, how it reports progress, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from inference.reward.features import FeatureReader, compute_features
from training.config import TrainingSettings
from training.data import DataSplits


@dataclass(frozen=True)
class Progress:
    """`done` and `total` count within a stage. A loss belongs to the update `done`."""

    stage: str
    done: int = 0
    total: int = 0
    loss: float | None = None
    validation_loss: float | None = None


# It may raise, to end the run.
ProgressCallback = Callable[[Progress], None]


@dataclass(frozen=True)
class TrainingTask:
    """A preset's `fit(task)` leaves a calibrated model in `folder`, but for the manifest."""

    data: DataSplits
    settings: TrainingSettings
    folder: Path
    on_progress: ProgressCallback
    # Where a frozen language model's step states are kept between runs.
    cache: Path | None = None
    features: FeatureReader = compute_features


@dataclass(frozen=True)
class FitResult:
    # These two go into the manifest.
    kind: str
    scoring: dict[str, Any]
    # The settings, with what the preset chose filled in.
    settings: TrainingSettings
    is_calibrated: bool
    # Rated steps of the training split that lay beyond the length limit, and so taught nothing.
    steps_beyond_limit: int = 0
    # Lines for the model card.
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, fields: dict[str, Any]) -> Self:
        """Undo `asdict`."""
        typed: dict[str, Any] = fields | {"settings": TrainingSettings(**fields["settings"])}
        return cls(**typed)
