"""The split that a problem's text gives it. Imports need this, and nothing else of training."""

import hashlib
import json
import unicodedata
from typing import Literal

Split = Literal["train", "validation", "test"]
# What files call them.
SPLIT_NAMES: dict[str, Split] = {
    "train": "train",
    "validation": "validation",
    "valid": "validation",
    "val": "validation",
    "dev": "validation",
    "test": "test",
}

_as_json = json.JSONEncoder(ensure_ascii=False).encode


def problem_digest(problem: str) -> str:
    """The same for texts that differ only in case, spacing or Unicode form."""
    normal = "".join(unicodedata.normalize("NFKC", problem).casefold().split())
    # Stored splits must stay valid: never change what is hashed.
    return hashlib.blake2b(_as_json(normal).encode(errors="replace"), digest_size=16).hexdigest()


def hashed_split(problem: str) -> Split:
    tenth = int(problem_digest(problem), 16) % 10
    return "train" if tenth < 8 else "validation" if tenth == 8 else "test"
