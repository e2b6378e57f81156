"""Which files of a folder hold data, and which split their names give."""

import re
from pathlib import Path, PurePath

from annotate.formats.records import Split
from training.examples import SPLIT_NAMES

# Some of these are only refused, but with a reason, which is better than being passed over.
_DATA_SUFFIXES = frozenset(
    {".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".tab", ".xlsx", ".xlsm", ".xls", ".ods"}
    | {".parquet", ".pq", ".arrow", ".gz", ".zip", ".bz2", ".xz", ".zst"}
)
_ABOUT_THE_DATA = re.compile(
    r"(?:readme|licen[cs]e|notice|changelog)\b.*|(?:dataset_(?:infos?|dict)|state)\.json"
)
# Hidden files, Excel's lock files, and what macOS adds to a zip.
_NOT_THE_USERS = (".", "~$", "__MACOSX")


def files_in(folder: Path) -> list[Path]:
    found = (path for path in folder.rglob("*") if holds_data(path.relative_to(folder)))
    return sorted(path for path in found if path.is_file())


def holds_data(name: PurePath) -> bool:
    return (
        name.suffix.lower() in _DATA_SUFFIXES
        and not _ABOUT_THE_DATA.fullmatch(name.name.lower())
        and not any(part.startswith(_NOT_THE_USERS) for part in name.parts)
    )


def split_of(path: PurePath) -> Split | None:
    """Read `test.jsonl`, `train-00000-of-00002.parquet` and `train/0000.parquet` as the Hub does.

    A name such as `my_test_run.csv` gives none, for a split is never undone.
    """
    stem = path.name.lower().partition(".")[0]
    if named := re.fullmatch(r"([a-z]+)(?:-\d+-of-\d+(?:-[0-9a-f]+)?)?", stem):
        return SPLIT_NAMES.get(named[1])
    is_shard = re.fullmatch(r"(?:part-)?\d+", stem)
    return SPLIT_NAMES.get(path.parent.name.lower()) if is_shard else None
