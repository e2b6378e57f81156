"""How problems, traces and imported annotations are known by their content."""

import hashlib
import unicodedata
from typing import Any

import msgspec
from msgspec.structs import replace

from annotate.formats.records import AnnotationRecord, SightingRecord, Split, TraceRecord

# Stored digests must stay valid: never change what goes into them.
_encode = msgspec.json.Encoder(order="sorted").encode


def problem_digest(trace: TraceRecord) -> str:
    return _digest(trace.problem)


def trace_digest(trace: TraceRecord) -> str | None:
    if trace.steps is None:
        return None
    return _digest([trace.problem, [(step.kind, step.text) for step in trace.steps]])


def sighting_digest(of_trace: str | None, sighting: SightingRecord) -> str:
    return _digest([of_trace, sighting.id, sighting.meta])


def annotation_digest(annotation: AnnotationRecord) -> str:
    return _digest(replace(annotation, references=None, superseded_at=None))


def hashed_split(problem: str) -> Split:
    """80/10/10, and the same for texts that differ only in case, spacing or Unicode form."""
    normal = "".join(unicodedata.normalize("NFKC", problem).casefold().split())
    tenth = int(_digest(normal), 16) % 10
    return "train" if tenth < 8 else "validation" if tenth == 8 else "test"


def _digest(value: Any) -> str:
    return hashlib.blake2b(_encode(value), digest_size=16).hexdigest()
