"""The models of `quick` and `head`. Each member blends a regression with a few decision trees."""

import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from inference.errors import ModelError
from inference.reward.encoding import token_batches
from inference.reward.features import NAMES, FeatureReader, Matrix
from inference.reward.loader import Manifest, ModelSource
from inference.reward.protocol import CORRECT, INCORRECT, NEUTRAL, Floats, RewardTrace, Scores

if TYPE_CHECKING:
    from inference.reward.step_states import StateReader

KIND = "ensemble"
FILE_NAME = "ensemble.npz"

_TRACES_AT_ONCE, _STEPS_AT_ONCE = 256, 256
_UNREADABLE = (OSError, ValueError, TypeError, LookupError, EOFError, RuntimeError)


@dataclass(frozen=True)
class Regression:
    """Softmax regressions over the three classes, one for each member."""

    # By input, member and class; and by member and class.
    weights: Floats
    bias: Floats
    # Inputs are clipped to what training saw, so that one outlier cannot decide a score.
    lowest: Matrix
    highest: Matrix

    def logits(self, inputs: Matrix) -> Floats:
        clipped = np.clip(inputs, self.lowest, self.highest)
        logits: Floats = np.tensordot(clipped, self.weights, 1) + self.bias
        return logits

    def log_odds(self, inputs: Matrix) -> Floats:
        """Return the log-odds of "incorrect": a row for each step, a column for each member."""
        logits = self.logits(inputs)
        sound = np.logaddexp(logits[..., NEUTRAL], logits[..., CORRECT])
        log_odds: Floats = logits[..., INCORRECT] - sound
        return log_odds


@dataclass(frozen=True)
class Forest:
    """Complete binary trees, by member, tree and node. Node n leads to 2n + 1 and 2n + 2.

    A step goes to the second where its feature is over the threshold.
    """

    columns: NDArray[np.int16]
    thresholds: Matrix
    # Each leaf's chance of an incorrect step.
    leaves: Matrix

    def log_odds(self, inputs: Matrix) -> Floats:
        """Return a row for each step, and a column for each member."""
        members, trees, _ = self.columns.shape
        values, row_starts = inputs.ravel(), np.arange(len(inputs))[:, None] * inputs.shape[1]
        nodes = np.tile(np.arange(members * trees), (len(inputs), 1))
        for columns, thresholds in self._levels:
            places = columns.take(nodes)
            places += row_starts
            is_over = values.take(places) > thresholds.take(nodes)
            nodes += nodes
            nodes += is_over
        reached = self.leaves.take(nodes).reshape(len(inputs), members, trees)
        probs = reached.mean(axis=2, dtype=float)
        log_odds: Floats = np.log(probs / (1 - probs))
        return log_odds

    @cached_property
    def _levels(self) -> list[tuple[NDArray[np.intp], Matrix]]:
        """Each level's nodes, numbered on through all the trees, so n leads to 2n and 2n + 1."""
        depth = self.columns.shape[2].bit_length()
        return [
            (self.columns[..., own].astype(np.intp).ravel(), self.thresholds[..., own].ravel())
            for own in (slice(2**level - 1, 2 ** (level + 1) - 1) for level in range(depth))
        ]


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
        for batch in token_batches(lengths, range(len(inputs)), _STEPS_AT_ONCE):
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
        for part in (self.regression, self.forest):
            arrays |= {each.name: getattr(part, each.name) for each in fields(part)}
        np.savez_compressed(folder / FILE_NAME, **arrays)  # type: ignore[arg-type]


def sigmoid(log_odds: Floats) -> Floats:
    probs: Floats = np.exp(-np.logaddexp(0, -log_odds))
    return probs


def with_states(features: Matrix, states: Matrix) -> Matrix:
    """Steps beyond the language model's limit have no state, and so no row."""
    return np.hstack([features[: len(states)], states])


class EnsembleScorer:
    def __init__(
        self, ensemble: Ensemble, features: FeatureReader, reader: "StateReader | None"
    ) -> None:
        self._ensemble, self._features, self._reader = ensemble, features, reader
        is_all = ensemble.features == NAMES
        self._columns = slice(None) if is_all else [NAMES.index(n) for n in ensemble.features]
        self.score_features = None if reader else self._score_features

    def score(self, traces: Sequence[RewardTrace]) -> list[Scores]:
        scores = []
        for start in range(0, len(traces), _TRACES_AT_ONCE):
            some = traces[start : start + _TRACES_AT_ONCE]
            inputs = [rows[:, self._columns] for rows in self._features(some, None)]
            if self._reader:
                inputs = list(map(with_states, inputs, self._reader.read(some)))
            scores += self._ensemble.scores(inputs)
        return scores

    def _score_features(self, features: Sequence[Matrix]) -> list[Scores]:
        return self._ensemble.scores([rows[:, self._columns] for rows in features])


def load(source: ModelSource, manifest: Manifest) -> EnsembleScorer:
    ensemble = _read(Path(source.name) / FILE_NAME)
    if unknown := [name for name in ensemble.features if name not in NAMES]:
        raise ModelError(
            f"{source.name} uses a feature that this Steplabel lacks, {unknown[0]}. "
            "Upgrade to use it."
        )
    width = len(ensemble.regression.weights) - len(ensemble.features)
    reader = _reader(source, manifest.scoring) if width else None
    return EnsembleScorer(ensemble, source.features, reader)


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


def _reader(source: ModelSource, scoring: dict[str, Any]) -> "StateReader":
    try:
        base, fingerprint = str(scoring["base"]), scoring["fingerprint"]
        max_tokens, layers = int(scoring["max_tokens"]), int(scoring["layers"])
    except _UNREADABLE as error:
        raise ModelError(f"{source.name} is damaged, and names no base model: {error!r}") from None
    from inference.reward.step_states import StateReader

    reader = StateReader(base, max_tokens, source.cache, layers)
    if reader.fingerprint != fingerprint:
        raise ModelError(
            f"{base} no longer holds the weights that {source.name} was trained on. "
            "Restore them, or train again."
        )
    return reader
