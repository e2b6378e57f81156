"""Read the `stepwise` format: JSON Lines with `prompt`, `completions` and `labels`."""

import gzip
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from inference.reward.protocol import Trace
from training.errors import TrainingError
from training.examples import SPLIT_NAMES, Example, Split, hashed_split

_GZIP = b"\x1f\x8b"


def read_stepwise(path: Path | str) -> Iterator[Example]:
    for number, line in enumerate(_lines(Path(path)), start=1):
        try:
            text = line.decode("utf-8-sig")
            if text.strip():
                yield _example(json.loads(text))
        except UnicodeDecodeError:
            raise TrainingError(f"{path}, line {number}: it is not UTF-8 text.") from None
        except (json.JSONDecodeError, RecursionError):
            raise TrainingError(
                f"{path}, line {number}: it is not JSON. Each line must hold one whole record."
            ) from None
        except ValueError as error:
            raise TrainingError(f"{path}, line {number}: {error}") from None


def _lines(path: Path) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            yield from gzip.open(file) if file.peek(2).startswith(_GZIP) else file  # noqa: SIM115
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise TrainingError(f"{path} cannot be read: {cause}.") from None


def _example(record: Any) -> Example:
    if not isinstance(record, dict):
        raise ValueError("it is not a JSON object. Each line must hold one record.")
    if absent := [name for name in ("prompt", "completions", "labels") if name not in record]:
        raise ValueError(
            f"it has no {absent[0]}. Found: {', '.join(record)[:200] or 'nothing'}. "
            "A stepwise record has prompt, completions and labels."
        )
    prompt, steps, labels = record["prompt"], record["completions"], record["labels"]
    if not isinstance(prompt, str):
        raise ValueError("prompt must be text.")
    if not (isinstance(steps, list) and all(isinstance(step, str) for step in steps)):
        raise ValueError("completions must be a list of texts, one a step.")
    # Numbers are refused: 0 means incorrect in some data sets and neutral in others.
    if not (isinstance(labels, list) and all(isinstance(each, bool | None) for each in labels)):
        raise ValueError("labels must be a list of true, false or null.")
    if len(labels) != len(steps):
        raise ValueError(f"it has {len(steps)} completions but {len(labels)} labels.")
    if not isinstance(outcome := record.get("outcome"), bool | None):
        raise ValueError("outcome must be true, false or null.")
    ratings = tuple(None if label is None else 1 if label else -1 for label in labels)
    return Example(Trace(prompt, tuple(steps)), ratings, _split(record), outcome)


def _split(record: dict[str, Any]) -> Split:
    named = record.get("split")
    if named in (None, ""):
        return hashed_split(record["prompt"].encode(errors="replace").decode())
    if str(named).lower() not in SPLIT_NAMES:
        raise ValueError(f"split is {str(named)[:40]!r}. It must be train, validation or test.")
    return SPLIT_NAMES[named.lower()]
