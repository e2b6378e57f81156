"""Labelling to `target_error`: move a project through its stages, and steer its audit.

`training/target.py` makes the decisions. The audit is an `Acceptance` like any other, except that
its sample is chosen in rounds, and that it ends as soon as the evidence is enough.
"""

from collections.abc import Sequence
from itertools import chain, takewhile
from typing import Any, NamedTuple

import numpy as np
from django.db.models import Count, Exists, Max, OuterRef, QuerySet
from django.db.models.functions import Round as Rounded
from numpy.typing import NDArray

from annotate import audit_log
from annotate.acceptance import audit, pools, sample, target_settings, verdicts
from annotate.acceptance.sample import AuditedTrace
from annotate.db import write_transaction
from annotate.imports import uploads
from annotate.jobs.lifecycle import in_batches
from annotate.models import (
    Acceptance,
    Assignment,
    CombinedFit,
    Job,
    PoolEntry,
    Project,
    SentTrace,
)
from annotate.models.suggestions import COMBINED
from annotate.prelabels import job as prelabel_job
from annotate.queue import queries, rebuild
from annotate.sql import update
from inference.reward.protocol import Floats
from training import target
from training.label_stats import audits
from training.target import Audit, Pool, Round

State = Acceptance.State

# So many traces of an audit wait in the queue, so that no one has to wait for the next round.
# Rounds come more slowly on a large pool, so there it is more.
_QUEUED, _QUEUED_PER_PERSON, _QUEUED_SHARE = 100, 3, 0.001
_BATCH, _ROWS_AT_ONCE = 2000, 20_000
_BRING_SUGGESTIONS = (uploads.KIND, prelabel_job.KIND)


def advance(project: Project) -> None:
    """Take the next step. The slow reading is outside the transactions, which check it again."""
    current = audit.under_way(project)
    if current and (not project.target_error or current.target_mode != project.mode):
        if current.target_mode:
            verdicts.cancel(current, stops_target=False)
        return
    # Until the counts are right, unlabelled traces could be taken for labelled ones.
    if not project.target_error or rebuild.is_recounting(project):
        return
    if current is None:
        _set_learning(project)
        current = _resume_doubted(project)
    if current is None and not project.is_learning:
        _start_if_due(project)
    elif current and current.state == State.AUDITING:
        _next_round(current)


def _set_learning(project: Project) -> None:
    if target_settings.is_learning(project) != project.is_learning:
        with write_transaction():
            project.lock()
            target_settings.update_stage(project)
            rebuild.request(project, rerank=True)


def unlabelled_pool(project: Project) -> Pool:
    """Return the sizes and risks of the traces that an audit would take, in no order."""
    estimated = pools.eligible(project).filter(priority__risk__isnull=False)
    groups = estimated.values_list("rateable_steps", Rounded("priority__risk", 3))
    steps, risks, counts = np.array(groups.annotate(Count("pk")), float).reshape(-1, 3).T
    sizes = steps if project.mode == Project.Mode.EVERY_STEP else np.ones(len(steps))
    return Pool(sizes.repeat(counts.astype(int)), risks.repeat(counts.astype(int)))


def next_attempt(project: Project) -> int:
    """All audits of a project share the 5% risk, since the promise is about all of it."""
    spent = project.acceptances.filter(
        Exists(PoolEntry.objects.filter(acceptance=OuterRef("pk"))), is_imported=False
    )
    return int(spent.aggregate(last=Max("attempt", default=0))["last"]) + 1


def _start_if_due(project: Project) -> None:
    last = project.acceptances.exclude(target_mode="").order_by("pk").last()
    has_failed = last and not last.accepted and last.state == State.DONE
    if last and has_failed and not project.annotations.filter(stored_at__gt=last.ended_at).exists():
        return
    if _awaits_suggestions(project) or not len(pool := unlabelled_pool(project)):
        return
    attempt, settings = next_attempt(project), (project.target_error, project.mode)
    budget = sample.budget_left(project, project.target_error, project.mode)
    planned = target.plan(pool, budget, audits.risk_of(attempt))
    if not target.is_time_to_audit(planned):
        return
    with write_transaction():
        project.lock()
        if settings == (project.target_error, project.mode) and not audit.under_way(project):
            acceptance = project.acceptances.create(
                source=project.suggestion_runs.get(method=COMBINED).name,
                target_mode=project.mode,
                max_error=project.target_error,
                audit_size=planned.least_sure + planned.draws,
                pool_size=len(pool),
                attempt=next_attempt(project),
            )
            audit.add_pool_job(acceptance)


def _awaits_suggestions(project: Project) -> bool:
    """An audit that began now would spend the allowed error on only a part of the traces."""
    fit = CombinedFit.objects.defer("raw_combiner", "learnt").get(project=project)
    jobs = project.jobs.filter(kind__in=_BRING_SUGGESTIONS)
    return (
        fit.basis is None
        or fit.is_partial
        or fit.computed_at is None
        or project.imports.filter(report__isnull=False).count() > fit.imports
        or jobs.filter(state=Job.State.ACTIVE).exists()
        or jobs.filter(ended_at__gt=fit.computed_at).exists()
    )


def _resume_doubted(project: Project) -> Acceptance | None:
    """Its bound holds at any moment, so an audit in doubt just goes on, and spends no more risk.

    One that could accept nothing stays in doubt, so a target that was too low can be set back.
    """
    doubted = pools.current_acceptances(project).filter(
        target_mode=project.mode, is_imported=False, withdrawn_at__isnull=False
    )
    hopeful = (each for each in doubted.order_by("pk") if _decide(each).round.action != "give_up")
    if (acceptance := next(hopeful, None)) is None:
        return None
    with write_transaction():
        verdicts.lock(acceptance)
        if audit.under_way(project) or rebuild.is_recounting(project) or not acceptance.is_in_doubt:
            return None
        acceptance.state, acceptance.accepted, acceptance.ended_at = State.AUDITING, 0, None
        acceptance.estimated_error = acceptance.result = None
        acceptance.save()
        Project.objects.filter(pk=project.pk).update(audit=acceptance)
        summary = f"The audit of {acceptance.source} goes on, until it supports the target again."
        audit_log.record(
            project, "labels", "audit_resumed", summary, automatic=True, acceptance=acceptance.pk
        )
    return acceptance


class _Decision(NamedTuple):
    round: Round
    audited: list[AuditedTrace]
    last_turn: int
    # The entries that the round's indexes stand for.
    ids: NDArray[np.int64]
    # The entries that have been handed out or labelled outside the sample.
    gone: list[int]


def _decide(acceptance: Acceptance) -> _Decision:
    """A first opinion counts at once. If a later one changes the label, the audit is rechecked."""
    project, mode = acceptance.project, acceptance.target_mode
    eligible = pools.eligible(project, besides=acceptance)
    last_turn = _last_turn_begun(acceptance, Exists(eligible.filter(pk=OuterRef("trace"))))
    audited = [each for each in sample.read(acceptance) if (each.turn or 0) <= last_turn]
    is_awaited = [each.people is None and each.stage in ("awaited", "tied") for each in audited]
    so_far = Audit(
        sample.as_drawn(audited, mode),
        np.array([1 - (each.confidence or 0) for each in audited]),
        np.array(is_awaited, bool),
        audits.risk_of(acceptance.attempt),
    )
    unchosen: QuerySet[Any] = acceptance.pool.exclude(confidence=None).exclude(turn__lte=last_turn)
    ids, traces, confidences = _columns(unchosen, "pk", "trace", "confidence")
    # Joined here, because the database would look up each entry's trace on its own.
    open_ids, steps = _columns(eligible, "pk", "rateable_steps")
    _, kept, at = np.intersect1d(traces, open_ids, assume_unique=True, return_indices=True)
    sizes = steps[at] if mode == Project.Mode.EVERY_STEP else np.ones(len(at))
    budget = sample.budget_left(project, acceptance.max_error, mode)
    people = len(queries.active_annotators(project))
    queued = max(_QUEUED, _QUEUED_PER_PERSON * people, int(_QUEUED_SHARE * len(ids)))
    pool, ids = Pool(sizes, 1 - confidences[kept]), ids.astype(int)
    decided = target.next_round(pool, so_far, budget, np.random.default_rng(), queued)
    return _Decision(decided, audited, last_turn, ids[kept], np.delete(ids, kept).tolist())


def _columns(rows: QuerySet[Any], *names: str) -> Floats:
    values = chain.from_iterable(rows.values_list(*names).iterator(_ROWS_AT_ONCE))
    return np.fromiter(values, float).reshape(-1, len(names)).T


def _last_turn_begun(acceptance: Acceptance, is_open: Exists) -> int:
    """The sample grows by the unbroken run of turns that people have been handed since."""
    handed_out = Exists(Assignment.objects.filter(trace=OuterRef("trace")))
    queued = sample.entries_of(acceptance).filter(turn__gt=acceptance.last_turn)
    turns = queued.order_by("turn").values_list(handed_out, is_open)
    return acceptance.last_turn + len(list(takewhile(lambda row: row[0] or not row[1], turns)))


def _next_round(acceptance: Acceptance) -> None:
    """Draws that no one has been handed are put back first, so that a new plan takes effect now."""
    before = (State.AUDITING, acceptance.rounds, acceptance.max_error)
    decided, audited, last_turn, ids, gone = _decide(acceptance)
    with write_transaction():
        verdicts.lock(acceptance)
        if (acceptance.state, acceptance.rounds, acceptance.max_error) != before:
            return
        acceptance.rounds += 1
        acceptance.last_turn = acceptance.audit_size = last_turn
        _put_back(acceptance, gone)
        acceptance.save(update_fields=["rounds", "last_turn", "audit_size"])
        if decided.action == "give_up":
            result = verdicts.AuditResult(_why_given_up(acceptance, len(ids)))
            verdicts.end(acceptance, State.DONE, result, automatic=True)
        elif decided.action == "label":
            _queue(acceptance, decided, ids)
    if decided.action == "accept":
        _accept(acceptance, audited)


def _why_given_up(acceptance: Acceptance, traces_left: int) -> str:
    sent = SentTrace.objects.filter(
        trace=OuterRef("trace"), batch__sent_at__gt=acceptance.frozen_at
    )
    if count := acceptance.pool.filter(Exists(sent), confidence=None).count():
        return (
            f"While the audit ran, {count:,} of its traces went to named people. It could accept "
            f"none of the {traces_left:,} that were left, so people go on labelling."
        )
    if not traces_left:
        return "No trace was left for the audit to accept."
    return "The audit found more errors than the target allows, so people go on labelling."


def _accept(acceptance: Acceptance, audited: list[AuditedTrace]) -> None:
    decided_on = (State.AUDITING, acceptance.rounds, acceptance.max_error, acceptance.target_mode)
    verdicts.mark_accepted(acceptance)
    with write_transaction():
        project = verdicts.lock(acceptance)
        if (acceptance.state, acceptance.rounds, project.target_error, project.mode) == decided_on:
            verdicts.accept_the_rest(acceptance, audited)
    sample.recheck(project)  # a label may have changed since it was read


def _put_back(acceptance: Acceptance, gone: Sequence[int]) -> None:
    """A trace that one draw could not reach is never accepted, even if it is handed back."""
    unbegun = sample.entries_of(acceptance).filter(turn__gt=acceptance.last_turn)
    unbegun.update(is_sampled=False, turn=None, drawn_from=None)
    for part in in_batches(gone, _BATCH):
        PoolEntry.objects.filter(pk__in=part).update(confidence=None)


def _queue(acceptance: Acceptance, decided: Round, ids: NDArray[np.int64]) -> None:
    chosen = enumerate(
        zip(decided.chosen, decided.drawn_from, strict=True), acceptance.last_turn + 1
    )
    entries = {
        int(ids[at]): {"is_sampled": True, "turn": turn, "drawn_from": size}
        for turn, (at, size) in chosen
    }
    update(PoolEntry, entries)
    if decided.plan:
        acceptance.audit_size += decided.plan.least_sure + decided.plan.draws
        acceptance.save(update_fields=["audit_size"])
