"""What a researcher asks of an audit, and which sources can be audited."""

from typing import Annotated

from django.db.models import Q
from msgspec import Meta, Struct

from annotate.errors import ConflictError, InvalidError
from annotate.models import Job, Project, SuggestionRun
from annotate.quality import blind_labels

LEAST_ERROR, LARGEST_AUDIT = 0.0001, 10**9
USUAL_ERROR, USUAL_AUDIT = 0.05, 300

_MAX_ERROR = Meta(ge=LEAST_ERROR, lt=1, description="The share of the pool that may end up wrong")
_AUDIT = Meta(ge=1, le=LARGEST_AUDIT, description="How many traces people label to check it")


class Terms(Struct, forbid_unknown_fields=True):
    source: Annotated[str, Meta(max_length=200, description="The name of a run of suggestions")]
    max_error: Annotated[float, _MAX_ERROR] = USUAL_ERROR
    audit: Annotated[int, _AUDIT] = USUAL_AUDIT


def auditable(project: Project) -> list[SuggestionRun]:
    return [run for run in blind_labels.current_runs(project) if run.kind != "similarity"]


def run_named(project: Project, name: str) -> SuggestionRun:
    runs = {run.name: run for run in auditable(project)}
    if name in runs:
        return runs[name]
    if (run := project.suggestion_runs.filter(name=name).first()) is None:
        fault = f"This project has no source “{name}”."
    elif run.kind == "similarity":
        fault = f"The scores of “{name}” are similarities, which do not say where an error is."
    else:
        fault = f"“{name}” is a reward model that is no longer in use."
    advice = f"Choose from: {', '.join(runs)}." if runs else "Run a pre-labeller first."
    raise InvalidError(f"{fault} {advice}")


def refuse_unfinished(project: Project, run: SuggestionRun) -> None:
    """The traces that it has yet to reach would be frozen as abstentions."""
    fills_it = Q(arguments__run_id=run.pk)
    if project.model_in_use and project.model_in_use.run_id == run.pk:
        fills_it |= Q(arguments__version_id=project.model_in_use_id)
    if job := project.jobs.filter(fills_it, state=Job.State.ACTIVE).first():
        raise ConflictError(
            f"“{run.name}” is still running, as job {job.pk}. Wait for it, or cancel it."
        )
