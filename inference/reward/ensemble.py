"""An ensemble of small classifiers on step features, and on a frozen model's step states."""

import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from inference.errors import ModelError
from inference.reward.features import NAMES, Matrix, step_features
from inference.reward.loading import Source
from inference.reward.manifest import Manifest
from inference.reward.protocol import INCORRECT, Floats, Scores, Trace, softmax

KIND = "ensemble"
FILE_NAME = "ensemble.npz"


@dataclass(frozen=True)
class Ensemble:
    # By input, member and class; and by member and class.
    weights: Floats
    bias: Floats
    # Inputs are held within what training saw, so that one freak value cannot decide a score.
    lowest: Floats
    highest: Floats

    def logits(self, inputs: Matrix) -> Floats:
        """Return steps × members × classes."""
        held = np.clip(inputs, self.lowest, self.highest)
        logits: Floats = np.tensordot(held, self.weights, 1) + self.bias
        return logits

    def scores(self, inputs: Matrix) -> Scores:
        logits = self.logits(inputs)
        # The mean of the logits, because that is what is calibrated.
        sound = 1 - softmax(logits.mean(axis=1))[:, INCORRECT]
        return Scores(sound, softmax(logits)[..., INCORRECT].std(axis=1))

    def write(self, folder: Path) -> None:
        np.savez(folder / FILE_NAME, allow_pickle=False, **vars(self))


def read_ensemble(path: Path) -> Ensemble:
    try:
        with np.load(path, allow_pickle=False) as stored:
            ensemble = Ensemble(**{name: stored[name].astype(float) for name in stored})
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise ModelError(f"{path} is missing or damaged: {error}") from None
    return ensemble


class EnsembleScorer:
    def __init__(self, ensemble: Ensemble, features: Sequence[str]) -> None:
        self._ensemble = ensemble
        self._columns = [NAMES.index(name) for name in features]

    def score(self, traces: Sequence[Trace]) -> list[Scores]:
        return [self._ensemble.scores(step_features(trace)[:, self._columns]) for trace in traces]


def load(source: Source, manifest: Manifest) -> EnsembleScorer:
    ensemble = read_ensemble(Path(source.name) / FILE_NAME)
    return EnsembleScorer(ensemble, manifest.scoring["features"])
