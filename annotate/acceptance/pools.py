"""What goes into an audit: its options, its source and its traces."""

from typing import Annotated

from django.db.models import Exists, OuterRef, Q, QuerySet
from msgspec import Meta, Struct

from annotate.errors import ConflictError, InvalidError
from annotate.models import (
    Acceptance,
    Annotation,
    Assignment,
    Job,
    PoolEntry,
    Project,
    SentTrace,
    SuggestionRun,
    Trace,
)
from annotate.models.acceptance import as_limit
from annotate.quality import blind_labels
from annotate.queue import rebuild
from annotate.words import pluralize
from training.label_stats import audits

State = Acceptance.State

MIN_ERROR, MAX_AUDIT_SIZE = 0.0001, 10**9
DEFAULT_MAX_ERROR, DEFAULT_AUDIT_SIZE = 0.05, 300
_MAX_ERROR = Meta(ge=MIN_ERROR, lt=1, description="The share of the pool that may end up wrong")
_AUDIT = Meta(ge=1, le=MAX_AUDIT_SIZE, description="How many traces people label to check it")


class AuditOptions(Struct, forbid_unknown_fields=True):
    source: Annotated[str, Meta(max_length=200, description="The name of a run of suggestions")]
    max_error: Annotated[float, _MAX_ERROR] = DEFAULT_MAX_ERROR
    audit: Annotated[int, _AUDIT] = DEFAULT_AUDIT_SIZE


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


def current_acceptances(project: Project) -> QuerySet[Acceptance]:
    return project.acceptances.filter(state=State.DONE, accepted__gt=0)


def in_use(acceptance: Acceptance) -> QuerySet[PoolEntry]:
    """Return the accepted labels that exports hold: no one has labelled or archived the trace."""
    if acceptance.withdrawn_at or not acceptance.accepted:
        return PoolEntry.objects.none()
    theirs = Annotation.objects.filter(
        trace=OuterRef("trace"), superseded_at=None, purpose__in=("", "ruling")
    )
    accepted = acceptance.pool.filter(is_accepted=True, trace__is_archived=False, trace__gold=None)
    return accepted.exclude(Exists(theirs.exclude(finish="give_up")))


def unlabelled(project: Project) -> QuerySet[Trace]:
    theirs = Annotation.objects.filter(Annotation.CURRENT_OR_HELD, trace=OuterRef("pk"))
    return project.traces.filter(annotations_needed__gt=0).exclude(
        Exists(theirs.exclude(finish="give_up"))
    )


def acceptable(project: Project) -> QuerySet[Trace]:
    """A trace that was sent to named people waits for a person, until its batch is taken back."""
    standing = project.trace_batches.filter(taken_back_at=None)
    if not (ids := list(standing.values_list("pk", flat=True))):
        return unlabelled(project)
    sent = SentTrace.objects.filter(trace=OuterRef("pk"), batch__in=ids)
    return unlabelled(project).exclude(Exists(sent))


def eligible(project: Project, besides: Acceptance | None = None) -> QuerySet[Trace]:
    """Leave out the traces that someone has open, for they may have seen a hint.

    Leave out the rest of a standing acceptance's pool too: its promise needs people to label that.
    Only a target leaves out sent traces. Another audit's sample measures the sources, so it must be
    drawn from those too.
    """
    in_hand = Assignment.objects.filter(trace=OuterRef("pk"), state__in=Assignment.PENDING)
    traces = (acceptable if project.target_error else unlabelled)(project).exclude(Exists(in_hand))
    standing = current_acceptances(project).exclude(pk=besides.pk if besides else 0)
    if ids := list(standing.values_list("pk", flat=True)):
        promised = PoolEntry.objects.filter(trace=OuterRef("pk"), acceptance__in=ids)
        traces = traces.exclude(Exists(promised))
    return traces


def size_of_next(project: Project) -> int:
    if rebuild.is_recounting(project):
        raise ConflictError(
            "A worker is still updating the queue after the last change. Try again in a minute."
        )
    if size := eligible(project).count():
        return size
    left = unlabelled(project).filter(pool_entries__acceptance__in=current_acceptances(project))
    if number := left.values_list("pool_entries__acceptance", flat=True).first():
        raise ConflictError(
            f"The traces that are left belong to the pool of acceptance {number}, whose promise "
            "needs people to label them. To audit them again, undo it first."
        )
    raise ConflictError("There is nothing to audit: every trace is labelled, or being labelled.")


def attempt_at(project: Project, traces: QuerySet[Trace]) -> int:
    """Number an audit above every other that took one of its traces, whatever the source.

    No trace then meets the same share of the risk twice. An audit that spent none keeps no pool.
    """
    spent = project.acceptances.filter(
        is_imported=False, state__in=(State.DONE, State.CANCELLED, State.UNDONE)
    )
    for earlier in spent.order_by("-attempt"):
        if traces.filter(Exists(earlier.pool.filter(trace=OuterRef("pk")))).exists():
            return earlier.attempt + 1
    return 1


def why_too_small(pool_size: int, audit_size: int, max_error: float, attempt: int) -> str:
    """Return nothing unless the audit would fail even if it found no error."""
    size, risk = min(audit_size, pool_size), audits.risk_of(attempt)
    if size and audits.errors_allowed(size, max_error, risk) is not None:
        return ""
    needed = audits.smallest_audit(max_error, risk)
    fault = (
        f"An audit of {pluralize(size, 'trace')} is too small to promise at most "
        f"{as_limit(max_error)} wrong, even if it finds no error. That takes {needed:,} or more"
    )
    if attempt > 1:
        fault += ", since earlier audits of this pool have spent most of the risk"
    if needed >= pool_size:
        return f"{fault}, and the pool has only {pool_size:,}. Allow more error, or add traces."
    return f"{fault}. Audit more traces, or allow more error."
