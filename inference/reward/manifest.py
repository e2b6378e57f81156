"""The file in a model's folder that says what the model is, and how it did."""

import json
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from inference.errors import ModelError

FILE_NAME = "steplabel.json"
FORMAT_VERSION = 1
# Marks the folder of a training run that has not finished.
UNFINISHED = ".training"


@dataclass
class Manifest:
    # A key of `loading.KINDS`.
    kind: str
    # What that kind needs to score as it was trained, such as a base model or a length limit.
    scoring: dict[str, Any] = field(default_factory=dict)
    # The first step that scores under this is the predicted error.
    threshold: float = 0.5
    settings: dict[str, Any] = field(default_factory=dict)
    report: dict[str, Any] = field(default_factory=dict)
    version: int = FORMAT_VERSION
    # Most of its labels said where a prefix led, and not whether a step was right.
    learnt_from_rollouts: bool = False

    @property
    def aggregation(self) -> Literal["last", "product"]:
        """A score that foretells the outcome takes in the steps before it already."""
        foretells = self.learnt_from_rollouts or self.settings.get("alpha") == 0
        return "last" if foretells else "product"

    def write(self, folder: Path) -> None:
        partial = folder / f"{FILE_NAME}.partial"
        partial.write_text(json.dumps(asdict(self), indent=1, allow_nan=False), encoding="utf-8")
        partial.replace(folder / FILE_NAME)


def read_manifest(path: Path) -> Manifest:
    try:
        stored = json.loads(path.read_text(encoding="utf-8"))
        if stored["version"] > FORMAT_VERSION:
            raise ModelError(f"{path} was written by a newer Steplabel. Upgrade to use it.")
        if not 0 < stored["threshold"] < 1:
            raise ValueError("its threshold is not between 0 and 1")
        known = {each.name for each in fields(Manifest)}
        return Manifest(**{name: value for name, value in stored.items() if name in known})
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise ModelError(f"{path} is damaged, or is not a model's manifest: {error}") from None
