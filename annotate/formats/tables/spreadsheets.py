"""CSV that a spreadsheet shows as it stands, and never runs as a formula."""

import csv
import io
import re
from collections.abc import Iterable
from typing import Any

# Without it Excel reads UTF-8 as the local code page.
BYTE_ORDER_MARK = b"\xef\xbb\xbf"
# A cell that only looks guarded gets one more apostrophe, so that one can always be taken off.
_NEEDS_GUARD = re.compile(r"'*+(?:[\t\r\n]|\s*+[=+\-@＝＋－＠])")


def csv_line(cells: Iterable[Any]) -> bytes:
    line = io.StringIO()
    csv.writer(line).writerow(map(_guarded, cells))
    return line.getvalue().encode(errors="surrogateescape")


def _guarded(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _NEEDS_GUARD.match(cell) else cell


def unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _NEEDS_GUARD.match(cell) else cell
