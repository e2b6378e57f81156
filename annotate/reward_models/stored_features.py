"""Each trace's features, worked out once and kept for every later version of the model."""

import hashlib
import sys
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec import Struct

from annotate import sql
from annotate.db import write_transaction
from annotate.models import ModelVersion, Project, Trace, TraceFeatures
from inference import numerals
from inference.checks import arithmetic
from inference.reward import features
from inference.reward.features import NAMES, FeatureReader, Matrix, compute_features
from inference.reward.protocol import RewardTrace

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_FLOAT = "<f4"


class Stored(NamedTuple):
    # Its texts are empty.
    outline: RewardTrace
    # Training reads only as far as the last rating, so these may end early.
    rows: Matrix

    @property
    def is_whole(self) -> bool:
        return len(self.rows) == len(self.outline.steps) - len(self.outline.context)


class _Packed(Struct, array_like=True, gc=False):
    steps: int
    context: frozenset[int]
    has_images: bool
    rows: bytes


_decode = msgspec.msgpack.Decoder(_Packed).decode


@cache
def code_version() -> int:
    """A digest of the code that decides the features, so that no change to it is overlooked."""
    checks = sorted(Path(arithmetic.__file__).parent.glob("*.py"))
    digest = hashlib.blake2b(unicodedata.unidata_version.encode(), digest_size=8)
    for path in (__file__, features.__file__, numerals.__file__, *checks):
        digest.update(Path(str(path)).read_bytes())
    return int.from_bytes(digest.digest(), signed=True)


def read(ids: Collection[int]) -> dict[int, Stored]:
    found = {}
    rows = TraceFeatures.objects.filter(trace__among=list(ids), version=code_version())
    for pk, content in rows.values_list("trace", "packed"):
        packed = _decode(content)
        outline = RewardTrace("", ("",) * packed.steps, packed.context, pk, packed.has_images)
        values = np.frombuffer(zstd.decompress(packed.rows), _FLOAT)
        found[pk] = Stored(outline, values.reshape(-1, len(NAMES)))
    return found


def pack(traces: Sequence[RewardTrace], rows: Sequence[Matrix]) -> dict[int, bytes]:
    """Return what `write` takes, for the traces that have a key."""
    compressor, packed = zstd.ZstdCompressor(), {}
    for trace, own in zip(traces, rows, strict=True):
        if trace.key is not None:
            values = compressor.compress(own.astype(_FLOAT).tobytes(), compressor.FLUSH_FRAME)
            content = _Packed(len(trace.steps), trace.context, trace.has_images, values)
            packed[trace.key] = msgspec.msgpack.encode(content)
    return packed


def write(packed: Mapping[int, bytes]) -> None:
    """The caller holds the project. An undo may have removed some of the traces."""
    if packed:
        ids = (
            Trace.objects.filter(pk__among=list(packed)).order_by("pk").values_list("pk", flat=True)
        )
        sql.delete(TraceFeatures.objects.filter(trace__among=list(packed)))
        rows = [{"trace_id": pk, "version": code_version(), "packed": packed[pk]} for pk in ids]
        sql.insert(TraceFeatures, rows)


def reader_for(version: ModelVersion, compute: FeatureReader = compute_features) -> FeatureReader:
    """Return a reader of its project's features, which stores those that it has to work out."""
    return partial(_read_or_compute, version.project_id, compute)


def _read_or_compute(
    project_id: int,
    compute: FeatureReader,
    traces: Sequence[RewardTrace],
    counts: Sequence[int] | None,
) -> list[Matrix]:
    counts = [len(each.rateable) for each in traces] if counts is None else counts
    stored = read([each.key for each in traces if each.key is not None])
    rows = {
        at: stored[trace.key].rows[:count]
        for at, (trace, count) in enumerate(zip(traces, counts, strict=True))
        if trace.key in stored and len(stored[trace.key].rows) >= count
    }
    missing = [at for at in range(len(traces)) if at not in rows]
    new = [traces[at] for at in missing]
    computed = compute(new, [counts[at] for at in missing]) if new else []
    if packed := pack(new, computed):
        with write_transaction():
            Project(pk=project_id).lock()
            write(packed)
    rows.update(zip(missing, computed, strict=True))
    return [rows[at] for at in range(len(traces))]
