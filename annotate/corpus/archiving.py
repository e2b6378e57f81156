"""Archive and restore traces. Of all the ways that one text has been split, one is in use."""

from django.db.models import Q, QuerySet

from annotate.labelling import slots
from annotate.models import Project, Trace


def archive(project: Project, ids: list[int]) -> int:
    """The caller holds the project. Whoever has one of them open can still submit it."""
    return _set_archived(project, ids, True)


def restore(project: Project, ids: list[int], *, may_replace: bool) -> int:
    """Another split of the same text makes way if it `may_replace` it, and else stays in use."""
    stored = Trace.objects.filter(pk__in=ids, is_archived=True)
    related = stored.filter(Q(cut_from__isnull=False) | Q(recuts__isnull=False))
    count = _set_archived(
        project, list(stored.exclude(pk__in=related).values_list("pk", flat=True)), False
    )
    for pk in sorted(set(related.values_list("pk", flat=True)), reverse=True):
        in_use = list(other_splits_in_use(pk).values_list("pk", flat=True))
        if may_replace or not in_use:
            archive(project, in_use)
            count += _set_archived(project, [pk], False)
    return count


def other_splits_in_use(trace_id: int) -> QuerySet[Trace]:
    family, newest = set(), {trace_id}
    while newest:
        family |= newest
        near = Trace.objects.filter(Q(pk__in=newest) | Q(cut_from__in=newest))
        newest = {pk for pair in near.values_list("pk", "cut_from") for pk in pair if pk} - family
    return Trace.objects.filter(pk__in=family - {trace_id}, is_archived=False)


def _set_archived(project: Project, ids: list[int], is_archived: bool) -> int:
    changed = project.traces.filter(pk__in=ids).exclude(is_archived=is_archived)
    count = changed.update(is_archived=is_archived)
    slots.recount(ids)
    project.note_label_change()
    return count
