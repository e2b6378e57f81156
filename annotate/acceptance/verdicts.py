"""End an audit: accept the labels above the threshold that it supports. Or cancel or undo it."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import msgspec
from django.db import transaction
from django.db.models import Count, Exists, Min, OuterRef, Q
from django.utils import timezone
from msgspec import Struct

from annotate import audit_log
from annotate.acceptance import pools, sample
from annotate.acceptance.sample import AuditedTrace
from annotate.db import refresh_statistics, write_transaction
from annotate.errors import ConflictError
from annotate.jobs import lifecycle
from annotate.models import Acceptance, Job, PoolEntry, Project, UndrawnTrace
from annotate.projects import progress
from annotate.queue import rebuild
from annotate.words import pluralize
from training import target
from training.label_stats import audits
from training.label_stats.misses import AuditedLabel, Misses, misses_in

State = Acceptance.State

_PAGE = 5000


class AuditFindings(Struct):
    """Of the `audited` traces, `unlabelled` got no blind label, and so count among the `wrong`.

    Where the source abstained, a trace is neither right nor wrong. Only a confidence above
    `threshold` was accepted; null is no threshold. `surer` audited traces lie above it.
    """

    audited: int
    wrong: int
    unlabelled: int
    abstained: int
    errors_allowed: int
    threshold: float | None
    surer: int
    wrong_among_surer: int


class AuditResult(Struct):
    why_nothing: str = ""
    findings: AuditFindings | None = None
    least_accepted_confidence: float | None = None
    misses: Misses | None = None
    # The mode in which `misses` counts.
    mode: str = ""


def result_of(acceptance: Acceptance) -> AuditResult:
    return msgspec.convert(acceptance.result or {}, AuditResult)


def lock(acceptance: Acceptance) -> Project:
    """Lock its project, which guards all of its acceptances, and reload both."""
    project = acceptance.project
    project.lock()
    acceptance.refresh_from_db()
    acceptance.project = project
    return project


def end(
    acceptance: Acceptance,
    state: Acceptance.State,
    outcome: AuditResult,
    *,
    automatic: bool = False,
) -> None:
    """The caller has locked the project."""
    project = acceptance.project
    acceptance.state, acceptance.ended_at = state, timezone.now()
    acceptance.result = msgspec.to_builtins(outcome)
    acceptance.save()
    Project.objects.filter(pk=project.pk, audit=acceptance).update(audit=None)
    if state == Acceptance.State.CANCELLED:
        action, summary = "audit_cancelled", f"Cancelled the audit of {acceptance.source}."
    else:
        accepted = pluralize(acceptance.accepted, "label")
        action, summary = "accepted", f"Accepted {accepted} from {acceptance.source}."
    summary = f"{summary} {acceptance.promise if acceptance.accepted else outcome.why_nothing}"
    audit_log.record(
        project, "labels", action, summary.strip(), automatic=automatic, acceptance=acceptance.pk
    )


def abort(acceptance: Acceptance, state: Acceptance.State, why: str) -> None:
    """End it before the draw. With no pool it spends no risk."""
    acceptance.pool.all().delete()
    end(acceptance, state, AuditResult(why), automatic=True)


def is_due(acceptance: Acceptance) -> bool:
    """The scheduler asks this on every tick, so it looks for ties first among the review cases."""
    if acceptance.state == State.FREEZING:
        return _was_cancelled(acceptance)
    if acceptance.target_mode or sample.awaiting_review(acceptance).exists():
        return False
    return bool(_complete_sample(acceptance))


def _was_cancelled(acceptance: Acceptance) -> bool:
    return Job.objects.filter(pk=acceptance.job_id or 0, state=Job.State.CANCELLED).exists()


def finish_if_due(acceptance: Acceptance) -> None:
    """Finish the audit if its sample is labelled, and cancel it if its job was cancelled."""
    if acceptance.state == State.FREEZING:
        if _was_cancelled(acceptance):
            with write_transaction():
                lock(acceptance)
                if acceptance.state == State.FREEZING:
                    abort(acceptance, State.CANCELLED, "Its job was cancelled.")
    else:
        _settle(acceptance, _complete_sample, automatic=True)


def finish_audit(acceptance: Acceptance) -> None:
    """Finish now. Unlabelled traces count as wrong, so stopping at a good moment gains nothing."""
    if acceptance.state == State.AUDITING and acceptance.target_mode:
        raise ConflictError("A target's audit ends by itself, as soon as it has the evidence.")
    if acceptance.state != State.AUDITING or not _settle(acceptance, sample.read, automatic=False):
        raise ConflictError(f"Audit {acceptance.pk} is {acceptance.state}, not auditing.")
    rebuild.run_pending(acceptance.project, rebuild.REQUEST_SECONDS)


def cancel(acceptance: Acceptance, *, stops_target: bool = True) -> None:
    """Its share of the risk is spent once anyone has answered for a trace of its sample."""
    with write_transaction():
        if acceptance.job:
            lifecycle.end(acceptance.job, Job.State.CANCELLED, "Its audit was cancelled.")
        lock(acceptance)
        if not acceptance.is_under_way:
            raise ConflictError(f"Audit {acceptance.pk} is {acceptance.state}, not under way.")
        if sample.is_begun(acceptance):
            why = "Its sample was begun, so its share of the risk is spent."
        else:
            why = "No trace of its sample was labelled, so it spent none of the risk."
            acceptance.pool.all().delete()
        end(acceptance, State.CANCELLED, AuditResult(why))
        if stops_target:
            _stop_target(acceptance)


def undo(acceptance: Acceptance) -> None:
    """Return the accepted traces to the queue. The risk that the audit spent stays spent."""
    in_use = pluralize(pools.in_use(acceptance).count(), "label")
    with write_transaction():
        project = lock(acceptance)
        if acceptance.state != State.DONE or not acceptance.accepted:
            raise ConflictError(f"Audit {acceptance.pk} has no accepted labels to undo.")
        summary = f"Took back {in_use} from {acceptance.source}."
        acceptance.state, acceptance.accepted = State.UNDONE, 0
        acceptance.withdrawn_at = acceptance.withdrawn_at or timezone.now()
        acceptance.save(update_fields=["state", "accepted", "withdrawn_at"])
        rebuild.request(project, recount=True)
        project.request_scoring()
        _note_label_change(project)
        audit_log.record(project, "labels", "acceptance_undone", summary, acceptance=acceptance.pk)
        _stop_target(acceptance)
    rebuild.run_pending(project, rebuild.REQUEST_SECONDS)


def _stop_target(acceptance: Acceptance) -> None:
    """Or the target would at once audit and accept the same traces again."""
    project = acceptance.project
    if acceptance.target_mode and not acceptance.is_imported and project.target_error:
        changes = audit_log.changes_between(
            {"target_error": project.target_error}, {"target_error": 0}
        )
        project.target_error, project.is_learning = 0, False
        project.save(update_fields=["target_error", "is_learning"])
        rebuild.request(project, rerank=True)
        audit_log.record(project, "settings", "changed", "Turned the target off.", changes=changes)


ACTIONS = {"finish": finish_audit, "cancel": cancel, "undo": undo}


def _complete_sample(acceptance: Acceptance) -> list[AuditedTrace]:
    if acceptance.state != State.AUDITING or acceptance.target_mode or sample.awaited(acceptance):
        return []
    audited = sample.read(acceptance)
    return [] if any(each.stage in ("awaited", "tied") for each in audited) else audited


def _settle(
    acceptance: Acceptance, read: Callable[[Acceptance], list[AuditedTrace]], *, automatic: bool
) -> bool:
    """Give the verdict on the sample that `read` finds. Return whether it came to that."""
    while audited := read(acceptance):
        if (bar := _verdict_on(acceptance, audited).bar) < math.inf:
            mark_accepted(acceptance, bar)
        with write_transaction():
            lock(acceptance)
            if acceptance.state != State.AUDITING or not (audited := read(acceptance)):
                return False
            verdict = _verdict_on(acceptance, audited)
            if verdict.bar == bar:  # else a label has changed meanwhile
                _apply_verdict(acceptance, audited, verdict, automatic=automatic)
                return True
    return False


def _verdict_on(acceptance: Acceptance, audited: list[AuditedTrace]) -> audits.Verdict:
    return sample.verdict_on(acceptance, audited, [each.is_wrong for each in audited])


def mark_accepted(acceptance: Acceptance, bar: float = -math.inf) -> None:
    """Mark the labels above the bar, a page to a transaction. The verdict makes the marks count."""
    in_order, after = acceptance.pool.order_by("trace").values_list("trace", flat=True), 0
    while ids := list(in_order.filter(trace__gt=after)[:_PAGE]):
        with write_transaction():
            lock(acceptance)
            if acceptance.state != State.AUDITING:
                return
            page = acceptance.pool.filter(trace__gt=after, trace__lte=ids[-1], is_accepted=False)
            unlabelled = pools.acceptable(acceptance.project).filter(
                pk=OuterRef("trace"), pk__gt=after, pk__lte=ids[-1]
            )
            page.filter(_above(bar), Exists(unlabelled)).update(is_accepted=True)
        after = ids[-1]
    refresh_statistics(PoolEntry)


def _above(bar: float) -> Q:
    return Q(confidence__gt=max(bar, -1), is_sampled=False)


def _apply_verdict(
    acceptance: Acceptance, audited: list[AuditedTrace], verdict: audits.Verdict, *, automatic: bool
) -> None:
    outcome = AuditResult(findings=(findings := _findings(acceptance, audited, verdict)))
    if verdict.bar < math.inf:
        _accept(acceptance, verdict.bar, audited, outcome)
    if acceptance.accepted:
        acceptance.estimated_error = verdict.estimated_error
    else:
        outcome.why_nothing = _why_nothing(acceptance, findings, verdict)
    end(acceptance, State.DONE, outcome, automatic=automatic)


def accept_the_rest(acceptance: Acceptance, audited: Sequence[AuditedTrace]) -> None:
    """End a target's audit. The caller has marked its labels, and locked the project."""
    acceptance.withdrawn_at, outcome = None, AuditResult()
    acceptance.save(update_fields=["withdrawn_at"])
    _accept(acceptance, -math.inf, audited, outcome)
    if not acceptance.accepted:
        outcome.why_nothing = "People had labelled the whole pool."
    elif alike := _like_the_accepted(acceptance, audited, outcome):
        drawn = sample.as_drawn(alike, acceptance.target_mode)
        # With one error more, as in `audits.Verdict`.
        acceptance.estimated_error = float((drawn.losses / drawn.sizes).sum() + 1) / (
            len(alike) + 1
        )
    end(acceptance, State.DONE, outcome, automatic=True)


def _accept(
    acceptance: Acceptance, bar: float, audited: Sequence[AuditedTrace], outcome: AuditResult
) -> None:
    project, accepted = acceptance.project, acceptance.pool.filter(is_accepted=True)
    # An earlier try may have marked more.
    accepted.exclude(_above(bar)).update(is_accepted=False)
    found = accepted.aggregate(count=Count("pk"), least=Min("confidence"))
    acceptance.accepted, outcome.least_accepted_confidence = found["count"], found["least"]
    if not acceptance.accepted:
        return
    _note_label_change(project)
    # No draw will reach the blind traces that are accepted, so none may reach these either.
    UndrawnTrace.objects.filter(project=project, is_blind=True).update(draw=None)
    labels = [
        AuditedLabel(
            each.machine,
            each.people or [],
            1 / target.size_of(len(each.machine), acceptance.target_mode),
        )
        for each in _like_the_accepted(acceptance, audited, outcome)
    ]
    size = acceptance.accepted
    if project.mode == Project.Mode.EVERY_STEP:
        size = sample.size_of(project.traces.filter(pk__in=accepted.values("trace")), project.mode)
    outcome.misses = misses_in(labels, acceptance.accepted, size, project.mode)
    outcome.mode = project.mode
    # Last, because it holds a page of traces until the commit.
    acceptance.save(update_fields=["accepted"])
    rebuild.request(project, recount=True)


def _like_the_accepted(
    acceptance: Acceptance, audited: Sequence[AuditedTrace], outcome: AuditResult
) -> list[AuditedTrace]:
    """Return the labelled traces that were drawn at random, and were sure enough to accept."""
    least = outcome.least_accepted_confidence or 0
    drawn = (each for each in audited if each.drawn_from or not acceptance.target_mode)
    labelled = (each for each in drawn if each.people and each.machine)
    return [each for each in labelled if (each.confidence or 0) >= least]


def _findings(
    acceptance: Acceptance, audited: list[AuditedTrace], verdict: audits.Verdict
) -> AuditFindings:
    predicted = [each for each in audited if each.confidence is not None]
    risk = audits.risk_of(acceptance.attempt)
    return AuditFindings(
        audited=len(audited),
        wrong=sum(each.is_wrong for each in predicted),
        unlabelled=sum(each.stage != "labelled" for each in predicted),
        abstained=len(audited) - len(predicted),
        errors_allowed=audits.errors_allowed(len(audited), acceptance.max_error, risk) or 0,
        threshold=verdict.threshold if math.isfinite(verdict.threshold) else None,
        surer=verdict.surer,
        wrong_among_surer=verdict.wrong,
    )


def _why_nothing(acceptance: Acceptance, found: AuditFindings, verdict: audits.Verdict) -> str:
    if found.audited == acceptance.pool_size:
        return "The audit was the whole pool, so no trace was left to accept."
    if not verdict.is_too_poor:
        return "People have already labelled, or been sent, all that the source is sure enough of."
    if found.wrong <= found.errors_allowed:
        return (
            f"The source abstained on {found.abstained:,} of the {found.audited:,} audited "
            "traces, which leaves too few to judge it by."
        )
    if found.wrong - found.unlabelled <= found.errors_allowed:
        return (
            f"{found.unlabelled:,} of the {found.audited:,} audited traces got no blind label, "
            f"and so count as wrong. With {found.wrong - found.unlabelled:,} real errors, that is "
            f"more than the {found.errors_allowed:,} allowed."
        )
    why = (
        f"The source is too poor for this limit. It differed from people on "
        f"{found.wrong - found.unlabelled:,} of {found.audited:,} audited traces, where "
        f"{found.errors_allowed:,} may be, and its confidence does not tell those from the rest."
    )
    if found.unlabelled:
        why += f" Another {found.unlabelled:,} got no blind label, and count as wrong too."
    return why


def _note_label_change(project: Project) -> None:
    project.note_label_change()
    transaction.on_commit(partial(progress.clear_cache, project))
