"""How problems, traces and imported annotations are known by their content."""

import hashlib
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from annotate.formats.records import AnnotationRecord, SourceFields, TraceRecord

# Stored digests must stay valid: never change what goes into them.
_encode = msgspec.json.Encoder(order="sorted").encode
_ASCII_SPACES = bytes(code for code in range(128) if chr(code).isspace())


def problem_digest(trace: TraceRecord) -> str:
    return _digest(_problem_of(trace))


def text_digest(text: str) -> str:
    """For a problem, this is its digest if it has no images."""
    return _digest(text)


def trace_digest(trace: TraceRecord) -> str | None:
    if trace.steps is None:
        return None
    return _digest([_problem_of(trace), [(s.kind, s.text, *s.images) for s in trace.steps]])


def _problem_of(trace: TraceRecord) -> str | list[str]:
    return [trace.problem, *trace.images] if trace.images else trace.problem


def text_hash(of_problem: str, steps: Iterable[str]) -> int:
    """Hash a problem's digest and a text without its white space, where the cuts may fall."""
    # Four times as fast as splitting into words, which is left with only the rarer spaces.
    text = "".join(steps).encode().translate(None, _ASCII_SPACES).decode()
    if not text.isascii():
        text = "".join(text.split())
    return int.from_bytes(bytes.fromhex(_digest([of_problem, text]))[:8], signed=True)


def source_digest(of_trace: str | None, source_record: SourceFields) -> str:
    return _digest([of_trace, source_record.id, source_record.meta])


def annotation_digest(annotation: AnnotationRecord) -> str:
    return _digest(replace(annotation, references=None, superseded_at=None, set_aside=False))


def _digest(value: Any) -> str:
    return hashlib.blake2b(_encode(value), digest_size=16).hexdigest()
