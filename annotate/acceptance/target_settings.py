"""What follows at once from setting a project's `target_error`, or changing its mode."""

from annotate.errors import InvalidError
from annotate.models import Acceptance, CombinedFit, Project
from training.combined import Combiner
from training.target import random_start

State = Acceptance.State


def apply(project: Project) -> None:
    """Call it with the project locked, and then `sample.recheck`, for the limit may be lower."""
    if project.target_error:
        _check(project)
        ours = project.acceptances.filter(target_mode=project.mode, is_imported=False)
        standing = ours.exclude(state__in=(State.CANCELLED, State.UNDONE))
        standing.exclude(state=State.DONE, accepted=0).update(max_error=project.target_error)
    update_stage(project)


def _check(project: Project) -> None:
    """The promise is about the whole project, so no label may rest on another one."""
    others = project.acceptances.filter(is_imported=False).exclude(target_mode=project.mode)
    if other := others.filter(state=State.DONE, accepted__gt=0).first():
        kind = "in the other mode" if other.target_mode else "under a promise of its own"
        raise InvalidError(
            f"Audit {other.pk} accepted labels {kind}. Undo it before you set a target, so that "
            "one promise covers the whole project."
        )
    if other := others.filter(state__in=Acceptance.UNDER_WAY, target_mode="").first():
        raise InvalidError(
            f"Audit {other.pk} of “{other.source}” is under way. Cancel it before you set a target."
        )


def update_stage(project: Project) -> None:
    """The caller has locked the project, and ranks its traces again."""
    project.is_learning = is_learning(project)
    project.save(update_fields=["is_learning"])


def is_learning(project: Project) -> bool:
    """Whether people must label at random, for the estimate cannot yet choose for them."""
    if not project.target_error:
        return False
    combiner = combiner_of(project)
    return not combiner.is_calibrated or combiner.labelled < labels_to_start(project)


def combiner_of(project: Project) -> Combiner:
    row = CombinedFit.objects.filter(project=project).only("raw_combiner").first()
    return (row and row.combiner) or Combiner()


def labels_to_start(project: Project) -> int:
    return random_start(project.traces.filter(is_archived=False).count())
