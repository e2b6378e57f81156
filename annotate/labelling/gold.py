"""Choose gold for a person, and score what they make of it."""

from collections import defaultdict

from django.db.models import Count, Exists, F, OuterRef, Q, QuerySet
from django.db.models.functions import Substr
from django.utils import timezone

from annotate import trail
from annotate.models import Annotation, Annotator, Assignment, Gold, Project, Role
from inference.comparison import Share

Stage = Annotator.Stage

_TRIES_TO_TELL = 5
_TRIES_TO_DOUBT = 3


def tested(project: Project) -> QuerySet[Annotator]:
    """Reviewers and those above them can read the keys, so gold would prove nothing."""
    members = project.memberships.filter(role=Role.ANNOTATOR, user__is_admin=False)
    return project.annotators.filter(user__in=members.values("user"))


def is_tested(annotator: Annotator) -> bool:
    return tested(annotator.project).filter(pk=annotator.pk).exists()


def in_use(project: Project) -> QuerySet[Gold]:
    return project.gold.filter(is_doubted=False, trace__is_archived=False)


def unseen(annotator: Annotator) -> QuerySet[Gold]:
    return _unseen(annotator.project, annotator.pk)


def run_out(project: Project) -> QuerySet[Annotator]:
    """Return those at work who have had all the gold."""
    working = tested(project).filter(stage=Stage.WORKING)
    return working.exclude(Exists(_unseen(project, OuterRef(OuterRef("pk")))))


def next_for(annotator: Annotator, purpose: str) -> Gold | None:
    """All meet gold in one order, so answers are given away for few, and a bad key shows soon."""
    # The end of the id, for ids that rise from one gold trace to the next could be noticed.
    order = Substr("trace__digest", 25)
    gold = unseen(annotator).select_related("trace")
    if purpose == Assignment.PRACTICE:
        return gold.alias(is_bare=Q(explanation="")).order_by("is_bare", order).first()
    return gold.order_by(order.desc()).first()


def meets(first_errors: list[int | None], annotation: Annotation) -> bool | None:
    """None where the annotation says nothing of the key: a give-up, or one step past the error."""
    if annotation.finish != "partial":
        is_met = annotation.finish == "complete" and annotation.first_error in first_errors
        return None if annotation.finish == "give_up" else is_met
    rated = [number for number, rating in enumerate(annotation.ratings, 1) if rating is not None]
    found = annotation.first_error
    if all(error is not None and error < min(rated) for error in first_errors):
        return None
    return any(
        found == error or (error not in rated and not (found and (error is None or found < error)))
        for error in first_errors
    )


def score(assignment: Assignment, annotation: Annotation) -> None:
    """The caller holds the trace."""
    gold = Gold.objects.filter(pk=assignment.trace_id).first()
    if gold and _is_scored(annotation):
        assignment.is_right = meets(gold.first_errors, annotation)
        assignment.is_unread = assignment.purpose == Assignment.PRACTICE
        assignment.save(update_fields=["is_right", "is_unread"])
        if assignment.is_right is False:
            _doubt_if_most_miss(gold)


def score_again(trace_id: int, first_errors: list[int | None] | None) -> None:
    """Hold every try to a new key. With no key, no try counts."""
    tries = Annotation.objects.filter(trace=trace_id, assignment__purpose__gt="")
    for each in filter(_is_scored, tries.order_by("pk")):
        is_right = meets(first_errors, each) if first_errors else None
        Assignment.objects.filter(annotations=each).update(is_right=is_right)


def counted_tries() -> QuerySet[Assignment]:
    """Return the tries at hidden gold that count for or against someone."""
    trusted = Gold.objects.filter(pk=OuterRef("trace"), is_doubted=False)
    # The first condition is the index's own, or SQLite would not use it.
    tries = Assignment.objects.filter(purpose__gt="", purpose=Assignment.GOLD)
    return tries.filter(Exists(trusted), is_right__isnull=False)


def scores_of(project: Project) -> dict[int, Share]:
    scores: dict[int, Share] = defaultdict(Share)
    tries = counted_tries().filter(annotator__in=project.annotators.values("pk"))
    for annotator, is_right in tries.values_list("annotator", "is_right"):
        scores[annotator].add(bool(is_right))
    return dict(scores)


def own_score(annotator: Annotator) -> Share:
    """It moves only on the hour, or it would show which trace was gold."""
    hour = timezone.now().replace(minute=0, second=0, microsecond=0)
    first = Annotation.objects.filter(assignment=OuterRef("pk"), revision=1, made_at__lt=hour)
    tries = counted_tries().filter(Exists(first), annotator=annotator)
    marks = list(tries.values_list("is_right", flat=True))
    return Share(marks.count(True), len(marks)) if len(marks) >= _TRIES_TO_TELL else Share()


def _is_scored(annotation: Annotation) -> bool:
    """If revisions of hidden gold counted, someone could revise until their score rose."""
    return annotation.revision == 1 or annotation.purpose == Assignment.SCREENING


def _unseen(project: Project, annotator_id: int | OuterRef) -> QuerySet[Gold]:
    had = Assignment.objects.filter(trace=OuterRef("pk"), annotator=annotator_id)
    # The + 0 keeps SQLite from walking all of this person's work.
    labelled = Annotation.objects.filter(trace=OuterRef("pk")).alias(by=F("annotator") + 0)
    return in_use(project).filter(
        ~Exists(had.exclude(state=Assignment.State.RESERVED)),
        ~Exists(labelled.filter(by=annotator_id)),
    )


def _doubt_if_most_miss(gold: Gold) -> None:
    """Those who miss most other gold too say little of this key, and must not shield each other."""
    tries = Assignment.objects.filter(
        purpose__gt="",
        purpose__in=(Assignment.SCREENING, Assignment.GOLD),
        is_right__isnull=False,
        annotator__stage__in=(Stage.TEST, Stage.WORKING),
    )
    here = tries.filter(trace=gold.pk, pk__gt=gold.confirmed_through)
    elsewhere = tries.filter(annotator__in=here.values("annotator")).exclude(trace=gold.pk)
    records = elsewhere.values("annotator").annotate(
        right=Count("pk", filter=Q(is_right=True)), wrong=Count("pk", filter=Q(is_right=False))
    )
    careless = records.filter(wrong__gt=F("right")).values("annotator")
    marks = list(here.exclude(annotator__in=careless).values_list("is_right", flat=True))
    missed = marks.count(False)
    if not gold.is_doubted and len(marks) >= _TRIES_TO_DOUBT and 2 * missed > len(marks):
        Gold.objects.filter(pk=gold.pk).update(is_doubted=True)
        summary = f"Flagged a gold trace, as {missed} of {len(marks)} people missed it."
        trail.record(
            gold.project, "labels", "gold_flagged", summary, trace=gold.trace.digest, automatic=True
        )
