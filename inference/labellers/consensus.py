"""Suggest only where two sources agree on the first error, as in Qwen's consensus filter."""

from typing import Annotated

from msgspec import Meta, Struct

from inference.evidence import Evidence
from inference.labellers.protocol import (
    DISPUTED,
    Finding,
    Labeller,
    LabellerTrace,
    Ratings,
    Resources,
)


class Settings(Struct, forbid_unknown_fields=True):
    rollouts: Annotated[str, Meta(description="The name of the first source.")] = "rollouts"
    judge: Annotated[str, Meta(description="The name of the second source.")] = "judge"

    def __post_init__(self) -> None:
        if self.rollouts == self.judge:
            raise ValueError("A source always agrees with itself. Name two")


async def label(trace: LabellerTrace, settings: Settings, resources: Resources) -> Finding:
    first, second = settings.rollouts, settings.judge
    by_rollouts, by_judge = (
        _up_to_first_error(trace.rated_by.get(source), trace) for source in (first, second)
    )
    if not by_rollouts or not by_judge:
        return Finding(abstention="not_covered")
    said = _verdict(by_rollouts)
    if said != _verdict(by_judge):
        summary = f"{first} finds {said}, and {second} finds {_verdict(by_judge)}."
        return Finding(evidence=Evidence(summary), abstention=DISPUTED)
    # The second's ratings are kept, because a judge can tell neutral from correct.
    return Finding(
        ratings=trace.by_step(by_judge),
        scores=trace.by_step({step: float(rating != -1) for step, rating in by_judge.items()}),
        evidence=Evidence(
            f"{first} and {second} both find {said}.",
            trace.by_step(dict.fromkeys(by_judge, f"{first} and {second} agree.")),
        ),
    )


def _up_to_first_error(ratings: Ratings | None, trace: LabellerTrace) -> dict[int, int]:
    """Empty where a step on the way is unrated, for then the first error is not known."""
    known: dict[int, int] = {}
    for step in trace.positions:
        if ratings is None or (rating := ratings[step - 1]) is None:
            return {}
        known[step] = rating
        if rating == -1:
            break
    return known


def _verdict(ratings: dict[int, int]) -> str:
    last = max(ratings)
    return f"the first error at step {last}" if ratings[last] == -1 else "no error"


LABELLER = Labeller(
    "Consensus",
    "Makes a suggestion where two sources agree, and moves their disagreements up the queue.",
    "correctness",
    Settings,
    label,
    builds_on=("rollouts", "judge"),
    abstentions={"not_covered": "one of the two sources had no suggestion"},
)
