"""Of a trace's rulings one stands: the latest that is neither held nor set aside."""

from collections.abc import Iterable

from django.db.models.functions import Coalesce
from django.utils import timezone

from annotate.jobs.lifecycle import in_batches
from annotate.models import Annotation, Annotator

_BATCH = 1000


def settle(trace_ids: Iterable[int]) -> None:
    """Call when rulings come out of order, or are set aside or restored. The caller holds them.

    It compares them in Python: with stale statistics PostgreSQL takes seconds over the self-join.
    """
    for ids in in_batches(sorted(set(trace_ids)), _BATCH):
        live = Annotation.objects.filter(trace__in=ids, purpose="ruling", is_set_aside=False)
        in_order = live.order_by(Coalesce("made_at", "stored_at"), "pk")
        rows = in_order.values_list("pk", "trace", "superseded_at", "annotator__stage")
        rulings = [row for row in rows if row[3] not in Annotator.STOPPED]
        latest = set({trace: pk for pk, trace, *_ in rulings}.values())
        standing = {pk for pk, _, superseded_at, _ in rulings if superseded_at is None}
        Annotation.objects.filter(pk__in=standing - latest).update(superseded_at=timezone.now())
        Annotation.objects.filter(pk__in=latest - standing).update(superseded_at=None)
