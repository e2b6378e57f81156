"""Of a trace's rulings one stands: the latest that is not set aside."""

from collections.abc import Iterable
from typing import Any

from django.db.models import Exists, OuterRef, Q
from django.db.models.functions import Coalesce
from django.utils import timezone

from annotate.models import Annotation, Annotator


def settle(trace_ids: Iterable[Any]) -> None:
    """Call when rulings come out of order, or are set aside or restored. The caller holds them."""
    live = Annotation.objects.filter(purpose="ruling", is_set_aside=False)
    live = live.exclude(annotator__stage__in=Annotator.STOPPED)
    live = live.annotate(at=Coalesce("made_at", "stored_at"))
    is_later = Q(at__gt=OuterRef("at")) | Q(at=OuterRef("at"), pk__gt=OuterRef("pk"))
    is_replaced = Exists(live.filter(is_later, trace=OuterRef("trace")))
    rulings = live.filter(trace__in=trace_ids)
    rulings.filter(is_replaced, superseded_at=None).update(superseded_at=timezone.now())
    rulings.exclude(is_replaced).exclude(superseded_at=None).update(superseded_at=None)
