"""Parquet and Excel, which a process of its own turns into JSON Lines.

Their libraries allocate whatever a file asks for, and abort when they cannot have it. A few
bytes can ask for a terabyte, so they never run in the server.
"""

import io
import json
import os
import subprocess
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import IO

from annotate.errors import InvalidError
from annotate.formats import limits
from annotate.formats.files import grids
from annotate.formats.files.grids import GridRow
from annotate.formats.files.json_files import line_records
from annotate.formats.files.raw import ParseOptions, PeekableStream, RawRecord
from inference.text import storable_text

_CONVERTER = Path(__file__).with_name("converter.py")
# Thread pools and allocators' arenas would count against the limit on memory.
_LEAN = {"ARROW_DEFAULT_MEMORY_POOL": "system", "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
_EXCEL_CELL = 32_767
_CUT_SHORT = f"A cell has {_EXCEL_CELL:,} characters, the most that Excel holds. It may be cut off."
_SHEETS_TRIED = 10

Convert = Callable[[int], Generator[RawRecord, None, None]]


def parquet_records(file: IO[bytes], budget: limits.SizeBudget) -> Iterator[RawRecord]:
    return _converted("Parquet", file, limits.PARQUET_MEMORY, budget, budget.left)


def workbook_records(
    file: IO[bytes], unpacked_size: int, options: ParseOptions, budget: limits.SizeBudget
) -> Iterator[RawRecord]:
    if unpacked_size > limits.MAX_WORKBOOK_BYTES:
        limit = limits.MAX_WORKBOOK_BYTES // limits.MB
        raise InvalidError(f"The workbook unpacks to more than {limit:,} MB. Save it as CSV.")
    convert = partial(_converted, "Excel", file, limits.workbook_memory(unpacked_size), budget)
    # Asked for no sheet, the converter says of each whether it is visible.
    sheets: dict[str, bool] = dict(json.loads(record.text) for record in convert(-1))
    names = list(sheets)
    if options.on_sheets:
        options.on_sheets(names)
    index = _named(options.sheet, names) if options.sheet else _likeliest(sheets, convert, options)
    note, is_empty = "", True
    if others := _listed(names[:index] + names[index + 1 :]):
        note = f"The sheet “{names[index]}” was read, not {others}. Choose one with --sheet."
    for record in grids.grid_records(_rows(convert(index)), options):
        record.sheet_note, is_empty = "" if options.sheet else note, False
        yield record
    if is_empty and note:
        raise InvalidError(storable_text(f"There are no rows under a header. {note}"))


def _named(sheet: str, names: list[str]) -> int:
    folded = [name.strip().casefold() for name in names]
    for choices in (folded, [str(number) for number in range(1, len(names) + 1)]):
        if sheet.strip().casefold() in choices:
            return choices.index(sheet.strip().casefold())
    raise InvalidError(f"There is no sheet “{sheet}”. Found: {_listed(names)}.")


def _likeliest(sheets: dict[str, bool], convert: Convert, options: ParseOptions) -> int:
    """Pass over a cover sheet: take the first with a usual header, or else the fullest."""
    visible = [index for index, is_visible in enumerate(sheets.values()) if is_visible]
    filled = []
    for index in visible[:_SHEETS_TRIED] if len(visible) > 1 else ():
        with closing(convert(index)) as records:
            top = grids.top_rows(grids.filled_rows(_rows(records)))
        if len(top) > 1:
            known = grids.known_names(top[grids.header_index(top, options)], options)
            if known > 1:
                return index
            filled.append((known, sum(len(cell) for row in top for cell in row.cells), index))
    return max(filled, key=lambda sheet: sheet[:2])[2] if filled else next(iter(visible), 0)


def _listed(names: list[str]) -> str:
    return storable_text(", ".join(f"“{name[:40]}”" for name in names[:12]))


def _rows(records: Iterator[RawRecord]) -> Iterator[GridRow]:
    for record in records:
        if record.fault:
            raise InvalidError(record.fault)
        cells, dates = json.loads(record.text)
        warnings = (_CUT_SHORT,) * (_EXCEL_CELL in map(len, cells))
        yield GridRow(record.line, cells, warnings=warnings, dates=tuple(dates))


def _converted(
    kind: str, file: IO[bytes], memory: int, budget: limits.SizeBudget, argument: int
) -> Generator[RawRecord, None, None]:
    command = [sys.executable, "-P", str(_CONVERTER), kind, str(memory), str(argument)]
    with subprocess.Popen(
        command,
        stdin=file,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | _LEAN,
    ) as converter:
        assert converter.stdout is not None
        try:
            output = PeekableStream(converter.stdout.read, budget.count_unpacked)
            yield from line_records(io.TextIOWrapper(output.buffered(), "utf-8", "replace"))
            failed = converter.wait()
        finally:
            converter.kill()
    if failed:
        raise InvalidError(
            f"The {kind} file is damaged, has a password, or unpacks to far more than its size. "
            "Save it again, or as CSV or JSON Lines."
        )
