"""A person's earlier work."""

from collections.abc import Iterable

from django.db.models import BooleanField, Exists, ExpressionWrapper, OuterRef, Q, QuerySet
from django.db.models.functions import Left

from annotate.labelling.feedback import rulings
from annotate.models import Annotation, Annotator, Trace

OPENING_CHARACTERS = 400


def own_annotations(annotator: Annotator) -> QuerySet[Annotation]:
    """Return the annotations that the person made here and that stand or are held, latest first."""
    is_current = Q(superseded_at=None) | Q(is_held=True)
    own = annotator.annotations.filter(is_current, assignment__isnull=False)
    ruled = Exists(rulings().filter(trace=OuterRef("trace"))) & Q(purpose="")
    return own.annotate(is_ruled=ExpressionWrapper(ruled, BooleanField())).order_by("-made_at")


def with_openings(annotations: Iterable[Annotation]) -> list[tuple[Annotation, str]]:
    """Pair each annotation with the start of its problem, by which a person will know it."""
    page = list(annotations)
    traces = Trace.objects.filter(pk__in=[annotation.trace_id for annotation in page])
    openings = dict(traces.values_list("pk", Left("problem__text", OPENING_CHARACTERS)))
    return [(annotation, openings[annotation.trace_id]) for annotation in page]
