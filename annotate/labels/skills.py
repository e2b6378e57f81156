"""Each annotator's Dawid-Skene error rates, which decide the steps on which votes split."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import msgspec
from django.db.models import Count, Max
from msgspec import Struct

from annotate.db import write_transaction
from annotate.formats.records import Ratings
from annotate.models import Annotation, Project

_MOST_TRACES = 20_000
_FEWEST_VOTES = 30
_PAGE = 1000


class Skill(Struct):
    """The chance of rating a step incorrect when it is, and when it is not."""

    catches: float
    false_alarms: float
    votes: int


class Skills(Struct):
    incorrect_share: float
    pooled: Skill
    people: dict[str, Skill]
    # The project's newest annotation and its `label_changes` when this was fitted.
    fitted_at: tuple[int, int] = (0, 0)

    def knows(self, name: str) -> bool:
        """Whether they have enough votes for their own rates to be used."""
        return name in self.people and self.people[name].votes >= _FEWEST_VOTES

    def chance_incorrect(self, votes: Mapping[str, bool]) -> float:
        """`votes` says, by annotator name, whether each rated the step incorrect."""
        odds = math.log(self.incorrect_share / (1 - self.incorrect_share))
        for name, is_incorrect in votes.items():
            skill = self.people[name] if self.knows(name) else self.pooled
            if is_incorrect:
                odds += math.log(skill.catches / skill.false_alarms)
            else:
                odds += math.log((1 - skill.catches) / (1 - skill.false_alarms))
        return (1 + math.tanh(odds / 2)) / 2


@dataclass
class _TraceVotes:
    """A trace's ratings by annotator id, and whether each step is incorrect, where it is known."""

    ratings: dict[int, Ratings] = field(default_factory=dict)
    known: dict[int, bool] = field(default_factory=dict)


def stored(project: Project) -> Skills | None:
    if project.resolution != Project.Resolution.DAWID_SKENE or not project.raw_skills:
        return None
    return msgspec.convert(project.raw_skills, Skills)


def up_to_date(project: Project) -> Skills | None:
    """Refit and store. Call it outside a transaction: it can take seconds."""
    if project.resolution == Project.Resolution.DAWID_SKENE:
        project.refresh_from_db(fields=["raw_skills", "label_changes"])
        before = project.raw_skills
        refit(project)
        if project.raw_skills is not before:
            with write_transaction():
                Project.objects.filter(pk=project.pk).update(raw_skills=project.raw_skills)
    return stored(project)


def refit(project: Project) -> None:
    """Fit again, in memory only, if the labels have moved."""
    if project.resolution != Project.Resolution.DAWID_SKENE:
        return
    newest = project.annotations.order_by("-pk").values_list("pk", flat=True).first()
    now, skills = (newest or 0, project.label_changes), stored(project)
    if skills is None or skills.fitted_at != now:
        if skills := fitted(project):
            skills.fitted_at = now
        project.raw_skills = msgspec.to_builtins(skills)


def fitted(project: Project) -> Skills | None:
    """Fit whatever the project's `resolution`, and store nothing. None where no work overlaps."""
    import numpy as np

    from training.label_stats import dawid_skene

    numbers: dict[int, int] = {}
    votes: list[int] = []
    pinned: dict[int, int] = {}
    item = 0
    for trace_votes in _votes_by_trace(project):
        people = [numbers.setdefault(each, len(numbers)) for each in trace_votes.ratings]
        for at, ratings in enumerate(zip(*trace_votes.ratings.values(), strict=True)):
            cast = [(who, r) for who, r in zip(people, ratings, strict=True) if r is not None]
            # A lone vote says nothing of skill, unless the truth is known.
            if len(cast) + (at in trace_votes.known) < 2:
                continue
            for who, rating in cast:
                votes += (item, who, rating == -1)
            if at in trace_votes.known:
                pinned[item] = int(trace_votes.known[at])
            item += 1
    if not votes:
        return None
    fit = dawid_skene.fit(np.reshape(votes, (-1, 3)), 2, pinned)
    names, counts = dict(project.annotators.values_list("pk", "name")), Counter(votes[1::3])
    return Skills(
        # One more step of each kind, so that a kind not yet seen stays possible.
        incorrect_share=float(fit.prior[1] * item + 1) / (item + 2),
        pooled=Skill(float(fit.pooled[1, 1]), float(fit.pooled[0, 1]), counts.total()),
        people={
            names[pk]: Skill(
                float(fit.confusion[n, 1, 1]), float(fit.confusion[n, 0, 1]), counts[n]
            )
            for pk, n in numbers.items()
            if counts[n]
        },
    )


def _votes_by_trace(project: Project) -> Iterator[_TraceVotes]:
    """Yield the traces with several opinions or a gold key. Practice is left out."""
    standing = Annotation.objects.filter(superseded_at=None).exclude(purpose="practice")
    counted = standing.filter(project=project).values("trace").alias(opinions=Count("pk"))
    shared = counted.filter(opinions__gt=1).alias(newest=Max("pk")).order_by("-newest")
    gold = project.gold.filter(is_flagged=False).order_by("-pk")[:_MOST_TRACES]
    keys = dict(gold.values_list("trace", "first_errors"))
    ids = sorted({*keys, *shared.values_list("trace", flat=True)[:_MOST_TRACES]})
    for start in range(0, len(ids), _PAGE):
        by_trace: defaultdict[int, _TraceVotes] = defaultdict(_TraceVotes)
        page = standing.filter(trace__in=ids[start : start + _PAGE]).exclude(finish="give_up")
        rows = page.order_by("pk").values_list("trace", "annotator", "purpose", "finish", "ratings")
        for trace, annotator, purpose, finish, ratings in rows:
            trace_votes = by_trace[trace]
            if purpose == "ruling":
                trace_votes.known = {at: r == -1 for at, r in enumerate(ratings) if r is not None}
            elif finish == "bad_problem":
                trace_votes.ratings.pop(annotator, None)
            else:
                trace_votes.ratings[annotator] = ratings
        for trace, trace_votes in by_trace.items():
            if trace in keys and trace_votes.ratings:
                trace_votes.known = _known_from(
                    keys[trace], len(next(iter(trace_votes.ratings.values())))
                )
            yield trace_votes


def _known_from(first_errors: list[int | None], steps: int) -> dict[int, bool]:
    """A key that allows several first errors settles only the steps before the earliest."""
    earliest = min(steps + 1 if each is None else each for each in first_errors)
    known = dict.fromkeys(range(earliest - 1), False)
    return known | {earliest - 1: True} if first_errors == [earliest] else known
