"""The progress that an annotator is shown. A count that stood still would give gold away."""

from dataclasses import replace

from django.db.models import Count, Exists, OuterRef

from annotate.labelling import gold
from annotate.labelling.slots import OPINIONS, overlap_of
from annotate.models import Annotation
from annotate.people.access import Access
from annotate.projects.progress import Progress, progress_of


def progress_for(access: Access) -> Progress:
    """Gold counts as left until this person has finished it, and as many others as usual."""
    project, progress = access.project, progress_of(access.project)
    if access.can_review or not (project.gold_share and progress.left):
        return progress
    tries = Annotation.objects.filter(purpose="gold", finish__in=OPINIONS, superseded_at=None)
    own = tries.filter(trace=OuterRef("trace"), annotator__user=access.user)
    tried = tries.filter(Exists(own), trace__in=gold.in_use(project).values("pk"))
    done = sum(
        people >= overlap_of(project, digest)
        for digest, people in tried.values_list("trace__digest").annotate(Count("pk"))
    )
    return replace(progress, left=progress.left + gold.in_use(project).count() - done)
