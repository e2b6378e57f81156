"""Bytes to text, and whether that text is JSON or a table."""

import codecs
import io
import json
import re
from collections.abc import Iterator

from annotate.errors import InvalidError
from annotate.formats.containers.delimited import delimited_pieces
from annotate.formats.containers.json_records import json_pieces
from annotate.formats.containers.pieces import Hints, Piece
from annotate.formats.containers.streams import Source
from inference.storable import storable_text

# A table's title may start with a bracket, as in `[draft]`. Comments may come before JSON.
_OPENS_JSON = re.compile(r"(?:\s++|(?:\#|//|```)[^\r\n]*+)*+(?=\{|\[\s*[\[\]{\"]|\[\s*\Z)")
# JSON Lines under a line of a log. In CSV these quotes would be doubled.
_JSON_LINE = re.compile(r'^\{\s*"[^"\n]+"\s*:[^\t\n]*\}\s*$', re.MULTILINE)
_CONTROL = re.compile("[\x00-\x08\x0e-\x19]")


def text_pieces(source: Source, hints: Hints) -> Iterator[Piece]:
    head, stream = source.head, source.buffered()
    encoding = hints.encoding or json.detect_encoding(head)
    if hints.encoding and head.startswith(codecs.BOM_UTF8):
        # Our file of rejected rows has this mark, then UTF-8 or the bytes that were rejected.
        head = head.removeprefix(stream.read(len(codecs.BOM_UTF8)))
        encoding = "utf-8" if _is_utf8(head) and not head.isascii() else encoding
    # Undecodable bytes stay as surrogates, so that they fail their own record alone.
    errors = "replace" if re.match("utf[-_]?(16|32)", encoding, re.I) else "surrogateescape"
    try:
        opening = head.decode(encoding, errors).lstrip("\ufeff")
        start = _OPENS_JSON.match(opening)
        is_json = start or _JSON_LINE.search(opening[:20_000])
        # The CSV reader wants the line ends within a cell as they stand.
        text = io.TextIOWrapper(stream, encoding, errors, None if is_json else "")
    except (LookupError, ValueError):
        name = storable_text(encoding)
        raise InvalidError(f"“{name}” is not a text encoding. Try utf-8 or cp1252.") from None
    if not is_json and len(_CONTROL.findall(opening[:1000])) > 4 + len(opening[:1000]) // 20:
        raise InvalidError(
            "This is not JSON, CSV, Excel or Parquet, nor a gzip or zip of them. "
            "If it is text, name its encoding, as in --encoding utf-16."
        )
    try:
        if is_json:
            yield from json_pieces(text, opening[start.end() :] if start else opening, hints)
        else:
            yield from delimited_pieces(text, opening, hints)
    except UnicodeError:
        raise not_in_encoding(encoding) from None


def _is_utf8(head: bytes) -> bool:
    try:
        codecs.getincrementaldecoder("utf-8")().decode(head)
    except UnicodeDecodeError:
        return False
    return True


def not_in_encoding(encoding: str | None) -> InvalidError:
    return InvalidError(
        f"The text is not {encoding or 'UTF-8'}. Name the file's encoding, as in --encoding cp1252."
    )
