"""Choose gold for a person, and score what they make of it."""

from collections import defaultdict
from datetime import timedelta

from django.db.models import Count, Exists, F, OuterRef, Q, QuerySet
from django.db.models.functions import Substr
from django.utils import timezone

from annotate import audit_log, sql
from annotate.models import Annotation, Annotator, Assignment, Gold, Project, Role, Trace
from annotate.queue import draws
from inference.comparison import Share

Stage = Annotator.Stage

_MIN_ANSWERS_TO_SHOW = 5
_MIN_ANSWERS_TO_JUDGE = 3
_CANDIDATES = 50
_UNCHECKED_LABELS = 10


def tested_annotators(project: Project) -> QuerySet[Annotator]:
    """Reviewers and those above them can read the keys, so gold would prove nothing."""
    members = project.memberships.filter(role=Role.ANNOTATOR, user__is_admin=False)
    return project.annotators.filter(user__in=members.values("user"))


def is_tested(annotator: Annotator) -> bool:
    return tested_annotators(annotator.project).filter(pk=annotator.pk).exists()


def has_gold(project: Project) -> bool:
    """Whether it has any, in use or not. It is a quick test that spares the slower ones."""
    query = "SELECT 1 FROM annotate_gold WHERE project_id = %s LIMIT 1"
    return bool(sql.fetch_prepared(query, [project.pk]))


def in_use(project: Project) -> QuerySet[Gold]:
    return project.gold.filter(is_flagged=False, trace__is_archived=False)


def unseen(annotator: Annotator) -> QuerySet[Gold]:
    return _unseen(annotator.project, annotator.pk)


def annotators_without_gold(project: Project) -> QuerySet[Annotator]:
    """Return those at work who have had all the gold."""
    working = tested_annotators(project).filter(stage=Stage.WORKING)
    return working.exclude(Exists(_unseen(project, OuterRef(OuterRef("pk")))))


def in_order(annotator: Annotator, purpose: str) -> QuerySet[Gold]:
    """Everyone gets gold in one order. Practice then reveals few keys, and bad keys show soon."""
    order, gold = Substr("trace__draw", draws.GOLD_ORDER_FROM), unseen(annotator)
    if purpose == Assignment.PRACTICE:
        return gold.alias(is_bare=Q(explanation="")).order_by("is_bare", order)
    return gold.order_by(order.desc())


def substitute_for(ordinary_id: int, annotator: Annotator) -> int | None:
    """Return the hidden gold that can be shown just as this trace would have been."""
    project, gold = annotator.project, in_order(annotator, Assignment.GOLD)
    if (first := gold.values_list("pk", flat=True).first()) is None:
        return None
    ordinary = Trace.objects.select_related("problem").get(pk=ordinary_id)
    if not draws.is_public(ordinary.draw, ordinary.digest):
        return first
    # An annotator can tell whether this one is blind, so the gold's own text must say the same.
    guess = draws.is_publicly_blind(project, ordinary.digest, ordinary.problem.text)
    texts = gold.values_list("pk", "trace__digest", "trace__problem__text")[:_CANDIDATES]
    return next(
        (pk for pk, *text in texts if draws.is_publicly_blind(project, *text) == guess), None
    )


def matches_key(first_errors: list[int | None], annotation: Annotation) -> bool | None:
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
    """Score a submission or its latest revision. The caller has locked the trace."""
    if gold := Gold.objects.filter(pk=assignment.trace_id).first():
        assignment.is_right = matches_key(gold.first_errors, annotation)
        assignment.is_unread = assignment.purpose == Assignment.PRACTICE
        assignment.save(update_fields=["is_right", "is_unread"])
        if assignment.is_right is False:
            _flag_if_most_miss(gold)


def rescore(trace_id: int, first_errors: list[int | None] | None) -> None:
    """Score every answer against a new key. With no key, no answer counts."""
    tries = Annotation.objects.filter(trace=trace_id, assignment__purpose__gt="")
    for each in latest_revisions(tries):
        is_right = matches_key(first_errors, each) if first_errors else None
        Assignment.objects.filter(annotations=each).update(is_right=is_right)


def latest_revisions(annotations: QuerySet[Annotation]) -> QuerySet[Annotation]:
    """Unlike the standing annotations, these include work that is held or set aside."""
    later = Annotation.objects.filter(
        assignment=OuterRef("assignment"), revision__gt=OuterRef("revision")
    )
    return annotations.filter(~Exists(later))


def counted_answers() -> QuerySet[Assignment]:
    """Return the answers to hidden gold that count for or against someone."""
    trusted = Gold.objects.filter(pk=OuterRef("trace"), is_flagged=False, trace__is_archived=False)
    # The first condition is the index's own, or SQLite would not use it.
    tries = Assignment.objects.filter(purpose__gt="", purpose=Assignment.GOLD)
    return tries.filter(Exists(trusted), is_right__isnull=False)


def scores_of(project: Project) -> dict[int, Share]:
    scores: dict[int, Share] = defaultdict(Share)
    tries = counted_answers().filter(annotator__in=project.annotators.values("pk"))
    for annotator, is_right in tries.values_list("annotator", "is_right"):
        scores[annotator].add(bool(is_right))
    return dict(scores)


def recent_score(annotator: Annotator) -> Share:
    """The score that can pause them. An old try counts again once they revise it."""
    tries = counted_answers().filter(annotator=annotator)
    if since := annotator.judged_since:
        answers = Annotation.objects.filter(assignment=OuterRef("pk"), made_at__gt=since)
        tries = tries.filter(Exists(answers))
    marks = list(tries.values_list("is_right", flat=True))
    return Share(marks.count(True), len(marks))


def has_avoided_gold(annotator: Annotator) -> bool:
    """Whether they skipped or gave up most of their gold, ran out of it, and labelled on."""
    tries = annotator.assignments.filter(purpose__gt="", purpose=Assignment.GOLD)
    if since := annotator.judged_since:
        # An assignment has no time of its own, but its last lease began a lease's length earlier.
        lease = timedelta(minutes=annotator.project.lease_minutes)
        tries = tries.filter(expires_at__gt=since + lease)
    # One step in focus can say nothing of a key, through no choice of theirs.
    tries = tries.filter(trace__in=in_use(annotator.project).values("pk"), is_focused=False)
    marks = dict(tries.values_list("pk", "is_right"))
    unscored = list(marks.values()).count(None)
    if unscored < _MIN_ANSWERS_TO_JUDGE or 2 * unscored <= len(marks) or unseen(annotator).exists():
        return False
    later = annotator.annotations.filter(purpose="", assignment__gt=max(marks), finish="complete")
    return later[_UNCHECKED_LABELS - 1 :].exists()


def own_score(annotator: Annotator) -> Share:
    """The score that they are shown. It changes hourly, or it would reveal which trace was gold.

    It takes their first answer to each trace, or they could revise until it rose.
    """
    hour = timezone.now().replace(minute=0, second=0, microsecond=0)
    tries = annotator.assignments.filter(purpose__gt="", purpose=Assignment.GOLD)
    keys = in_use(annotator.project).filter(pk__in=tries.values("trace"))
    first_errors = dict(keys.values_list("pk", "first_errors"))
    answers = Annotation.objects.filter(assignment__in=tries, made_at__lt=hour)
    first = {each.trace_id: each for each in answers.exclude(finish="give_up").order_by("-pk")}
    marks = [
        matches_key(first_errors[pk], each) for pk, each in first.items() if pk in first_errors
    ]
    score = Share(marks.count(True), len(marks) - marks.count(None))
    return score if score.of >= _MIN_ANSWERS_TO_SHOW else Share()


def _unseen(project: Project, annotator_id: int | OuterRef) -> QuerySet[Gold]:
    had = Assignment.objects.filter(trace=OuterRef("pk"), annotator=annotator_id)
    # The + 0 keeps SQLite from walking all of this person's work.
    labelled = Annotation.objects.filter(trace=OuterRef("pk")).alias(by=F("annotator") + 0)
    return in_use(project).filter(
        ~Exists(had.exclude(state=Assignment.State.RESERVED)),
        ~Exists(labelled.filter(by=annotator_id)),
    )


def _flag_if_most_miss(gold: Gold) -> None:
    """Flag a key that most people miss. Ignore those who miss most other gold too."""
    tries = Assignment.objects.filter(
        purpose__gt="",
        purpose__in=(Assignment.QUALIFICATION, Assignment.GOLD),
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
    if not gold.is_flagged and len(marks) >= _MIN_ANSWERS_TO_JUDGE and 2 * missed > len(marks):
        Gold.objects.filter(pk=gold.pk).update(is_flagged=True)
        summary = f"Flagged a gold trace, as {missed} of {len(marks)} people missed it."
        audit_log.record(
            gold.project, "labels", "gold_flagged", summary, trace=gold.trace.digest, automatic=True
        )
