"""The cells of a table: the values that their text stands for, and CSV that is safe to open.

A spreadsheet runs text that starts like a formula, so we guard it with an apostrophe.
"""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any

from annotate.errors import InvalidError
from annotate.formats.json_values import int_if_whole, parse_json, storable
from annotate.formats.limits import MAX_DEPTH
from annotate.formats.records import Json, TraceRecord
from annotate.formats.tables.columns import ANSWER_NAMES, LIST_NAMES, NAMES, NUMBERED_STEP

_OPENS = re.compile(r"\s*(?:[\[{]|array\()")
_TOKEN = re.compile(
    r"""(?:[\s,:]|dtype=(?:'[^']*'|\w+))*+
    (?: (?P<text>'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+")
      | (?P<wrapper>(?:array|list|np\.\w+)\()
      | (?P<bracket>[\[\](){}])
      | (?P<word>[\w.+-]++) )""",
    re.VERBOSE | re.DOTALL,
)
_CLOSES = {"[": "]", "(": ")", "{": "}"}
_LITERALS = {"true": True, "false": False, "none": None, "null": None}
# Only what `repr` writes, so that the `\f` of a typed `\frac` stays.
_ESCAPE = re.compile(r"""\\(?:x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8}|[nrt\\'"])""")

# Without it Excel reads UTF-8 as the local code page.
BYTE_ORDER_MARK = b"\xef\xbb\xbf"
# A cell that only looks guarded gets one more apostrophe, so that one can always be taken off.
_NEEDS_GUARD = re.compile(r"'*+(?:[\t\r\n]|\s*+[=+\-@＝＋－＠])")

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
_TOTAL = re.compile(r"(?:(?:grand |sub-?)?totals?|sum|average|mean|count):?", re.IGNORECASE)
_WORDS = {"true": True, "false": False, "null": None, "nan": None, "#n/a": None}
# Not 007, and not so long that it is a serial number.
_NUMBER = re.compile(r"[+-]?(?:0|[1-9][0-9]{0,17})(?P<part>(?:\.[0-9]+)?(?:[eE][+-][0-9]{1,3})?)")


def typed(cells: Json) -> Json:
    return {k: _cell_value(k, v) if isinstance(v, str) else v for k, v in cells.items()}


def _cell_value(name: str, cell: str) -> Any:
    """An empty cell is null. `name` says whether `[1, 2]` is a list or an interval."""
    if not (bare := cell.strip()):
        return None
    if "\r" in cell:
        cell = cell.replace("\r\n", "\n").replace("\r", "\n")
    if name in ANSWER_NAMES and _WHOLE_AS_DECIMAL.fullmatch(bare):
        return bare.removesuffix(".0")
    if name in _TEXTS or NUMBERED_STEP.fullmatch(name):
        return value if _is_structure(name, value := parse_list_cell(cell)) else cell
    if name == "id":
        return whole_number_or_text(bare)
    if (written := parse_list_cell(cell)) is not None:
        return written
    if len(bare) < 40:
        return _WORDS.get(bare.lower(), _number(bare, cell))
    return cell


def _is_structure(name: str, value: Any) -> bool:
    """In a column of text, `[1, 2]` is mathematics. Only texts or messages make a list."""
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
    return int_if_whole(number)


def whole_number_or_text(cell: str) -> int | str:
    """The id 1.10 is not the id 1.1."""
    number = _number(cell, cell)
    return number if isinstance(number, int) and str(number) == cell else cell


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


def check_no_total(trace: TraceRecord) -> None:
    """A sheet's last row often sums the others, and has its title where the problem would be."""
    if _TOTAL.fullmatch(title := trace.problem.strip()):
        raise InvalidError(f"“{title}” looks like a row of totals, not a problem. Delete the row.")


def open_lists(fields: Json) -> None:
    """Read the lists that are still text, as in JSON or Parquet that was made from a table."""
    for name in LIST_NAMES.intersection(fields):
        if not isinstance(text := fields[name], str):
            continue
        if (written := parse_list_cell(text)) is not None:
            fields[name] = written
        elif _OPENS_A_LIST.match(text):
            # It must not be split as if it were prose, nor pass unseen into meta.
            raise InvalidError(
                f"`{name}` starts as a list, but it is broken or cut short. "
                f"Mend it, or if it is raw text, import with --map response={name}."
            )


def parse_list_cell(cell: str) -> list[Any] | dict[str, Any] | None:
    """Read a list or an object as JSON, Python or numpy writes it. Anything else gives None.

    `ast.literal_eval` will not do: it silently joins numpy's `['a' 'b']` into one text.
    """
    if not _OPENS.match(cell):
        return None
    with suppress(InvalidError):
        return _if_nested(parse_json(cell))
    with suppress(ValueError, StopIteration, InvalidError):
        tokens = _tokens(cell.strip())
        value = _literal(next(tokens), tokens, 0)
        return _if_nested(storable(value)) if next(tokens, None) is None else None
    return None


def _if_nested(value: Any) -> list[Any] | dict[str, Any] | None:
    return value if isinstance(value, list | dict) else None


def _tokens(text: str) -> Iterator[re.Match[str]]:
    at = 0
    while at < len(text):
        if not (token := _TOKEN.match(text, at)):
            raise ValueError
        yield token
        at = token.end()


def _literal(token: re.Match[str], rest: Iterator[re.Match[str]], depth: int) -> Any:
    if text := token["text"]:
        return _ESCAPE.sub(lambda escape: escape[0].encode().decode("unicode_escape"), text[1:-1])
    if word := token["word"]:
        return _literal_word(word)
    opening = token["bracket"] or "("
    if opening not in _CLOSES or depth > MAX_DEPTH:
        raise ValueError
    items, colons = [], 0
    while (inner := next(rest))["bracket"] != _CLOSES[opening]:
        colons += inner[0].lstrip().startswith(":")
        items.append(_literal(inner, rest, depth + 1))
    # A set, a ratio or a slice is mathematics.
    if colons * 2 != (len(items) if opening == "{" else 0):
        raise ValueError
    if token["wrapper"]:
        [wrapped] = items
        return wrapped
    return dict(zip(map(str, items[::2]), items[1::2], strict=True)) if opening == "{" else items


def _literal_word(word: str) -> bool | float | None:
    name = word.lower().removeprefix("np.").removesuffix("_")
    if name in _LITERALS:
        return _LITERALS[name]
    return int(word) if word.lstrip("+-").isdecimal() else float(word)


def csv_line(cells: Iterable[Any]) -> bytes:
    line = io.StringIO()
    csv.writer(line).writerow(map(_guarded, cells))
    return line.getvalue().encode(errors="surrogateescape")


def _guarded(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _NEEDS_GUARD.match(cell) else cell


def unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _NEEDS_GUARD.match(cell) else cell


def unguarded_cells(cells: dict[str, str]) -> dict[str, str]:
    if REASON_COLUMN not in cells:
        return cells
    return {unguarded(k): unguarded(cell) for k, cell in cells.items() if k != REASON_COLUMN}
