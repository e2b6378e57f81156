"""Grade and score several traces a problem, and compare the ways of choosing among them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct

from annotate.formats.records import TraceRecord, given_answer
from annotate.machine.reward.examples import as_reward_trace
from annotate.words import counted
from inference.grading import Grader
from inference.reward.aggregating import Aggregation, lowest_reward, reward_of
from inference.reward.loading import RewardModel
from training.best_of_n import Curves, Sample, curves_of
from training.examples import Example
from training.fitting import Watcher
from training.run import score_all


class Candidate(NamedTuple):
    record: TraceRecord
    is_right: bool

    @property
    def copies(self) -> int:
        """A solution that was sampled three times has three votes."""
        return sum(each.count for each in self.record.seen) or 1


class Rewards(NamedTuple):
    """One for each candidate of each problem, in order."""

    values: list[float]
    too_long: int

    @property
    def notes(self) -> list[str]:
        unread = f"{counted(self.too_long, 'trace')} ran past the length limit, and came last."
        return [unread] if self.too_long else []


class Reranking(Struct):
    """`notes` say what was left out or could not be done. With no `curves`, nothing could."""

    aggregation: Aggregation
    curves: Curves | None
    notes: list[str]


def rewards_by(
    model: RewardModel, problems: Sequence[Sequence[Candidate]], watch: Watcher
) -> Rewards:
    """A trace that the model cannot read to its end comes last."""
    traces = [as_reward_trace(c.record.problem, c.record.steps or ()) for p in problems for c in p]
    scores = score_all(model.scorer, [Example(each, ()) for each in traces], watch, "Scoring")
    rewards = [reward_of(*each, model.aggregation) for each in zip(traces, scores, strict=True)]
    lowest = lowest_reward(model.aggregation)
    return Rewards([0.0 if r is None else r - lowest for r in rewards], rewards.count(None))


def compared(
    problems: Sequence[Sequence[Candidate]],
    process: Rewards,
    outcome: Rewards | None,
    grader: Grader,
    most_samples: int,
) -> Curves:
    rewards = zip(
        process.values, outcome.values if outcome else [None] * len(process.values), strict=True
    )
    sampled = []
    for candidates in problems:
        samples = []
        for each, answer in zip(candidates, _answers(candidates, grader), strict=True):
            sample = Sample(answer, each.is_right, *next(rewards))
            samples += [sample] * min(each.copies, most_samples)
        sampled.append(samples[:most_samples])
    return curves_of(sampled)


def _answers(candidates: Sequence[Candidate], grader: Grader) -> Iterator[int | None]:
    """Number the answers, so that equivalent ones vote together. No reference has a say in that."""
    distinct: list[str] = []
    for record, _ in candidates:
        if (answer := given_answer(record.steps or [], record.final_answer)) is None:
            yield None
            continue
        is_same = (answer == each or grader.grade(answer, each) == "right" for each in distinct)
        number = next((at for at, same in enumerate(is_same) if same), len(distinct))
        if number == len(distinct):
            distinct.append(answer)
        yield number
