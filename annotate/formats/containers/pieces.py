"""What every container is cut into."""

from typing import NamedTuple

from msgspec import Struct

from annotate.formats.records import Split


class Piece(Struct, gc=False):
    """One record: its JSON `text`, or its `cells` by header, or why it could not be read."""

    line: int
    text: str = ""
    cells: dict[str, str] | None = None
    header: tuple[str, ...] = ()
    fault: str = ""
    warnings: tuple[str, ...] = ()
    # The text of each cell that the workbook holds as a date or a time.
    dates: tuple[str, ...] = ()
    # Its file, within a zip.
    file: str | None = None
    # What the name of that file, or of its list, says.
    split: Split | None = None


class Hints(NamedTuple):
    """What the person who imports a file says of how it was saved."""

    encoding: str | None
    delimiter: str | None
    sheet: str | None
    # The plain names of the columns that they have mapped.
    mapped: frozenset[str]
