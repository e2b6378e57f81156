"""How a model fails. Each message names the cause, and is shown as it stands."""


class ModelError(Exception):
    """Nothing will work until someone mends the cause, which the message names."""


class UnavailableError(ModelError):
    """The model does not answer now, but may later."""
