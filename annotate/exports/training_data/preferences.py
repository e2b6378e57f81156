"""`step-dpo` and `kto`: the steps that have been tried after each prefix, and how good they are."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Annotated, NamedTuple

from msgspec import Meta

from annotate.exports.context import ExportContext
from annotate.exports.exporter import Exporter
from annotate.exports.training_data.common import (
    by_sound_problem,
    context_in,
    notes_by_step,
    prompt_of,
    ratings_of,
    steps_by_people,
    texts_of,
)
from annotate.formats.records import Json, LabelSource, Step, TraceRecord
from annotate.traces.trees import prefix_tree_of, stored_rollouts
from inference.grading.grader import Grader
from inference.prefix_tree import Node, merge_key

_MOST_PAIRS = 64
# One branch is preferred if it reaches the answer this much more often.
_RATE_GAP = 0.5
_TOO_FEW_TRIALS = "pairs left out, as a branch has too few attempts to blame its first step"
_WEAKEST_FIRST: tuple[LabelSource, ...] = ("machine", "assisted", "human")


@dataclass
class Candidate:
    """One next step, with every rating that it has had after this prefix."""

    text: str
    ratings: set[int] = field(default_factory=set)
    sources: set[LabelSource] = field(default_factory=set)
    is_correction: bool = False
    is_flagged: bool = False
    is_context: bool = False
    node: Node | None = None
    # Those that hold it, as a step or as an alternative.
    traces: list[TraceRecord] = field(default_factory=list)


@dataclass
class Prefix:
    """The first steps of some attempts, and the candidates for the next."""

    path: list[Node]
    candidates: dict[str, Candidate] = field(default_factory=dict)

    def candidate(self, text: str) -> Candidate:
        return self.candidates.setdefault(merge_key(text), Candidate(text))

    def prompt(self, problem: str, context_steps: Mapping[str, Step]) -> str:
        steps = [
            context_steps.get(node.text) or Step(node.text, "reasoning") for node in self.path[1:]
        ]
        return prompt_of(problem, steps)


class StepDpo(Exporter):
    title = "Step DPO"
    description = (
        "For preference training: the start of a trace, with a better and a worse next step."
    )
    handled_remarks = ("alternatives", "flagged")

    min_trials: Annotated[
        int, Meta(ge=1, le=10**6, description="the fewest attempts that a branch needs")
    ] = 4

    def rows(self, context: ExportContext) -> Iterator[Json]:
        with Grader() as grader:
            for traces in by_sound_problem(context):
                problem, context_steps = (
                    next(iter(traces.values())).problem,
                    context_in(traces.values()),
                )
                rule = context.project.split_rule
                root = prefix_tree_of(traces, stored_rollouts(traces), grader.grade, rule).root
                prefixes = _prefixes(root, traces.values(), context)
                # With `blind_only`, someone's rating that is left out might go against an outcome.
                if not context.options.blind_only:
                    _add_branches(root, prefixes)
                for prefix in prefixes.values():
                    candidates = [each for each in prefix.candidates.values() if _is_usable(each)]
                    pairs, total = _pairs(candidates, self.min_trials)
                    for chosen, rejected, origin in pairs:
                        row = {
                            "prompt": prefix.prompt(problem, context_steps),
                            "chosen": chosen.text,
                            "rejected": rejected.text,
                            "depth": len(prefix.path) - 1,
                            "origin": origin,
                        }
                        source = None if origin == "tree" else _source_of(chosen, rejected)
                        yield context.row(row, source, *chosen.traces, *rejected.traces)
                    surplus = total - len(pairs)
                    context.count_dropped(_TOO_FEW_TRIALS, _pairs(candidates, 1)[1] - total)
                    context.count_dropped(f"pairs beyond {_MOST_PAIRS} for one prefix", surplus)


class Kto(Exporter):
    title = "KTO"
    description = "For KTO training: the start of a trace, and a next step marked as good or bad."
    handled_remarks = ("alternatives", "flagged")

    def rows(self, context: ExportContext) -> Iterator[Json]:
        for traces in by_sound_problem(context):
            problem, context_steps = (
                next(iter(traces.values())).problem,
                context_in(traces.values()),
            )
            for prefix in _prefixes(Node(), traces.values(), context).values():
                for candidate in filter(_is_usable, prefix.candidates.values()):
                    verdicts = {
                        context.options.neutral if r == 0 else r == 1 for r in candidate.ratings
                    }
                    if len(verdicts) == 1:
                        row: Json = {
                            "prompt": prefix.prompt(problem, context_steps),
                            "completion": candidate.text,
                        }
                        row["label"] = verdicts.pop()
                        yield context.row(row, _source_of(candidate), *candidate.traces)
                    context.count_dropped(
                        "steps left out, as their ratings clash", len(verdicts) > 1
                    )


def _prefixes(
    root: Node, traces: Iterable[TraceRecord], context: ExportContext
) -> dict[Node, Prefix]:
    prefixes: dict[Node, Prefix] = {}
    for trace in traces:
        path, steps = list(root.path(texts_of(trace))), trace.steps or []
        ratings, written = ratings_of(trace, context), steps_by_people(trace)
        noted = notes_by_step(trace)
        # Someone may have rated alternatives for a step after the last, and then given up.
        for at, node in enumerate(path):
            prefix, notes = prefixes.setdefault(node, Prefix(path[: at + 1])), noted[at + 1]
            if at < len(steps):
                own = prefix.candidate(steps[at].text)
                own.is_context |= not steps[at].takes_rating
                own.is_flagged |= any(note.flagged for note in notes)
                own.is_correction |= at in written
                _rate(own, ratings[at], trace)
            for other in (each for note in notes for each in note.alternatives):
                candidate, is_human = prefix.candidate(other.text), other.source == "human"
                candidate.is_flagged |= other.flagged
                candidate.is_correction |= is_human
                _rate(candidate, 1 if is_human and other.rating is None else other.rating, trace)
    flagged = sum(
        each.is_flagged for prefix in prefixes.values() for each in prefix.candidates.values()
    )
    context.count_dropped("steps left out, as they are flagged as unclear", flagged)
    return prefixes


def _rate(candidate: Candidate, rating: int | None, trace: TraceRecord) -> None:
    candidate.traces.append(trace)
    if rating is not None and trace.label:
        candidate.ratings.add(rating)
        candidate.sources.add(trace.label.source)


def _add_branches(root: Node, prefixes: dict[Node, Prefix]) -> None:
    waiting = [[root]]
    while waiting:
        children = (path := waiting.pop())[-1].children.values()
        for child in children:
            if len(children) > 1:
                prefixes.setdefault(path[-1], Prefix(path)).candidate(child.text).node = child
            waiting.append([*path, child])


class _Strength(NamedTuple):
    """All that decides whether one candidate is preferred to another. Few of these differ."""

    ratings: frozenset[int]
    rate: float | None


def _pairs(
    candidates: list[Candidate], min_trials: int
) -> tuple[list[tuple[Candidate, Candidate, str]], int]:
    """Return the first pairs, and the number of all, which is found without listing them."""
    strengths = [
        _Strength(frozenset(each.ratings), _rate_of(each, min_trials)) for each in candidates
    ]
    counts = Counter(strengths)
    beaten = {own: {other for other in counts if _beats(own, other)} for own in counts}
    total = sum(counts[own] * counts[other] for own in counts for other in beaten[own])
    pairs = (
        (better, worse, _origin(better, worse))
        for better, own in zip(candidates, strengths, strict=True)
        if beaten[own]
        for worse, other in zip(candidates, strengths, strict=True)
        if other in beaten[own]
    )
    return list(islice(pairs, _MOST_PAIRS)), total


def _beats(better: _Strength, worse: _Strength) -> bool:
    """Ratings decide if both steps have them. Else outcomes do, unless a rating disagrees."""
    if better.ratings and worse.ratings:
        return min(better.ratings) > max(worse.ratings)
    if better.rate is None or worse.rate is None:
        return False
    return better.ratings <= {1} and worse.ratings <= {-1} and better.rate - worse.rate >= _RATE_GAP


def _origin(better: Candidate, worse: Candidate) -> str:
    if not (better.ratings and worse.ratings):
        return "tree"
    return "correction" if better.is_correction else "ratings"


def _rate_of(candidate: Candidate, min_trials: int) -> float | None:
    """Return its success rate. Any but a last step needs `min_trials` attempts for one."""
    node = candidate.node
    return node.rate if node and (node.trials >= min_trials or not node.children) else None


def _is_usable(candidate: Candidate) -> bool:
    return bool(candidate.text.strip()) and not (candidate.is_flagged or candidate.is_context)


def _source_of(*candidates: Candidate) -> LabelSource:
    return min(
        (each for candidate in candidates for each in candidate.sources), key=_WEAKEST_FIRST.index
    )
