"""Start an audit. A job copies a source's labels into a frozen pool, and draws the sample."""

from random import SystemRandom
from typing import Any, NamedTuple

from django.db.models import Exists, Max, OuterRef

from annotate import audit_log
from annotate.acceptance import pools, verdicts
from annotate.acceptance.pools import AuditOptions, refuse_unfinished, run_named
from annotate.acceptance.predictions import Predictor
from annotate.db import refresh_statistics, write_transaction
from annotate.errors import ConflictError, NotFoundError
from annotate.jobs import lifecycle
from annotate.jobs.runner import JobRunner
from annotate.models import Acceptance, Assignment, Batch, Job, PoolEntry, Project, User
from annotate.sql import insert
from annotate.words import pluralize

State = Acceptance.State

KIND = "freeze"
_BATCH = 2000


def get_acceptance(project: Project, number: int) -> Acceptance:
    if (acceptance := project.acceptances.filter(pk=number).first()) is None:
        raise NotFoundError(f"This project has no acceptance {number}.")
    return acceptance


def under_way(project: Project) -> Acceptance | None:
    return project.acceptances.filter(state__in=Acceptance.UNDER_WAY).first()


def start_audit(
    project: Project,
    terms: AuditOptions,
    user: User | None = None,
    *,
    again: bool = False,
    in_foreground: bool = False,
) -> tuple[Acceptance, bool]:
    """Return the audit on these terms, and whether it is new. Asking twice spends no more risk."""
    if current := under_way(project):
        verdicts.finish_if_due(current)
    if earlier := _earlier(project, terms, again):
        return earlier, False
    run = run_named(project, terms.source)
    refuse_unfinished(project, run)
    # These are slow, so they are outside the transaction. The draw works them out again.
    size, attempt = pools.size_of_next(project), pools.attempt_at(project, pools.eligible(project))
    with write_transaction():
        project.lock()
        if earlier := _earlier(project, terms, again):
            return earlier, False
        acceptance = project.acceptances.create(
            user=user,
            source=run.name,
            max_error=terms.max_error,
            audit_size=terms.audit,
            pool_size=size,
            attempt=attempt,
        )
        if why := pools.why_too_small(size, terms.audit, terms.max_error, attempt):
            verdicts.end(acceptance, State.DONE, verdicts.AuditResult(why))
        else:
            add_pool_job(acceptance, in_foreground=in_foreground)
    return acceptance, True


def _earlier(project: Project, terms: AuditOptions, again: bool) -> Acceptance | None:
    if project.target_error:
        raise ConflictError(
            "This project has a target error, so it audits and accepts by itself. To choose an "
            "audit yourself, set the target error to 0."
        )
    alike = project.acceptances.filter(
        source=terms.source, max_error=terms.max_error, audit_size=terms.audit
    ).filter(is_imported=False, target_mode="")
    last = alike.order_by("pk").last()
    if last and (last.is_under_way or (last.state == State.DONE and not again)):
        return last
    if other := under_way(project):
        raise ConflictError(
            f"A project has one audit at a time, and acceptance {other.pk} is auditing "
            f"“{other.source}”. Wait for it, finish it or cancel it."
        )
    return None


def add_pool_job(acceptance: Acceptance, *, in_foreground: bool = False) -> None:
    project = acceptance.project
    job = Job(
        project=project,
        user=acceptance.user,
        kind=KIND,
        title=f"Freeze the pool for an audit of {acceptance.source}",
        is_foreground=in_foreground,
        unit="trace",
        total=acceptance.pool_size,
        arguments=project.traces.aggregate(last_trace_id=Max("pk")),
    )
    acceptance.job = lifecycle.add(job)
    acceptance.save(update_fields=["job"])
    summary = (
        f"Started an audit of {acceptance.source} on {pluralize(acceptance.audit_size, 'trace')}, "
        f"with an error limit of {acceptance.error_limit}."
    )
    is_target = bool(acceptance.target_mode)
    audit_log.record(
        project, "labels", "audit_started", summary, automatic=is_target, acceptance=acceptance.pk
    )


def create_pool(runner: JobRunner, batch: Batch) -> None:
    """Copy the source's labels into the pool. A retry goes on after the last entry."""
    acceptance = Acceptance.objects.select_related("project").get(job=runner.job)
    project = acceptance.project
    run = project.suggestion_runs.get(name=acceptance.source)
    after = acceptance.pool.aggregate(last=Max("trace"))["last"] or 0
    predictor = Predictor(project, run)
    while acceptance.state == State.FREEZING and not runner.is_over.is_set():
        later = pools.eligible(project).filter(pk__gt=after).order_by("pk")
        later = later.filter(pk__lte=runner.job.arguments["last_trace_id"])
        ids = list(later.values_list("pk", flat=True)[:_BATCH])
        entries = _entries(acceptance, predictor, ids)
        frozen = None if ids else _frozen_pool(acceptance)
        with runner.committing() as job:
            verdicts.lock(acceptance)
            if acceptance.state != State.FREEZING or job.state != Job.State.ACTIVE:
                break
            if run not in pools.auditable(project):
                why = "Another reward model came into use, and its scores replace this one's."
                verdicts.abort(acceptance, State.CANCELLED, why)
            elif frozen is None:
                insert(PoolEntry, entries)
                after, job.done = ids[-1], min(job.total, job.done + len(entries))
            else:
                _draw_sample(acceptance, frozen)
                job.done = job.total
                runner.finish(batch)
    if acceptance.state == State.CANCELLED:
        lifecycle.end(runner.job, Job.State.CANCELLED, "Its audit was cancelled.")


def _entries(acceptance: Acceptance, predictor: Predictor, ids: list[int]) -> list[dict[str, Any]]:
    """A target leaves out the traces with no estimate, so that a later audit can take them."""
    made = predictor.for_target(ids) if acceptance.target_mode else predictor.of(ids)
    return [
        {
            "acceptance_id": acceptance.pk,
            "trace_id": pk,
            "ratings": made[pk].ratings if pk in made else None,
            "confidence": made[pk].confidence if pk in made else None,
        }
        for pk in (made if acceptance.target_mode else ids)
    ]


class _FrozenPool(NamedTuple):
    """The slow reading, which is done before the project is locked."""

    traces: set[int]
    # The entries that are no longer eligible.
    gone: set[int]
    attempt: int
    last_annotation_id: int


def _frozen_pool(acceptance: Acceptance) -> _FrozenPool:
    project, pool = acceptance.project, acceptance.pool
    refresh_statistics(PoolEntry)
    last = project.annotations.aggregate(last=Max("pk", default=0))["last"]
    eligible = pools.eligible(project).filter(Exists(pool.filter(trace=OuterRef("pk"))))
    traces = set(eligible.values_list("pk", flat=True).iterator())
    gone = {pk for pk in pool.values_list("trace", flat=True).iterator() if pk not in traces}
    return _FrozenPool(traces, gone, pools.attempt_at(project, eligible), last)


def _draw_sample(acceptance: Acceptance, frozen: _FrozenPool) -> None:
    """Fix the pool and queue its sample in one transaction, so that no one gets a hint between."""
    project, pool = acceptance.project, acceptance.pool
    in_hand = Assignment.objects.filter(annotator__project=project, state__in=Assignment.PENDING)
    newer = project.annotations.filter(pk__gt=frozen.last_annotation_id)
    taken = {pk for rows in (in_hand, newer) for pk in rows.values_list("trace", flat=True)}
    for part in lifecycle.in_batches(sorted(frozen.gone | taken), _BATCH):
        pool.filter(trace__in=part).delete()
    frozen.traces.difference_update(taken)
    size = acceptance.pool_size = len(frozen.traces)
    if acceptance.target_mode:  # it draws in rounds
        _begin(acceptance)
        return
    acceptance.attempt = frozen.attempt
    why = pools.why_too_small(size, acceptance.audit_size, acceptance.max_error, acceptance.attempt)
    if not (why or pool.exclude(confidence=None).exists()):
        why = f"“{acceptance.source}” labels no trace of the pool. Run it on the unlabelled traces."
    if why:
        verdicts.abort(acceptance, State.DONE, why)
        return
    drawn = SystemRandom().sample(sorted(frozen.traces), min(acceptance.audit_size, size))
    for part in lifecycle.in_batches(drawn, _BATCH):
        pool.filter(trace__in=part).update(is_sampled=True)
    _begin(acceptance)


def _begin(acceptance: Acceptance) -> None:
    acceptance.state = State.AUDITING
    acceptance.save()
    Project.objects.filter(pk=acceptance.project_id).update(audit=acceptance)
