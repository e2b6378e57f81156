from inference.errors import ModelError


class TrainingError(ModelError):
    """The data or the settings cannot give a model. The message says why."""
