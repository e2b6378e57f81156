"""The models of `quick` and `head`. Each member blends a regression with a few decision trees."""

import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from inference.errors import ModelError
from inference.reward.features import NAMES, Matrix, step_features
from inference.reward.forest import Forest
from inference.reward.loading import Source
from inference.reward.manifest import Manifest
from inference.reward.packing import batches
from inference.reward.protocol import Floats, Scores, Trace
from inference.reward.regression import Regression

if TYPE_CHECKING:
    from inference.reward.states import StateReader

KIND = "ensemble"
FILE_NAME = "ensemble.npz"

_TRACES_AT_ONCE, _STEPS_AT_ONCE = 256, 1024
_UNREADABLE = (OSError, ValueError, TypeError, LookupError, EOFError, RuntimeError)


@dataclass(frozen=True)
class Ensemble:
    # The names of the first inputs. Any further ones are a language model's state.
    features: tuple[str, ...]
    regression: Regression
    forest: Forest
    # What the regression's log-odds and the forest's are multiplied by, and what is added.
    blend: Floats

    def log_odds(self, inputs: Matrix) -> Floats:
        """Return the log-odds of "incorrect": a row for each step, a column for each member."""
        parts = self.regression.log_odds(inputs), self.forest.log_odds(inputs)
        log_odds: Floats = self.blend[0] * parts[0] + self.blend[1] * parts[1] + self.blend[2]
        return log_odds

    def scores(self, inputs: Sequence[Matrix]) -> list[Scores]:
        """Score each trace's rows."""
        scores, lengths = [], [len(rows) for rows in inputs]
        for batch in batches(lengths, range(len(inputs)), _STEPS_AT_ONCE):
            log_odds = self.log_odds(np.concatenate([inputs[index] for index in batch]))
            # The mean of the log-odds, because that is what is calibrated.
            sound, spread = sigmoid(-log_odds.mean(axis=1)), sigmoid(log_odds).std(axis=1)
            end = 0
            for index in batch:
                start, end = end, end + lengths[index]
                scores.append(Scores(sound[start:end], spread[start:end]))
        return scores

    def write(self, folder: Path) -> None:
        arrays = {"features": self.features, "blend": self.blend}
        arrays |= vars(self.regression) | vars(self.forest)
        np.savez_compressed(folder / FILE_NAME, **arrays)  # type: ignore[arg-type]


def sigmoid(log_odds: Floats) -> Floats:
    chance: Floats = np.exp(-np.logaddexp(0, -log_odds))
    return chance


def with_states(features: Matrix, states: Matrix) -> Matrix:
    """Steps beyond the language model's limit have no state, and so no row."""
    return np.hstack([features[: len(states)], states])


class EnsembleScorer:
    def __init__(self, ensemble: Ensemble, reader: "StateReader | None") -> None:
        self._ensemble, self._reader = ensemble, reader
        self._columns = [NAMES.index(name) for name in ensemble.features]

    def score(self, traces: Sequence[Trace]) -> list[Scores]:
        scores = []
        for start in range(0, len(traces), _TRACES_AT_ONCE):
            some = traces[start : start + _TRACES_AT_ONCE]
            inputs = [step_features(trace)[:, self._columns] for trace in some]
            if self._reader:
                inputs = list(map(with_states, inputs, self._reader.read(some)))
            scores += self._ensemble.scores(inputs)
        return scores


def load(source: Source, manifest: Manifest) -> EnsembleScorer:
    ensemble = _read(Path(source.name) / FILE_NAME)
    if unknown := [name for name in ensemble.features if name not in NAMES]:
        raise ModelError(
            f"{source.name} uses a feature that this Steplabel lacks, {unknown[0]}. "
            "Upgrade to use it."
        )
    width = len(ensemble.regression.weights) - len(ensemble.features)
    return EnsembleScorer(ensemble, _reader(source, manifest.scoring) if width else None)


def _read(path: Path) -> Ensemble:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
            ensemble = Ensemble(
                tuple(map(str, stored["features"])),
                Regression(*(stored[each.name] for each in fields(Regression))),
                Forest(*(stored[each.name] for each in fields(Forest))),
                stored["blend"],
            )
        # Arrays that do not fit together fail here, and not halfway through a pool.
        ensemble.log_odds(ensemble.regression.lowest[None])
        np.take(ensemble.features, ensemble.forest.columns.max())
    except (*_UNREADABLE, zipfile.BadZipFile, zlib.error) as error:
        raise ModelError(f"{path} is missing or damaged: {error}") from None
    return ensemble


def _reader(source: Source, scoring: dict[str, Any]) -> "StateReader":
    try:
        base, fingerprint = str(scoring["base"]), scoring["fingerprint"]
        max_tokens, layers = int(scoring["max_tokens"]), int(scoring["layers"])
    except _UNREADABLE as error:
        raise ModelError(f"{source.name} is damaged, and names no base model: {error!r}") from None
    from inference.reward.states import StateReader

    reader = StateReader(base, max_tokens, source.cache, layers)
    if reader.fingerprint != fingerprint:
        raise ModelError(
            f"{base} no longer holds the weights that {source.name} was trained on. "
            "Restore them, or train again."
        )
    return reader
