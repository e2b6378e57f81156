"""What users are told of an acceptance: its state, and the saving that a new audit would bring."""

import math
from collections import Counter
from datetime import datetime
from statistics import fmean
from typing import Literal, cast

import numpy as np
from django.db.models import Exists, OuterRef
from msgspec import Struct

from annotate.acceptance import pools, sample, verdicts
from annotate.acceptance.pools import AuditOptions, run_named
from annotate.acceptance.predictions import Predictor
from annotate.acceptance.verdicts import AuditFindings
from annotate.formats.ratings import first_error
from annotate.models import Acceptance, Annotation, Job, Project, SuggestionRun
from annotate.models.acceptance import as_limit
from annotate.quality import blind_labels
from annotate.quality.statistics import current_figures
from annotate.queue.slots import OPINIONS
from annotate.words import pluralize
from training.bootstrap import Estimate
from training.label_stats import audits

State = Acceptance.State
Phase = Literal["freezing", "auditing", "done", "cancelled", "undone"]

_IN_DOUBT = (
    "Labels of the audit have changed since, and it would no longer accept all that it did. "
    "Its machine labels return if those labels are restored. Undo it to audit the traces again."
)
_TARGET_IN_DOUBT = (
    "The audit no longer supports the target, because the target is lower, the project is smaller "
    "or labels of the audit have changed. Its machine labels return if that is reversed."
)
_FEWEST_LABELS = 20
# With fewer labels than would show this many errors at the limit, a clean run means nothing.
_FEWEST_ERRORS = 2


class SampleProgress(Struct):
    """`tied` traces await a reviewer. `lost` ones will get no blind label, and count as wrong."""

    labelled: int = 0
    awaited: int = 0
    tied: int = 0
    lost: int = 0


class RareRatings(Struct):
    """Shares with their 95% intervals. In `first_error` mode only first errors are incorrect.

    `missed` is of the incorrect steps in the accepted traces and in those that people labelled.
    The others are of the neutral steps in the accepted traces, and null if the audit met none.
    """

    missed: Estimate
    neutral_as_correct: Estimate | None
    neutral_as_neutral: Estimate | None
    neutral_as_incorrect: Estimate | None

    @property
    def sentences(self) -> str:
        said = f"It misses {_in_words(self.missed)} of the project's incorrect steps."
        correct, kept = self.neutral_as_correct, self.neutral_as_neutral
        if not (correct and kept and (incorrect := self.neutral_as_incorrect)):
            return f"{said} The audit met no neutral step."
        return (
            f"{said} Of the neutral steps in accepted traces, {_in_words(kept)} stay neutral, "
            f"{_in_words(correct)} become correct and {_in_words(incorrect)} incorrect."
        )


def _in_words(share: Estimate) -> str:
    low, high = math.floor(100 * share.low), math.ceil(100 * share.high)
    return f"{share.value:.0%} ({low}% to {high}%)"


def rare_ratings(acceptance: Acceptance) -> RareRatings | None:
    result = verdicts.result_of(acceptance)
    if (misses := result.misses) is None or not acceptance.accepted or acceptance.withdrawn_at:
        return None
    figures = current_figures(acceptance.project).figures
    is_every_step = result.mode == Project.Mode.EVERY_STEP
    found = figures.incorrect_steps if is_every_step else figures.findings.with_error
    return RareRatings(
        misses.missed_share(found),
        misses.neutral_as_correct,
        misses.neutral_as_neutral,
        misses.neutral_as_incorrect,
    )


class AcceptanceReport(Struct):
    """`estimated_error` is among the accepted traces alone; `max_error` is of the whole `pool`.

    With a `target_mode` the project's target began it, and `max_error` is of the whole project.
    `accepted` counts the traces that have its label now, of the `let_through` at the start.
    `risk` is this `attempt`'s share of the 5%. `doubt` is empty unless the promise has lapsed.
    """

    id: int
    source: str
    state: Phase
    accepted: int
    let_through: int
    message: str
    promise: str | None
    doubt: str
    estimated_error: float | None
    rare_ratings: RareRatings | None
    max_error: float
    target_mode: str | None
    pool: int
    audit: int
    attempt: int
    risk: float | None
    progress: SampleProgress | None
    findings: AuditFindings | None
    is_imported: bool
    job: int | None
    frozen_at: datetime
    ended_at: datetime | None

    @property
    def error_limit(self) -> str:
        return as_limit(self.max_error)


class AcceptanceList(Struct):
    acceptances: list[AcceptanceReport]


def listed(project: Project) -> AcceptanceList:
    return AcceptanceList([report_on(each) for each in project.acceptances.order_by("-pk")])


def report_on(acceptance: Acceptance) -> AcceptanceReport:
    """Finish the audit if it is due, and report. An early result could sway the last labels."""
    verdicts.finish_if_due(acceptance)
    progress = None
    if acceptance.state == State.AUDITING:
        stages: Counter[str] = Counter(each.stage for each in sample.read(acceptance))
        progress = SampleProgress(**stages)
    is_in_doubt, in_use = acceptance.is_in_doubt, pools.in_use(acceptance).count()
    has_promise = acceptance.is_under_way or (acceptance.accepted and not is_in_doubt)
    return AcceptanceReport(
        id=acceptance.pk,
        source=acceptance.source,
        state=cast(Phase, acceptance.state),
        accepted=in_use,
        let_through=acceptance.accepted,
        message=_of_progress(acceptance, progress) if progress else _of_state(acceptance, in_use),
        promise=acceptance.promise if has_promise else None,
        doubt=(_TARGET_IN_DOUBT if acceptance.target_mode else _IN_DOUBT) if is_in_doubt else "",
        estimated_error=acceptance.estimated_error,
        rare_ratings=rare_ratings(acceptance),
        max_error=acceptance.max_error,
        target_mode=acceptance.target_mode or None,
        pool=acceptance.pool_size,
        audit=min(acceptance.audit_size, acceptance.pool_size),
        attempt=acceptance.attempt,
        risk=None if acceptance.is_imported else audits.risk_of(acceptance.attempt),
        progress=progress,
        findings=verdicts.result_of(acceptance).findings,
        is_imported=acceptance.is_imported,
        job=acceptance.job_id,
        frozen_at=acceptance.frozen_at,
        ended_at=acceptance.ended_at,
    )


def _of_progress(acceptance: Acceptance, progress: SampleProgress) -> str:
    size = min(acceptance.audit_size, acceptance.pool_size)
    said = [
        f"People have labelled {progress.labelled:,} of the audit's {pluralize(size, 'trace')}."
    ]
    if acceptance.target_mode:
        said = [
            f"People have labelled {pluralize(progress.labelled, 'trace')} of the audit, with no "
            f"suggestions shown. It should take about {size:,}, and ends as soon as the evidence "
            "is enough."
        ]
    elif progress.awaited:
        awaited = pluralize(progress.awaited, "more trace")
        said.append(f"It is waiting for {awaited}, which people get first, without suggestions.")
        begun = Annotation.objects.filter(superseded_at=None, finish__in=OPINIONS)
        if (
            count := begun.filter(trace__in=sample.awaited(acceptance))
            .values("trace")
            .distinct()
            .count()
        ):
            said.append(f"Of those, {count:,} have one person's label and need another's.")
    if progress.tied:
        said.append(
            f"A reviewer must rule on {pluralize(progress.tied, 'trace')}, because of a tie or a "
            "paused annotator."
        )
    if progress.lost:
        lost = pluralize(progress.lost, "trace")
        said.append(f"The audit counts {lost} as wrong, for lack of a blind label.")
    if size == acceptance.pool_size and not acceptance.target_mode:
        said.append("The audit is the whole pool, so it will leave nothing to accept.")
    return " ".join(said)


def _of_state(acceptance: Acceptance, in_use: int) -> str:
    why = verdicts.result_of(acceptance).why_nothing
    if acceptance.state == State.FREEZING:
        stopped = Job.objects.filter(pk=acceptance.job_id or 0).exclude(state=Job.State.ACTIVE)
        if job := stopped.exclude(state=Job.State.DONE).first():
            return f"Preparing stopped. {job.cause} Resume job {job.pk}, or cancel the audit."
        return (
            f"Job {acceptance.job_id} is saving the source's labels, and will then draw the sample."
        )
    if acceptance.state == State.CANCELLED:
        return f"The audit was cancelled. {why}"
    if acceptance.state == State.UNDONE:
        return "It was undone, and its traces went back to the queue."
    if not acceptance.accepted:
        return f"Nothing was accepted. {why}"
    traces = pluralize(acceptance.accepted, "trace")
    if acceptance.is_in_doubt:
        return f"Its labels are not in use, so people label its {traces}."
    said = f"{traces} left the queue with the machine's label. People label the rest of the pool."
    if acceptance.target_mode:
        said = f"{traces} left the queue with the machine's label."
    if acceptance.is_imported:
        said = f"{traces} came in a file with labels that another project's audit accepted."
    if gone := acceptance.accepted - in_use:
        said += f" Labelled by a person or archived since: {gone:,}."
    return said


class Saving(Struct):
    """Eight audits in ten would accept between `low` and `high` traces."""

    traces: int
    low: int
    high: int
    hours: float | None


class SavingEstimate(Struct):
    """`saving` is null where there are too few `blind_labels` to tell. It promises nothing."""

    pool: int
    audit: int
    attempt: int
    risk: float
    can_accept: bool = False
    blind_labels: int = 0
    saving: Saving | None = None
    message: str = ""


def estimate(project: Project, terms: AuditOptions) -> SavingEstimate:
    run, size = run_named(project, terms.source), pools.size_of_next(project)
    pool = pools.eligible(project)
    attempt = pools.attempt_at(project, pool)
    found = SavingEstimate(size, min(terms.audit, size), attempt, audits.risk_of(attempt))
    seen = pool.filter(Exists(run.suggestions.filter(trace=OuterRef("pk")))).count()
    if why := pools.why_too_small(size, terms.audit, terms.max_error, attempt):
        found.message = why
    elif found.audit == size:
        found.message = (
            "The audit would be the whole pool, and leave nothing to accept. Choose a smaller size."
        )
    elif not seen:
        found.message = f"“{run.name}” has seen no trace of the pool. Run it on them first."
    else:
        found.can_accept = True
        _simulate(found, project, run, terms.max_error, min(1, seen / size))
        if seen < size:
            found.message += f" The source has seen only {seen:,} traces of the pool."
    return found


def _simulate(
    found: SavingEstimate, project: Project, run: SuggestionRun, max_error: float, coverage: float
) -> None:
    pairs = list(blind_labels.beside_suggestions(project, [run], ["complete", "bad_problem"]))
    found.blind_labels = len(pairs)
    if len(pairs) < (needed := max(_FEWEST_LABELS, math.ceil(_FEWEST_ERRORS / max_error))):
        found.message = (
            f"There are too few blind labels to estimate the saving: {len(pairs):,} for this "
            f"source, where it takes {needed:,}. The audit itself needs none."
        )
        return
    made = Predictor(project, run).of([row.trace_id for _, row in pairs], out_of_fold=True)
    confidences, is_wrong = [], []
    for label, row in pairs:
        ratings, confidence = made.get(row.trace_id, ([], math.nan))
        confidences.append(confidence)
        is_wrong.append(label.finish != "complete" or label.first_error != first_error(ratings))
    shares = audits.rehearse(confidences, is_wrong, found.audit, max_error, found.risk, coverage)
    spared = shares * (found.pool - found.audit)
    traces, low, high = (round(float(x)) for x in (spared.mean(), *np.quantile(spared, [0.1, 0.9])))
    times = [label.active_ms for label, _ in pairs if label.active_ms]
    people = 1 + (project.overlap - 1) * project.overlap_share
    hours = round(traces * people * fmean(times) / 3_600_000, 1) if times else None
    found.saving = Saving(traces, low, high, hours)
    going_by = f"Judging by {pluralize(len(pairs), 'blind label')}, it would"
    if not high:
        found.message = f"{going_by} probably accept nothing. Try a better source."
        return
    found.message = (
        f"{going_by} accept about "
        f"{pluralize(traces, 'trace')} (probably {low:,} to {high:,})"
        + (f", and save about {hours:,} hours of labelling." if hours else ".")
    )
