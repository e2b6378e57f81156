"""Every cell of a table is text. This gives each the value that it would have in JSON."""

import math
import re
import unicodedata
from collections.abc import Collection
from typing import Any

from annotate.errors import InvalidError
from annotate.formats.records import Json, TraceRecord
from annotate.formats.tables.columns import ANSWER_NAMES, LIST_NAMES, NAMES, NUMBERED_STEP
from annotate.formats.tables.literals import written_in
from annotate.formats.tables.spreadsheets import unguarded

# In a file of rejected rows. It also says that we wrote the file, and guarded its cells.
REASON_COLUMN = "rejected_because"
_TEXTS = ANSWER_NAMES.union(
    *(NAMES[ours] for ours in ("problem", "response", "thinking", "reference_solution")),
    NAMES["annotator"],
    ("original_question", "modified_question", "answer_text", "split"),
) - {"generation"}  # PRM800K's is a number
_OPENS_A_LIST = re.compile(r"""\s*(?:\[\s*["'“‘{]|\{\s*["'])""")
_WHOLE_AS_DECIMAL = re.compile(r"-?[0-9]+\.0")
_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
# How Excel writes such a date to CSV.
_DATE_IN_CSV = re.compile(rf"[0-9]{{1,2}}-{_MONTH}|{_MONTH}-[0-9]{{2}}")
_WORDS = {"true": True, "false": False, "null": None, "nan": None, "#n/a": None}
# Not 007, and not so long that it is a serial number.
_NUMBER = re.compile(r"[+-]?(?:0|[1-9][0-9]{0,17})(?P<part>(?:\.[0-9]+)?(?:[eE][+-][0-9]{1,3})?)")


def unguarded_cells(cells: dict[str, str]) -> dict[str, str]:
    if REASON_COLUMN not in cells:
        return cells
    return {unguarded(k): unguarded(cell) for k, cell in cells.items() if k != REASON_COLUMN}


def typed(cells: Json) -> Json:
    return {k: _value_of(k, v) if isinstance(v, str) else v for k, v in cells.items()}


def check_no_date(trace: TraceRecord, dates: Collection[str]) -> None:
    """A spreadsheet makes a date of 1/2 or 3-4, and a time of 3:4. What was typed is gone."""
    answers = [trace.references.answer or "", trace.final_answer or ""]
    texts = [trace.problem, *(step.text for step in trace.steps or ())] if dates else []
    for text in (*answers, *texts):
        if text in dates or (text in answers and _DATE_IN_CSV.fullmatch(text)):
            raise InvalidError(
                f"“{text}” is a date or a time, which a spreadsheet makes of 1/2, 3-4 or 3:4. "
                "Format the column as text, and type it again."
            )


def open_lists(fields: Json) -> None:
    """Read the lists that are still text, as in JSON or Parquet that was made from a table."""
    for name in LIST_NAMES.intersection(fields):
        if not isinstance(text := fields[name], str):
            continue
        if (written := written_in(text)) is not None:
            fields[name] = written
        elif _OPENS_A_LIST.match(text):
            # It must not be split as if it were prose, nor pass unseen into meta.
            raise InvalidError(
                f"`{name}` starts as a list, but it is broken or cut short. "
                f"Mend it, or if it is raw text, import with --map response={name}."
            )


def _value_of(name: str, cell: str) -> Any:
    """An empty cell is null. `name` says whether `[1, 2]` is a list or an interval."""
    if not (bare := cell.strip()):
        return None
    if "\r" in cell:
        cell = cell.replace("\r\n", "\n").replace("\r", "\n")
    if name in ANSWER_NAMES and _WHOLE_AS_DECIMAL.fullmatch(bare):
        return bare.removesuffix(".0")
    if name in _TEXTS or NUMBERED_STEP.fullmatch(name):
        return value if _is_no_text(name, value := written_in(cell)) else cell
    if name == "id":
        return whole_number_or_text(bare)
    if (written := written_in(cell)) is not None:
        return written
    if len(bare) < 40:
        return _WORDS.get(bare.lower(), _number(bare, cell))
    return cell


def whole_number_or_text(cell: str) -> int | str:
    """The id 1.10 is not the id 1.1."""
    return int(cell) if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", cell) else cell


def _is_no_text(name: str, value: Any) -> bool:
    """Where text is expected, only what no one would write as mathematics is structure."""
    if not value or name in ("problem", "answer"):
        return False
    if isinstance(value, dict):
        return name in ("question", "ground_truth") and all(map(str.isidentifier, value))
    if all(isinstance(entry, dict) and "content" in entry for entry in value):
        return True
    return name not in NAMES["problem"] and all(isinstance(entry, str) for entry in value)


def _number(bare: str, otherwise: str) -> float | str:
    if not (match := _NUMBER.fullmatch(unicodedata.normalize("NFKC", bare).replace("−", "-"))):
        return otherwise
    if not match["part"]:
        return int(match[0])
    if not math.isfinite(number := float(match[0])):
        return otherwise
    # A data frame writes 3.0 in a column that has an empty cell.
    return int(number) if number.is_integer() and abs(number) < 2**53 else number
