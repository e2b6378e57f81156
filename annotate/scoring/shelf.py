"""The models that the scorer has loaded. The one that has lain unused longest makes room."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from django.conf import settings
from django.db import connection

from annotate.errors import NotFoundError
from annotate.machine.reward import folders
from annotate.models import ModelVersion
from annotate.scoring.batching import Batcher
from annotate.scoring.shapes import BusyError, VersionKey
from inference.reward.loading import RewardModel, release_memory

LOADING_SECONDS = 3.0
_MOST_QUICK = 32


@dataclass
class Loaded:
    version: ModelVersion
    batcher: Batcher
    callers: int = 0


class Shelf:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        # From the longest unused.
        self._loaded: dict[VersionKey, Loaded] = {}

    @contextmanager
    def borrowed(self, key: VersionKey) -> Iterator[Loaded]:
        """Yield a version that is ready. One that is slow to load goes on loading meanwhile."""
        with self._lock:
            loaded = self._loaded.pop(key) if key in self._loaded else self._begin_loading(key)
            self._loaded[key] = loaded
            loaded.callers += 1
        try:
            self._wait_for(key, loaded)
            yield loaded
        finally:
            with self._lock:
                loaded.callers -= 1

    def _wait_for(self, key: VersionKey, loaded: Loaded) -> None:
        try:
            failure = loaded.batcher.model.exception(LOADING_SECONDS)
        except TimeoutError:
            raise BusyError(f"The scorer is loading {loaded.version.name}.") from None
        if failure:
            with self._lock:
                self._loaded.pop(key, None)  # so that the next caller tries afresh
            raise failure

    def _begin_loading(self, key: VersionKey) -> Loaded:
        versions = ModelVersion.objects.select_related("project")
        if (version := versions.filter(pk=key.id, finished_at=key.finished_at).first()) is None:
            raise NotFoundError("The scorer does not know that model. Give it the site's database.")
        self._make_room(is_quick=version.preset == "quick")
        return Loaded(version, Batcher(partial(_opened, version)))

    def _make_room(self, *, is_quick: bool) -> None:
        alike = {
            key: each
            for key, each in self._loaded.items()
            if (each.version.preset == "quick") == is_quick
        }
        if len(alike) < (_MOST_QUICK if is_quick else settings.SCORER_MODELS):
            return
        for key, each in alike.items():
            if not each.callers and each.batcher.model.done():
                self._loaded.pop(key).batcher.close()
                return
        raise BusyError(
            f"The scorer is busy with {len(alike)} other models, which is all that it may load. "
            "An admin can raise STEPLABEL_SCORER_MODELS."
        )


def _opened(version: ModelVersion) -> RewardModel:
    release_memory()
    try:
        return folders.opened(version, keeps_states=False)
    finally:
        connection.close()
