"""The `quick` preset: an ensemble on plain step features."""

from inference.reward.ensemble import KIND
from inference.reward.features import NAMES, step_features
from training.ensemble import Steps, calibrated, fit_ensemble
from training.fitting import Fitted, Task


def fit(task: Task) -> Fitted:
    data, objective = task.data, task.settings.objective
    train = [step_features(example.trace) for example in data.train]
    validation = [step_features(example.trace) for example in data.validation]
    ensemble = fit_ensemble(
        Steps.of(data.train, train, objective),
        task.settings.seed,
        task.watch,
        Steps.of(data.validation, validation, objective),
    )
    adjusted = calibrated(ensemble, data.validation, validation)
    (adjusted or ensemble).write(task.folder)
    return Fitted(KIND, {"features": list(NAMES)}, task.settings, adjusted is not None)
