"""What an annotator sees afterwards: practice answers, test results, rulings and their own work."""

from collections.abc import Iterable

from django.db.models import BooleanField, Exists, ExpressionWrapper, OuterRef, Q, QuerySet
from django.db.models.functions import Left
from msgspec import Struct

from annotate.db import write_transaction
from annotate.formats.records import GoldKey, Ratings
from annotate.gold import qualification
from annotate.models import Annotation, Annotator, Assignment, Gold, Trace
from annotate.review.cases import current_rulings
from annotate.sql import fetch_prepared

OPENING_CHARACTERS = 400


class Answer(Struct):
    is_right: bool
    key: GoldKey


class TestResult(Struct):
    right: int
    of: int
    passed: bool
    tries_left: int


class Ruling(Struct):
    ratings: Ratings
    verdict: str
    reason: str


class Feedback(Struct, omit_defaults=True):
    answer: Answer | None = None
    test: TestResult | None = None
    ruling: Ruling | None = None


def feedback_on(assignment: Assignment) -> Feedback | None:
    """Hidden gold has none, like an ordinary trace that no reviewer has ruled on."""
    if assignment.is_pending or assignment.purpose == Assignment.GOLD:
        return None
    if assignment.purpose == Assignment.QUALIFICATION:
        return _test_result(assignment)
    if assignment.state != Assignment.State.SUBMITTED:
        return None
    if assignment.purpose == Assignment.PRACTICE:
        gold = Gold.objects.filter(pk=assignment.trace_id).first()
        return Feedback(answer=Answer(bool(assignment.is_right), gold.key)) if gold else None
    if (ruled := current_rulings().filter(trace=assignment.trace_id).last()) is None:
        return None
    return Feedback(ruling=Ruling(ruled.ratings, ruled.verdict, ruled.comment))


def unread(annotator: Annotator) -> QuerySet[Assignment]:
    return annotator.assignments.filter(is_unread=True).order_by("pk")


def unread_rulings(annotator: Annotator) -> list[int]:
    """Return their assignments' ids. The screen asks after every submission."""
    query = (
        "SELECT id FROM annotate_assignment WHERE annotator_id = %s AND is_unread AND purpose = ''"
    )
    return sorted(pk for (pk,) in fetch_prepared(query, [annotator.pk]))


def to_read_first(annotator: Annotator) -> Assignment | None:
    """An answer or a result comes before the next trace. A ruling can wait."""
    return unread(annotator).exclude(purpose="").first()


def mark_read(assignment: Assignment) -> None:
    with write_transaction():
        Assignment.objects.filter(pk=assignment.pk).update(is_unread=False)


def _test_result(assignment: Assignment) -> Feedback | None:
    """It goes with the last trace of the latest try, and never says which traces were missed."""
    if not unread(assignment.annotator).filter(pk=assignment.pk).exists():
        return None
    annotator = Annotator.objects.select_related("project").get(pk=assignment.annotator_id)
    test = qualification.progress_of(annotator)
    if not test.result:
        return None
    right, of = test.result
    return Feedback(test=TestResult(right, of, bool(test.passed), test.tries_left))


def own_annotations(annotator: Annotator) -> QuerySet[Annotation]:
    """Return the annotations that the person made here and that stand or are held, latest first."""
    own = annotator.annotations.filter(Annotation.CURRENT_OR_HELD, assignment__isnull=False)
    ruled = Exists(current_rulings().filter(trace=OuterRef("trace"))) & Q(purpose="")
    return own.annotate(is_ruled=ExpressionWrapper(ruled, BooleanField())).order_by("-made_at")


def with_openings(annotations: Iterable[Annotation]) -> list[tuple[Annotation, str]]:
    """Pair each annotation with the start of its problem, by which a person will know it."""
    page = list(annotations)
    traces = Trace.objects.filter(pk__in=[annotation.trace_id for annotation in page])
    openings = dict(traces.values_list("pk", Left("problem__text", OPENING_CHARACTERS)))
    return [(annotation, openings[annotation.trace_id]) for annotation in page]
