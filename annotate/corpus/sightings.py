"""Remember the ids and fields under which a trace was seen, and how often."""

from collections import defaultdict
from typing import Any

from django.db.models.functions import Greatest

from annotate.corpus import identity
from annotate.corpus.storing import Stored
from annotate.db import insert
from annotate.models import Import, Sighting

_MAX_COUNT = 2**31 - 1


def store_sightings(run: Import, batch: list[Stored]) -> None:
    rows = _counted(run, batch)
    old_problems = {each.problem_id for each in batch if not each.problem_is_new}
    earlier = Sighting.objects.filter(problem_id__in=old_problems).values_list(
        "pk", "problem_id", "digest", "last_import_id", "count_in_last_import"
    )
    by_times = defaultdict(list)
    for pk, problem_id, digest, last_import_id, count_so_far in earlier:
        if row := rows.pop((problem_id, digest), None):
            times = row["count"] + (count_so_far if last_import_id == run.pk else 0)
            by_times[min(times, _MAX_COUNT)].append(pk)
    for times, ids in by_times.items():
        Sighting.objects.filter(pk__in=ids).update(
            count=Greatest("count", times), last_import=run, count_in_last_import=times
        )
    insert(Sighting, list(rows.values()))


def _counted(run: Import, batch: list[Stored]) -> dict[tuple[int, str], dict[str, Any]]:
    rows: dict[tuple[int, str], dict[str, Any]] = {}
    for each in batch:
        for sighting in each.record.seen:
            digest = identity.sighting_digest(each.trace_digest, sighting)
            first = {
                "problem_id": each.problem_id,
                "trace_id": each.trace_id or None,
                "digest": digest,
                "record_id": sighting.id,
                "meta": sighting.meta,
                "last_import_id": run.pk,
                "count": 0,
            }
            row = rows.setdefault((each.problem_id, digest), first)
            times = min(row["count"] + sighting.count, _MAX_COUNT)
            row["count"] = row["count_in_last_import"] = times
    return rows
