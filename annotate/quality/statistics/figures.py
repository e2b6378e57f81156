"""The figures as they are stored. A new field needs a default, or older rows cannot be read."""

from collections import Counter
from collections.abc import Mapping
from datetime import date, datetime, timedelta

from django.utils import timezone
from msgspec import Struct, field

from annotate.labels.skills import Skill
from inference.comparison import Share
from training.quality.agreement import Agreement
from training.quality.contrast import Contrast

DAYS_KEPT = 30
_PACE_DAYS = 7
# Counts are stored by the quarter hour, since every time zone's day begins on one.
QUARTER_HOUR_SECONDS = 15 * 60


class Findings(Struct):
    """`unsettled` is tied, partial or given up. `first_errors` counts by step, from 1."""

    sound: int = 0
    unsettled: int = 0
    bad_problem: int = 0
    first_errors: dict[int, int] = {}
    kinds: dict[str, int] = {}

    @property
    def with_error(self) -> int:
        return sum(self.first_errors.values())

    @property
    def traces(self) -> int:
        return self.with_error + self.sound + self.unsettled + self.bad_problem

    @property
    def errors(self) -> Share:
        return Share(self.with_error, self.with_error + self.sound)


class Effort(Struct):
    """Annotations, those of the latest days, and sums over those that were timed."""

    annotations: int = 0
    by_quarter_hour: dict[int, int] = {}
    timed: int = 0
    timed_steps: int = 0
    seconds: float = 0

    @property
    def by_day(self) -> dict[date, int]:
        return _by_readers_day(self.by_quarter_hour)

    @property
    def seconds_a_step(self) -> float | None:
        return self.seconds / self.timed_steps if self.timed_steps else None

    @property
    def seconds_a_trace(self) -> float | None:
        return self.seconds / self.timed if self.timed else None

    def pace(self, today: date) -> float | None:
        """Annotations a day in the last week, or since work began if that is later."""
        ages = {(today - day).days: count for day, count in self.by_day.items()}
        recent = sum(count for age, count in ages.items() if age < _PACE_DAYS)
        return recent / min(_PACE_DAYS, max(0, *ages) + 1) if recent else None


class Disclosed(Struct):
    """A person's agreement as they may see it, and how many annotations they had made then."""

    agreement: Agreement
    annotations: int
    day: date


class Person(Struct):
    """Hidden gold counts in `effort` and `findings` like any other trace."""

    effort: Effort = field(default_factory=Effort)
    findings: Findings = field(default_factory=Findings)
    agreement: Agreement = Agreement()
    skill: Skill | None = None
    disclosed: Disclosed | None = None


class Figures(Struct):
    agreement: Agreement = Agreement()
    # Of the labels that people have given, one for each trace.
    findings: Findings = field(default_factory=Findings)
    # Of the traces whose final answer is right, those with an error.
    lucky: Share = field(default_factory=Share)
    labelled: int = 0
    labelled_by_quarter_hour: dict[int, int] = {}
    effort: Effort = field(default_factory=Effort)
    # By annotator name.
    people: dict[str, Person] = {}
    # By source: agreement with its suggestions when they were seen, and when they were not.
    anchoring: dict[str, Contrast] = {}
    # Seconds a trace with suggestions, and on blind traces.
    assisted_time: Contrast | None = None
    # How many imports had ended when the work began.
    imports: int = 0

    @property
    def labelled_by_day(self) -> dict[date, int]:
        return _by_readers_day(self.labelled_by_quarter_hour)


def _by_readers_day(by_quarter_hour: Mapping[int, int]) -> dict[date, int]:
    zone, today = timezone.get_current_timezone(), timezone.localdate()
    counts: Counter[date] = Counter()
    for quarter, count in by_quarter_hour.items():
        counts[datetime.fromtimestamp(quarter * QUARTER_HOUR_SECONDS, zone).date()] += count
    return {day: count for day, count in counts.items() if 0 <= (today - day).days < DAYS_KEPT}


def days_up_to(today: date, count: int) -> list[date]:
    return [today - timedelta(days=back) for back in reversed(range(count))]
