"""Random secrets that are shown once and stored only as a digest."""

import hashlib
import secrets


def new_secret() -> str:
    return secrets.token_hex(24)


def digest(secret: str) -> str:
    """A plain hash is enough here: 192 random bits cannot be guessed, unlike a password."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
