"""Limits hold, and no bytes give a traceback or a value that cannot be stored."""

import io
import json
from functools import cache

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from annotate.errors import InvalidError
from annotate.formats import limits
from annotate.formats.records import Rejection
from annotate.formats.rejects import RejectedRows
from annotate.formats.tables.columns import FIRST_ERROR_BASES, KNOWN_NAMES
from tests.support.saved import (
    as_csv,
    as_gzip,
    as_jsonl,
    as_parquet,
    as_rows,
    as_xlsx,
    as_zip,
    read,
)

RECORDS = [{"question": f"é {n}", "steps": ["a", 'b"\n'], "ratings": [1, -1]} for n in range(3)]
CSV = as_csv(as_rows(RECORDS, repr)).encode()
STEP_ROWS = b"trace_id,problem,step,text,rating,mark,x\nt,p,1,a,1,,\nt,p,2,b,-1,corrected_later,y\n"
LIGHT = [
    as_jsonl(RECORDS),
    json.dumps({"n": 1, "data": RECORDS}, indent=1).encode(),
    CSV,
    CSV.decode().encode("utf-16"),
    STEP_ROWS,
    as_gzip(CSV),
    as_zip({"a.csv": CSV, "b.jsonl": as_jsonl(RECORDS)}),
]
SCRAPS = [bytes([byte]) for byte in b"[]{}\",;:\t\r\n\\' a1\0\xff\x1a"] + [
    *(b"problem", b'"data"', b"steps", b"sep=", b"\\ud800", b"\\u0000", b"NaN", b"1e999"),
    *(b"\xef\xbb\xbf", b"\xff\xfe", b"```", b"rejected_because", b"\x1f\x8b", b"PK\3\4"),
]
EDITS = st.lists(
    st.tuples(st.integers(0, 10**6), st.integers(0, 2), st.sampled_from(SCRAPS)), max_size=4
)
VALUES = st.recursive(
    st.sampled_from([None, True, 0, -1, 1, 1.5, 10**30, "", " ", "a", "1", "[1", "['a']", "\0"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["text", "content", "label"]), inner, max_size=2)
    ),
    max_leaves=3,
)
NAMES = sorted(KNOWN_NAMES | {*FIRST_ERROR_BASES, "step_correct", "step_1", "meta", "split"})


def faults(content, **options):
    """Read it, check whatever comes out, and return all that was said against it."""
    try:
        readings = read(content, RejectedRows(io.BytesIO()), **options)
    except InvalidError as error:
        readings = [Rejection(1, str(error))]
    encoded = msgspec.json.encode(readings)
    assert b"\\u0000" not in encoded.replace(b"\\\\", b"")
    json.dumps(msgspec.to_builtins(readings), allow_nan=False)
    return " ".join(each.reason for each in readings if isinstance(each, Rejection))


def mutated(content, edits):
    for place, length, scrap in edits:
        at = place * 7919 % len(content)
        content = content[:at] + scrap + content[at + length :]
    return content


@cache
def converted_files():
    return as_parquet(RECORDS), as_xlsx(Sheet=as_rows(RECORDS))


@settings(max_examples=300)
@given(st.lists(st.sampled_from(SCRAPS), max_size=25))
def test_any_bytes_give_no_traceback(scraps):
    faults(b"".join(scraps))


@settings(max_examples=400)
@given(st.sampled_from(LIGHT), EDITS)
def test_a_damaged_file_gives_no_traceback(content, edits):
    faults(mutated(content, edits))


@settings(max_examples=8)
@given(st.integers(0, 1), st.integers(0, 10**6), st.binary(min_size=1, max_size=1))
def test_damaged_parquet_and_excel_give_no_traceback(which, place, byte):
    faults(mutated(converted_files()[which], [(place, 1, byte)]))


@given(
    st.dictionaries(st.sampled_from(NAMES), VALUES, max_size=4),
    st.dictionaries(st.sampled_from(["steps", "response", "ratings", "answer"]), VALUES),
)
def test_any_value_under_any_usual_name_gives_no_traceback(rare, common):
    records = [{"question": "q"} | rare | common]

    faults(as_jsonl(records))
    faults(as_csv(as_rows(records, repr)))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (as_gzip(b'{"problem": "a"}' + b" " * 3_000_000), "unpacks to more than 200 times"),
        (as_zip({"a.csv": b" " * 3_000_000}), "unpacks to more than 200 times"),
        (as_gzip(as_gzip(CSV)), "gzip within gzip"),
        (as_zip({"a.zip": as_zip({"a.csv": CSV})}), "zip within a zip"),
        (as_gzip(CSV)[:-20], "cut short"),
        (b'problem\n"' + b"a\n" * 9000, "quote may have been left open"),
        (b'{"problem": "' + b"a" * 900_000, "never ends"),
        (b'[{"problem": "' + b"a" * 900_000, "longer than"),
        (b"[" * 200_000, "nested"),
        (b"problem\n" + b"\n" * 101, "empty lines"),
        (b"{}\n" * 101, "in a row were rejected"),
        (b"problem" + b",a" * 2000, "more than 2,000 cells"),
        (b"\x89PNG" + bytes(100), "not JSON, CSV"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_past_a_limit_is_refused_with_the_cause(content, cause, monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED_FREELY", 1000)
    monkeypatch.setattr(limits, "MAX_EMPTY_LINES_IN_A_ROW", 100)
    monkeypatch.setattr(limits, "MAX_REJECTIONS_IN_A_ROW", 100)
    if "unpacks" not in cause:
        monkeypatch.setattr(limits, "MAX_RECORD_CHARACTERS", 10_000)

    assert cause in faults(content)


def test_a_sheet_that_asks_for_all_memory_is_refused():
    rows = [["problem"], ["p"], *[[]] * 20_000, [*[None] * 16_000, "far"]]

    assert "far more than its size" in faults(as_xlsx(Sheet=rows))


def test_parquet_that_unpacks_without_end_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED_FREELY", 1000)
    content = as_parquet({"problem": ["a" * 100_000] * 200}, compression="zstd")

    assert "than its size" in faults(content)
