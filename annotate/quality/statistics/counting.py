"""Add up the figures, one trace at a time."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import TypeVar

from django.utils import timezone

from annotate import labels
from annotate.formats.records import AnnotationRecord, Label
from annotate.labelling.slots import OPINIONS
from annotate.models import Project
from annotate.quality.statistics.figures import (
    DAYS_KEPT,
    QUARTER_HOUR_SECONDS,
    Figures,
    Findings,
    Person,
)
from training.quality.agreement import AgreementTally, Opinion

Key = TypeVar("Key")

# An imported file may give any text as a kind of error.
_MOST_KINDS = 30


class Counts:
    def __init__(self, project: Project) -> None:
        # An extra opinion comes only after a disagreement, so it would count those twice over.
        self._compared = max(2, project.overlap) if project.extra_opinion else None
        self._figures = Figures()
        self._people: defaultdict[str, Person] = defaultdict(Person)
        self._agreement: AgreementTally[str] = AgreementTally()
        self._now = timezone.now()

    def add(
        self, annotations: Sequence[AnnotationRecord], label: Label | None, outcome: str
    ) -> None:
        """Take a trace's standing annotations, oldest first, and its resolved label."""
        work = [each for each in annotations if each.purpose in ("", "gold")]
        for each in work:
            self._add_effort(each)
        for each in {each.annotator: each for each in work}.values():
            findings = self._people[each.annotator].findings
            _add_finding(findings, _first_error(each), each.finish == "bad_problem", [each])
        opinions = labels.opinions(annotations)[: self._compared]
        if len(opinions) > 1:
            votes = (each for each in opinions if each.finish != "bad_problem")
            self._agreement.add({v.annotator: Opinion(v.ratings, _first_error(v)) for v in votes})
        # With no opinion, all who tried it gave up.
        voters = labels.deciding(annotations) or [each for each in work if not each.purpose]
        if voters and (label is None or label.source != "machine"):
            self._add_label(label, labels.settled_error(label, annotations), voters, outcome)

    def figures(self) -> Figures:
        figures = self._figures
        figures.agreement, figures.people = self._agreement.overall(), dict(self._people)
        for name, agreement in self._agreement.by_person().items():
            figures.people[name].agreement = agreement
        for findings in (figures.findings, *(each.findings for each in figures.people.values())):
            findings.kinds = dict(Counter(findings.kinds).most_common(_MOST_KINDS))
        return figures

    def _add_label(
        self,
        label: Label | None,
        error: int | None,
        voters: Sequence[AnnotationRecord],
        outcome: str,
    ) -> None:
        figures = self._figures
        is_bad = label is None and labels.is_bad_problem(voters)
        _add_finding(figures.findings, error, is_bad, voters)
        if error is not None and outcome == "right":
            figures.lucky.add(error > 0)
        if any(each.finish in OPINIONS for each in voters):
            figures.labelled += 1
            if quarter := self._recent_quarter_hour(voters[0].timestamp):
                _count(figures.labelled_by_quarter_hour, quarter)

    def _add_effort(self, annotation: AnnotationRecord) -> None:
        quarter, ratings = self._recent_quarter_hour(annotation.timestamp), annotation.ratings
        steps = len(ratings) - ratings.count(None)
        for effort in (self._figures.effort, self._people[annotation.annotator].effort):
            effort.annotations += 1
            if quarter:
                _count(effort.by_quarter_hour, quarter)
            if annotation.active_ms and steps:
                effort.timed += 1
                effort.timed_steps += steps
                effort.seconds += annotation.active_ms / 1000

    def _recent_quarter_hour(self, time: datetime | None) -> int | None:
        if time is None or abs((self._now.date() - time.date()).days) > DAYS_KEPT + 1:
            return None
        return int(time.timestamp()) // QUARTER_HOUR_SECONDS


def _first_error(annotation: AnnotationRecord) -> int | None:
    return (labels.error_of(annotation) or 0) if annotation.finish == "complete" else None


def _add_finding(
    findings: Findings, error: int | None, is_bad: bool, voters: Iterable[AnnotationRecord]
) -> None:
    if is_bad:
        findings.bad_problem += 1
    elif error is None:
        findings.unsettled += 1
    elif not error:
        findings.sound += 1
    else:
        _count(findings.first_errors, error)
        notes = (note for each in voters for note in each.notes if note.step == error)
        if kinds := [note.error_kind for note in notes if note.error_kind]:
            _count(findings.kinds, max(kinds, key=kinds.count))


def _count(counts: dict[Key, int], key: Key) -> None:
    counts[key] = counts.get(key, 0) + 1
