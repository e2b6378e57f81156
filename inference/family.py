"""All attempts at one problem, and the tree that their common prefixes make."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from inference.grading import IS_RIGHT, quick_grade
from inference.labellers.evidence import Transcript


class Attempt(NamedTuple):
    """A trace, or with no `trace_id` a rollout, which was `given` its first steps."""

    steps: tuple[str, ...]
    is_right: bool | None
    answer: str | None = None
    trace_id: str = ""
    given: int = 0


# Each attempt, and how often it was made.
Attempts = Counter[Attempt]


@dataclass(eq=False)
class Node:
    """A step, and how the attempts that pass through it end."""

    text: str = ""
    depth: int = 0
    right: int = 0
    wrong: int = 0
    # Failures that began here or above. One that was given a later step may have failed by that.
    fair_failures: int = 0
    children: dict[str, "Node"] = field(default_factory=dict, repr=False)
    ends: list[Attempt] = field(default_factory=list)

    @property
    def trials(self) -> int:
        return self.right + self.wrong

    @property
    def rate(self) -> float | None:
        return self.right / self.trials if self.trials else None

    def path(self, steps: Iterable[str]) -> Iterator["Node"]:
        """Yield this node and one for each step, adding those that are new."""
        yield (node := self)
        for step in steps:
            if (key := merge_key(step)) not in node.children:
                node.children[key] = Node(step, node.depth + 1)
            yield (node := node.children[key])


class Family:
    def __init__(
        self, attempts: Attempts | None = None, cut: Callable[[str], list[str]] = str.splitlines
    ) -> None:
        """`cut` makes steps of a rollout's text, in the way that the traces' were made."""
        self.attempts, self._cut = attempts or Attempts(), cut

    def grown(self, written: Iterable[tuple[Sequence[str], Iterable[Transcript]]]) -> "Family":
        """Add each run's rollouts from a trace's steps. Runs may hold the very same samples."""
        attempts = self.attempts.copy()
        for steps, transcripts in written:
            found = Attempts()
            for each in transcripts:
                if each.steps is not None and each.steps <= len(steps) and each.verdict in IS_RIGHT:
                    path = (*steps[: each.steps], *self._cut(each.text))
                    found[Attempt(path, IS_RIGHT[each.verdict], given=each.steps)] += 1
            for attempt, times in found.items():
                attempts[attempt] = max(times, attempts[attempt])
        return Family(attempts, self._cut)

    @cached_property
    def tree(self) -> Node:
        root = Node()
        for attempt, times in self.attempts.items():
            for node in root.path(attempt.steps):
                node.right += times * (attempt.is_right is True)
                node.wrong += times * (attempt.is_right is False)
                if attempt.is_right is False and attempt.given <= node.depth:
                    # A trace that a file repeats may be one attempt that several people labelled.
                    node.fair_failures += 1 if attempt.trace_id else times
            node.ends.append(attempt)
        return root

    @cached_property
    def is_graded(self) -> bool:
        return any(attempt.is_right is not None for attempt in self.attempts)

    @cached_property
    def trusted(self) -> Attempts:
        """The attempts from scratch that are right, or if none is graded give the top answer."""
        fresh = {each: times for each, times in self.attempts.items() if not each.given}
        if self.is_graded:
            return Attempts({each: times for each, times in fresh.items() if each.is_right})
        by_answer: dict[str, Attempts] = {}
        for attempt, times in fresh.items():
            if answer := attempt.answer:
                same = (known for known in by_answer if quick_grade(answer, known) == "right")
                by_answer.setdefault(next(same, answer), Attempts())[attempt] = times
        nobody = [Attempts(), Attempts()]
        first, second, *_ = sorted([*by_answer.values(), *nobody], key=lambda g: -g.total())
        return first if first.total() > max(1, second.total()) else Attempts()


def merge_key(step: str) -> str:
    return " ".join(step.split())
