"""While a crowd is labelling, a job rests between its commits.

Niceness is not enough: the database does the job's writes at full priority, and may be the one
thing that the job and the site share.
"""

import time

from django.db import connection
from django.db.models import Max

from annotate.models import Assignment

# Traces handed out a second. From here a job rests as long as it has worked, and then longer.
# SQLite has one writer at a time, so there a few people are a crowd.
CROWD = {"postgresql": 10.0, "sqlite": 1.0}
_MOST_REST_A_SECOND, _LONGEST_REST, _LOOK_SECONDS = 3.0, 5.0, 1.0


class Pace:
    def __init__(self) -> None:
        self._looked_at, self._last_id, self._rate = time.monotonic(), _last_handed_out(), 0.0
        self._rested_at_cpu = time.process_time()

    def rest_earned(self, committing_seconds: float) -> float:
        """Time spent waiting for a model is no work, so it earns none."""
        if (elapsed := time.monotonic() - self._looked_at) >= _LOOK_SECONDS:
            before, self._last_id = self._last_id, _last_handed_out()
            self._looked_at, self._rate = time.monotonic(), (self._last_id - before) / elapsed
        cpu_before, self._rested_at_cpu = self._rested_at_cpu, time.process_time()
        if (crowds := self._rate / CROWD[connection.vendor]) < 1:
            return 0
        worked = max(self._rested_at_cpu - cpu_before, committing_seconds)
        return min(worked * min(crowds, _MOST_REST_A_SECOND), _LONGEST_REST)


def _last_handed_out() -> int:
    return int(Assignment.objects.aggregate(last=Max("pk", default=0))["last"])
