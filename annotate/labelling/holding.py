"""Take a person's work out of use, and bring it back.

Work that is *held* waits for a reviewer's decision, and its traces stay out of the queue. Work that
is *set aside* has had that decision, and its traces return to the queue. Both count as superseded,
so whatever reads standing annotations passes over them.
"""

from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from annotate.labelling import precedence, ranking, slots
from annotate.models import Annotation, Annotator, Gold


def held(annotator: Annotator) -> QuerySet[Annotation]:
    return annotator.annotations.filter(is_held=True)


def follow_stage(annotator: Annotator) -> None:
    """Hold a stopped person's work until they work again. The caller holds the project."""
    work, changed = annotator.annotations, 0
    if annotator.stage in Annotator.HELD:
        standing = work.filter(superseded_at=None)
        changed = standing.update(is_held=True, is_set_aside=True, superseded_at=timezone.now())
    elif annotator.stage == Annotator.Stage.WORKING:
        changed = held(annotator).update(is_held=False, is_set_aside=False, superseded_at=None)
    if changed:
        _update_traces(annotator)


def set_aside(annotator: Annotator) -> int:
    """The caller holds the project."""
    work = annotator.annotations
    count = held(annotator).update(is_held=False)
    count += work.filter(superseded_at=None).update(is_set_aside=True, superseded_at=timezone.now())
    _update_traces(annotator)
    # A key that rests on their ruling alone judges no one until a reviewer has saved it again.
    other_rulings = Annotation.objects.filter(
        trace=OuterRef("pk"), purpose="ruling", superseded_at=None
    )
    _keys_by(annotator).filter(~Exists(other_rulings)).update(is_doubted=True)
    return count


def restore(annotator: Annotator) -> int:
    """The caller holds the project. The work of someone who is still stopped is held again."""
    _keys_by(annotator).update(is_doubted=False)
    work = annotator.annotations.filter(is_set_aside=True, is_held=False)
    if annotator.is_stopped:
        count = work.update(is_held=True)
    else:
        count = work.update(is_set_aside=False, superseded_at=None)
    _update_traces(annotator)
    return count


def _keys_by(annotator: Annotator) -> QuerySet[Gold]:
    rulings = annotator.annotations.filter(purpose="ruling", is_set_aside=True)
    return Gold.objects.filter(pk__in=rulings.values("trace"))


def _update_traces(annotator: Annotator) -> None:
    project, work = annotator.project, annotator.annotations
    precedence.settle(work.filter(purpose="ruling").values_list("trace", flat=True))
    slots.recount_among(work.values("trace"))
    ranking.rerank(project, work.values("trace"))
    project.note_label_change()
    project.call_for_scoring()
