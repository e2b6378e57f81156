"""Grade and score several traces a problem, and compare the ways of choosing among them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from random import Random
from typing import Any, NamedTuple

from msgspec import Struct

from annotate.errors import InvalidError
from annotate.formats.records import TraceRecord, given_answer
from annotate.reward_models.training_data import as_reward_trace, outcome_of
from annotate.words import pluralize
from inference.grading.grader import Grader, group_answers
from inference.reward.loader import RewardModel
from inference.reward.protocol import Aggregation, RewardTrace, lowest_reward, reward_of
from training.best_of_n import Curves, Sample, curves_of
from training.data import Example, TrainedOn
from training.run import score_all
from training.splits import problem_digest
from training.task import ProgressCallback

_MAX_SAMPLES = 1024


class Candidate(NamedTuple):
    trace: RewardTrace
    answer: str | None
    is_right: bool
    # A solution that was sampled three times has three votes.
    copies: int

    @classmethod
    def of(cls, record: TraceRecord, is_right: bool, copies: int) -> "Candidate":
        steps = record.steps or []
        answer = given_answer(steps, record.final_answer)
        return cls(as_reward_trace(record.problem, steps), answer, is_right, copies)


class Rewards(NamedTuple):
    """One for each candidate of each problem, in order."""

    values: list[float]
    too_long: int

    @property
    def notes(self) -> list[str]:
        unread = f"{pluralize(self.too_long, 'trace')} ran past the length limit, and came last."
        return [unread] if self.too_long else []


class Reranking(Struct):
    """`notes` say what was left out or could not be done. With no `curves`, nothing could."""

    aggregation: Aggregation
    curves: Curves | None
    notes: list[str]


def drawn_copies(copies: Sequence[int], most: int, seed: str) -> Counter[int]:
    """Return how many copies of each index are kept: the first sample, and a fair draw of the rest.

    Taking the first ones would leave out the traces that follow a much repeated one.
    """
    if sum(copies) <= most:
        return Counter(dict(enumerate(copies)))
    others = [copies[0] - 1, *copies[1:]]
    return Counter(sorted([0, *Random(seed).sample(range(len(copies)), most - 1, counts=others)]))


def candidates_in(
    records: Iterable[TraceRecord],
    grader: Grader,
    outcome_field: str | None,
    note: Callable[[str], None],
) -> list[list[Candidate]]:
    """Grade a file's traces, and group them by problem. They stay in the file's order."""
    by_problem, ungraded = defaultdict(list), 0
    for record in (each for each in records if each.steps):
        if (is_right := _is_right(record, grader, outcome_field)) is None:
            ungraded += 1
        else:
            candidate = Candidate.of(record, is_right, sum(each.count for each in record.seen))
            by_problem[problem_digest(record.problem), record.images].append(candidate)
    if not by_problem:
        lack = f"a field “{outcome_field}” that is true or false" if outcome_field else ""
        raise InvalidError(f"No trace in the file has {lack or 'a reference answer'}.")
    if ungraded:
        note(f"{pluralize(ungraded, 'trace')} left out, for want of a reference answer.")
    if all(sum(each.copies for each in one) == 1 for one in by_problem.values()):
        raise InvalidError("No problem in the file has several traces to choose among.")
    return list(by_problem.values())


def _is_right(record: TraceRecord, grader: Grader, outcome_field: str | None) -> bool | None:
    """A trace whose answer cannot be read is wrong. None means that there is no reference."""
    if isinstance(stated := record.seen[0].meta.get(outcome_field or ""), bool):
        return stated
    return bool(outcome_of(record, grader)) if record.references.answer else outcome_of(record)


def rerank_unseen(
    problems: Sequence[list[Candidate]],
    trained_on: Sequence[TrainedOn],
    model: RewardModel,
    outcome_model: RewardModel | None,
    grader: Grader,
    on_progress: ProgressCallback,
) -> tuple[Reranking, dict[str, Any]]:
    """Compare on the problems that neither model was trained on, and also return their counts."""
    unseen = [
        _subsample(candidates)
        for candidates in problems
        if not any(each.knows(candidates[0].trace.problem) for each in trained_on)
    ]
    if not unseen:
        raise InvalidError("The model was trained on every problem in the file.")
    process = rewards_by(model, unseen, on_progress)
    outcome = rewards_by(outcome_model, unseen, on_progress) if outcome_model else None
    notes, solvable = process.notes, sum(any(c.is_right for c in each) for each in problems)
    if seen := len(problems) - len(unseen):
        notes.append(
            f"{pluralize(seen, 'problem')} left out, for the model was trained on them. "
            f"In the whole file, {solvable:,} of {len(problems):,} have a right answer."
        )
    report = Reranking(model.aggregation, compare_methods(unseen, process, outcome, grader), notes)
    return report, {"trained_on": seen, "file": {"problems": len(problems), "solvable": solvable}}


def _subsample(candidates: list[Candidate]) -> list[Candidate]:
    copies = [each.copies for each in candidates]
    kept = drawn_copies(copies, _MAX_SAMPLES, candidates[0].trace.problem)
    return [candidates[at]._replace(copies=count) for at, count in kept.items()]


def rewards_by(
    model: RewardModel, problems: Sequence[Sequence[Candidate]], on_progress: ProgressCallback
) -> Rewards:
    """A trace that the model cannot read to its end comes last."""
    traces = [c.trace for p in problems for c in p]
    scores = score_all(model.scorer, [Example(each, ()) for each in traces], on_progress, "Scoring")
    rewards = [reward_of(*each, model.aggregation) for each in zip(traces, scores, strict=True)]
    lowest = lowest_reward(model.aggregation)
    return Rewards([0.0 if r is None else r - lowest for r in rewards], rewards.count(None))


def compare_methods(
    problems: Sequence[Sequence[Candidate]],
    process: Rewards,
    outcome: Rewards | None,
    grader: Grader,
) -> Curves:
    rewards = zip(
        process.values, outcome.values if outcome else [None] * len(process.values), strict=True
    )
    sampled = []
    for candidates in problems:
        samples = []
        for each, answer in zip(candidates, _answers(candidates, grader), strict=True):
            samples += [Sample(answer, each.is_right, *next(rewards))] * each.copies
        sampled.append(samples)
    return curves_of(sampled)


def _answers(candidates: Sequence[Candidate], grader: Grader) -> list[int | None]:
    """Number the answers, so that equivalent ones vote together. No reference has a say in that."""
    groups = group_answers(((c.answer, c.copies) for c in candidates if c.answer), grader.grade)
    numbers = {leader: at for at, leader in enumerate(dict.fromkeys(groups.values()))}
    return [numbers[groups[each.answer]] if each.answer else None for each in candidates]
