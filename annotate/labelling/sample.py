"""What people have made of an audit's sample."""

import math
from collections import defaultdict
from typing import Literal, NamedTuple

from django.db.models import Exists, OuterRef, Q, QuerySet

from annotate import labels
from annotate.formats.ratings import first_error
from annotate.formats.records import AnnotationRecord
from annotate.jobs.lifecycle import in_batches
from annotate.labelling import finding
from annotate.models import (
    Acceptance,
    Annotation,
    Assignment,
    PoolEntry,
    Project,
    ReviewCase,
)
from training.quality import audits

# A `lost` trace will get no blind label. Any but a `labelled` one counts as wrong.
Stage = Literal["awaited", "tied", "lost", "labelled"]

_BATCH = 1000


class Audited(NamedTuple):
    confidence: float | None
    stage: Stage
    # People's blind label, as it stands, has the first error that the source predicted.
    agrees: bool

    @property
    def is_wrong(self) -> bool:
        return not (self.agrees and self.stage == "labelled")


def entries_of(acceptance: Acceptance) -> QuerySet[PoolEntry]:
    return acceptance.pool.filter(is_sampled=True)


def awaited(acceptance: Acceptance) -> set[int]:
    """Return the traces that need a label, and that someone may yet give one."""
    wanted = entries_of(acceptance).filter(trace__wanted__gt=0).values_list("trace", flat=True)
    if not (ids := set(wanted)):
        return ids
    over = Assignment.objects.filter(
        trace__in=wanted, state__in=(Assignment.State.SKIPPED, Assignment.State.SUBMITTED)
    )
    gave_up = Annotation.objects.filter(assignment=OuterRef("pk"), finish="give_up")
    passed = over.filter(Q(state=Assignment.State.SKIPPED) | Exists(gave_up))
    had: defaultdict[int, set[int]] = defaultdict(set)
    for trace, person in over.filter(trace__in=passed.values("trace")).values_list(
        "trace", "annotator"
    ):
        had[trace].add(person)
    everyone = finding.labellers(acceptance.project) if had else set()
    return ids - {trace for trace, people in had.items() if people >= everyone}


def read(acceptance: Acceptance) -> list[Audited]:
    resolver, to_come = labels.Resolver(acceptance.project), awaited(acceptance)
    columns = ("trace", "confidence", "ratings", "trace__wanted", "trace__is_archived")
    rows = {row[0]: row[1:] for row in entries_of(acceptance).values_list(*columns)}
    ties = ReviewCase.objects.filter(
        trace__in=entries_of(acceptance).values("trace"), reason=ReviewCase.Reason.TIE
    )
    sample, in_review = [], set(ties.values_list("trace", flat=True))
    for ids in in_batches(list(rows), _BATCH):
        for pk, resolved in resolver.of(ids).items():
            confidence, predicted, wanted, is_archived = rows[pk]
            truth = _first_error(resolver, list(filter(_is_unaided, resolved.annotations)))
            stage: Stage = "lost" if truth is None else "labelled"
            if pk in in_review and not is_archived:
                stage = "tied"
            elif is_archived or resolved.gold or wanted:
                stage = "awaited" if pk in to_come else "lost"
            elif _is_tied(resolver, resolved.annotations):
                stage = "tied"
            agrees = predicted is not None and truth == (first_error(predicted) or 0)
            sample.append(Audited(confidence, stage, agrees))
    return sample


def is_begun(acceptance: Acceptance) -> bool:
    """Whether anything is known of how the audit would end. Work that was set aside was seen."""
    sampled = entries_of(acceptance).values("trace")
    since = Annotation.objects.filter(trace__in=sampled, stored_at__gte=acceptance.frozen_at)
    # Whoever has read a trace of it knows how that one would go.
    read = Assignment.objects.filter(trace__in=sampled, expires_at__gte=acceptance.frozen_at)
    return since.exists() or read.exists() or len(awaited(acceptance)) < sampled.count()


def verdict_on(acceptance: Acceptance, sample: list[Audited], wrong: list[bool]) -> audits.Verdict:
    confidences = [math.nan if each.confidence is None else each.confidence for each in sample]
    risk = audits.risk_of(acceptance.attempt)
    return audits.judge(confidences, wrong, acceptance.max_error, risk)


def is_in_doubt(acceptance: Acceptance) -> bool:
    """Whether the sample's labels have so changed that it would no longer accept all it did."""
    if acceptance.is_imported:
        return bool(acceptance.accepted and (acceptance.result or {}).get("in_doubt"))
    least: float | None = (acceptance.result or {}).get("least_accepted_confidence")
    if acceptance.state != Acceptance.State.DONE or least is None:
        return False
    audited = read(acceptance)
    return least <= verdict_on(acceptance, audited, [not each.agrees for each in audited]).threshold


def in_doubt(project: Project) -> list[Acceptance]:
    return list(filter(is_in_doubt, project.acceptances.filter(accepted__gt=0)))


def under_audit(trace_id: int | OuterRef) -> QuerySet[PoolEntry]:
    """A reviewer who saw what the source says of such a trace could tilt its audit."""
    return PoolEntry.objects.filter(
        trace=trace_id, is_sampled=True, acceptance__state=Acceptance.State.AUDITING
    )


def _is_unaided(annotation: AnnotationRecord) -> bool:
    return annotation.purpose == "ruling" or not annotation.suggested_by


def _first_error(resolver: labels.Resolver, annotations: list[AnnotationRecord]) -> int | None:
    return labels.settled_error(resolver.resolve(annotations), annotations)


def _is_tied(resolver: labels.Resolver, annotations: list[AnnotationRecord]) -> bool:
    finishes = [each.finish for each in labels.deciding(annotations)]
    is_sound_problem = finishes.count("complete") > max(1, finishes.count("bad_problem"))
    return is_sound_problem and _first_error(resolver, annotations) is None
