"""Trace ids with each problem's together. In arrays, for lists would take 200 bytes a trace."""

from array import array
from collections.abc import Iterable, Iterator, Sequence


class Siblings:
    def __init__(self, rows: Iterable[tuple[int, int]]) -> None:
        """Take ids of traces and their problems. A problem stands where its first trace did."""
        import numpy as np  # slow to import, and most commands plan nothing

        ids, problems = array("q"), array("q")
        for trace, problem in rows:
            ids.append(trace)
            problems.append(problem)
        keys = np.asarray(problems)
        keys -= min(problems, default=0)
        first_places = np.full(keys.max(initial=0) + 1, len(ids), np.int32)
        np.minimum.at(first_places, keys, np.arange(len(ids), dtype=np.int32))
        places = first_places[keys]
        del keys, problems, first_places
        np.asarray(ids)[:] = np.asarray(ids)[places.argsort(kind="stable")]
        places.sort()
        self.ids: Sequence[int] = ids
        self._is_last = np.diff(places, append=np.int32(-1)).astype(bool)

    def __iter__(self) -> Iterator[Sequence[int]]:
        start = 0
        for end, is_last in enumerate(self._is_last, 1):
            if is_last:
                yield self.ids[start:end]
                start = end
