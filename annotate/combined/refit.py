"""The job that keeps the combined estimate current: when it is due, and asking for it now."""

import math

import msgspec
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.db.models.functions import Coalesce

from annotate.combined import inputs, refresh
from annotate.combined.estimates import combined_run
from annotate.errors import InvalidError
from annotate.jobs import lifecycle, unlisted
from annotate.jobs.runner import JobRunner
from annotate.models import Annotation, Batch, CombinedFit, Job, Project, SuggestionRun, User
from annotate.models.suggestions import COMBINED
from annotate.prelabels.job import PrelabelResult
from annotate.prelabels.runs import CostEstimate, RunScope
from annotate.words import pluralize
from training.combined import Combiner

KIND = refresh.KIND
# New labels wait for the next run, so a run and the rest after it must be well under a minute.
_RUN_SECONDS, _LONGEST_REST = 8.0, 15.0
# The next run waits this many times the last one's processor time, not counting its first second.
_REST, _FREE_SECONDS = 5, 1.0


class CombiningResult(PrelabelResult):
    # The labelled traces that it learnt from.
    labelled: int = 0
    is_calibrated: bool = False
    # Each source's share of the weight, by name.
    weights: dict[str, float] = {}

    def summary(self) -> str:
        learnt = pluralize(self.labelled, "labelled trace")
        state = f"calibrated on {learnt}" if self.is_calibrated else f"not calibrated by {learnt}"
        return f"{pluralize(self.suggested, 'trace')} estimated, {state}."

    def details(self) -> list[str]:
        heaviest = sorted(self.weights.items(), key=lambda each: -each[1])
        return [f"{name} has {share:.0%} of the weight." for name, share in heaviest]


def current(project: Project) -> Combiner | None:
    row = CombinedFit.objects.filter(project=project).only("raw_combiner").first()
    return row.combiner if row else None


def is_stale(project: Project) -> bool:
    """Whether anything has happened that the stored estimates have yet to take into account."""
    return stale_projects().filter(pk=project.pk).exists()


def stale_projects() -> QuerySet[Project]:
    own = {"project": OuterRef("pk")}
    newer = Annotation.objects.filter(
        **own, pk__gt=Coalesce(OuterRef("combined_fit__last_annotation_id"), 0)
    )
    return Project.objects.filter(
        Q(Exists(SuggestionRun.objects.filter(**own))) | Q(has_estimates=True),
        refresh.inputs_changed() | Q(Exists(newer)) | Q(combined_fit__pending__isnull=False),
    )


def has_passes_to_finish() -> bool:
    """Between two runs of a pass no job is active. One that has failed is not waited for."""
    under_way = stale_projects().filter(combined_fit__pending__isnull=False)
    return under_way.exclude(combined_fit__job__state=Job.State.FAILED).exists()


def _result(project: Project) -> CombiningResult:
    run, runs = combined_run(project), inputs.sources_by_key(project)
    combiner, count = current(project) or Combiner(), run.suggestions.count() if run else 0
    return CombiningResult(
        run.name if run else COMBINED,
        traces=count,
        suggested=count,
        labelled=combiner.labelled,
        is_calibrated=combiner.is_calibrated,
        weights={runs[key].name: share for key, share in combiner.weights.items() if key in runs},
    )


def estimate(project: Project, scope: RunScope) -> CostEstimate:
    _check_request(project, scope)
    return CostEstimate(COMBINED, refresh.with_suggestions(project.traces.all()).count(), 0, 0, 0)


def start(
    project: Project, scope: RunScope, user: User | None = None, *, in_foreground: bool = False
) -> Job:
    """Refit now, in a job of the project's. It takes the place of any other."""
    _check_request(project, scope)
    job = Job(project=project, user=user, kind=KIND, title="Combine the sources")
    job.is_foreground, job.arguments = in_foreground, {"project": project.pk}
    job.queue = Job.Queue.RANKING
    job.result = msgspec.to_builtins(CombiningResult(COMBINED))
    lifecycle.add(job)
    others = Job.objects.filter(kind=KIND, state=Job.State.ACTIVE, arguments__project=project.pk)
    for earlier in others.filter(pk__lt=job.pk):
        lifecycle.end(earlier, Job.State.CANCELLED, f"Job {job.pk} took its place.")
    return job


def _check_request(project: Project, scope: RunScope) -> None:
    whole = RunScope()
    if any(getattr(scope, name) != getattr(whole, name) for name in whole.__struct_fields__):
        raise InvalidError(
            f"{COMBINED} covers every trace and keeps itself current, so it takes no limit, "
            "filter or budget, and need not be made automatic."
        )
    if not (project.has_estimates or project.suggestion_runs.exists()):
        raise InvalidError("There are no sources to combine. Run a labeller, or import some.")


def work(runner: JobRunner, whole: Batch) -> None:
    """A job that someone asked for is taken up again until it has estimated every trace."""
    is_asked_for, result = runner.job.project_id is not None, None
    if project := Project.objects.filter(pk=runner.job.arguments["project"]).first():
        seconds = math.inf if runner.job.is_foreground else _RUN_SECONDS
        is_forced = is_asked_for and not runner.job.done
        is_done = refresh.run(
            project, seconds, is_forced=is_forced, transaction=runner.while_active
        )
        if is_asked_for and not is_done:
            with runner.committing() as job:
                job.done = 1
            return
        result = msgspec.to_builtins(_result(project)) if is_asked_for else None
    with runner.committing() as job:
        job.result, job.done = result, 0
        runner.finish(whole)


def start_what_is_due() -> None:
    """While nothing has changed this is one query, which reads only indexes and small rows."""
    for pk in stale_projects().values_list("pk", flat=True):
        if not Job.objects.filter(project=pk, kind=KIND, state=Job.State.ACTIVE).exists():
            unlisted.start_if_due(
                CombinedFit, pk, KIND, "Combined estimate", rest_after=_rest_after
            )


def _rest_after(seconds: float) -> float:
    return min(_LONGEST_REST, _REST * (seconds - _FREE_SECONDS))
