"""What follows an import by itself: grading, scoring, free checks, and automatic runs."""

from django.db.models import F
from msgspec.structs import replace

from annotate.db import write_transaction
from annotate.models import AutomaticRun, Job, Project
from annotate.prelabels import job, outcomes
from annotate.prelabels.config import RunConfig
from annotate.prelabels.recommendations import Recommender
from annotate.prelabels.runs import RunPlan, RunScope
from annotate.prelabels.suggestions import stale_trace_ids
from inference.labellers.registry import LABELLERS

# These take milliseconds a trace. The logic check takes fifty times as long, so it runs by itself
# only while a project is small.
_QUICK_CHECKS, _SLOW_CHECK = ("arithmetic", "tools", "self-consistency"), "logic"
_MOST_FOR_SLOW_CHECK = 2000


def follow_imports() -> None:
    """Each due flag is cleared in the transaction that acts on it, so one scheduler acts, once."""
    for project in Project.objects.filter(unprocessed_imports__gt=0):
        _grade_and_mark_runs_due(project)
    _start_due_runs()


def _grade_and_mark_runs_due(project: Project) -> None:
    # These searches are slow, so they are outside the transaction. Another import voids them.
    ungraded = outcomes.ungraded(project, outcomes.last_queued(project))
    comparing = [name for name, each in LABELLERS.items() if each.reads == "tree"]
    runs = project.suggestion_runs.filter(method__in=comparing)
    stale = {run: ids for run in runs if (ids := stale_trace_ids(run))}
    checks = _free_checks(project) if project.free_checks else []
    unchanged = Project.objects.filter(
        pk=project.pk, unprocessed_imports=project.unprocessed_imports
    )
    with write_transaction():
        if unchanged.update(unprocessed_imports=0, scoring_requests=F("scoring_requests") + 1):
            for check in checks:
                if check.config.method == _SLOW_CHECK:
                    check.start()
                else:
                    check.make_automatic(after_trace_id=0)
            AutomaticRun.objects.filter(run__project=project).update(is_due=True)
            if ungraded:
                outcomes.start(project, ungraded)
            for run, ids in stale.items():
                config = RunConfig(run.method, run.settings or {})
                RunPlan(project, config, RunScope(), by_scheduler=True).start_again(run, ids)


def _free_checks(project: Project) -> list[RunPlan]:
    """Return the checks to start. One that a researcher has stopped or hidden stays that way."""
    runs = project.suggestion_runs
    known = set(runs.values_list("method", flat=True))
    methods = [method for method in _QUICK_CHECKS if method not in known]
    is_taken = runs.filter(method=_SLOW_CHECK).exclude(is_shown=True, settings__isnull=False)
    if not (is_taken.exists() or project.traces.all()[_MOST_FOR_SLOW_CHECK:].exists()):
        methods.append(_SLOW_CHECK)
    suitable = Recommender(project).reasons if methods else {}
    plans = (
        RunPlan(project, RunConfig(each, {}), RunScope(), by_scheduler=True)
        for each in methods
        if each in suitable
    )
    return [plan for plan in plans if plan.config.method != _SLOW_CHECK or plan.trace_ids]


def _start_due_runs() -> None:
    due = AutomaticRun.objects.filter(is_due=True, run__project__deleted_at=None)
    for automatic in due.select_related("run__project", "server").order_by("run"):
        project, config = automatic.run.project, _config(automatic)
        under_way = project.jobs.filter(kind=job.KIND, state=Job.State.ACTIVE)
        if config.labeller.builds_on and under_way.exists():
            continue
        with write_transaction():
            project.lock()
            if due.filter(pk=automatic.pk).update(is_due=False):
                scope = RunScope(token_budget=automatic.token_budget)
                plan = RunPlan(project, config, scope, automatic.last_trace_id, by_scheduler=True)
                if plan.trace_ids:
                    plan.start()
                plan.make_automatic()


def _config(automatic: AutomaticRun) -> RunConfig:
    run, server = automatic.run, automatic.server
    spec, extra = None, run.extra_body or {}
    if server:
        spec = replace(server.spec, model=run.model, extra_body=extra, run_extra_body=extra)
    return RunConfig(run.method, run.settings, spec, automatic.server_id)
