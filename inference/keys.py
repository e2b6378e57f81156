import os

from inference.errors import ModelError


def key_in(variable: str) -> str:
    """Read a server's key from the environment. No variable means no key."""
    key = os.environ.get(variable, "").strip() if variable else ""
    if variable and not key:
        raise ModelError(f"{variable}, which should hold the key, is not set where this job runs.")
    if not (key.isascii() and key.isprintable()):
        raise ModelError(f"{variable} holds characters that cannot be part of a key.")
    return key
