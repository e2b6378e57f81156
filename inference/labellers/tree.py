"""Compare the branches of a problem's tree. With a model, first grow it from random steps."""

import asyncio
from functools import lru_cache
from itertools import pairwise
from math import comb
from random import Random
from typing import Annotated

from msgspec import Meta, Struct

from inference.evidence import Evidence
from inference.labellers.probes import Prober, cost_of_rollouts, request_for
from inference.labellers.protocol import (
    REPLY_TOKENS,
    Cost,
    Finding,
    Labeller,
    LabellerTrace,
    Resources,
)
from inference.prefix_tree import Node


class Settings(Struct, forbid_unknown_fields=True):
    luck: Annotated[
        float, Meta(gt=0, le=1, title="Significance level for marking a step incorrect")
    ] = 0.1
    nodes: Annotated[int, Meta(ge=1, le=256, title="Random steps to branch from")] = 2
    rollouts: Annotated[int, Meta(ge=1, le=256, title="Branches from each of those steps")] = 4
    max_tokens: Annotated[int, Meta(ge=1, le=131_072, title="Longest branch, in tokens")] = (
        REPLY_TOKENS
    )
    temperature: Annotated[float, Meta(gt=0, le=2, title="Temperature")] = 0.8
    seed: Annotated[int, Meta(ge=0, lt=2**31, title="Seed")] = 0


async def label(trace: LabellerTrace, settings: Settings, resources: Resources) -> Finding:
    tree, finding = trace.tree, Finding()
    reference = (trace.reference_answer or "").strip()
    if resources.model and reference:
        prober = Prober(trace, request_for(trace, settings), resources)
        async with asyncio.TaskGroup() as group:
            for length in _starts(trace, settings):
                group.create_task(prober.probe(length, reference, settings.rollouts))
        finding.transcripts = prober.transcripts
    path = tree.path_with_rollouts(trace.steps, finding.transcripts)
    if not (reference or path[0].trials):
        finding.abstention = "no_reference"
    elif path[0].trials < 2:
        finding.abstention = "unfinished" if finding.transcripts else "too_few"
    elif not path[0].right:
        finding.abstention = "too_weak" if finding.transcripts else "too_few"
    else:
        _compare(trace, path, settings, finding)
    return finding


def _starts(trace: LabellerTrace, settings: Settings) -> list[int]:
    lengths = [number - 1 for number in trace.positions]
    rng = Random(repr((settings.seed, trace.problem, trace.steps)))
    return sorted(rng.sample(lengths, min(settings.nodes, len(lengths))))


def _compare(trace: LabellerTrace, path: list[Node], settings: Settings, finding: Finding) -> None:
    ratings = {number: 1 for number in trace.positions if path[number].right}
    notes = {
        node.depth: _against_siblings(node, parent)
        for parent, node in pairwise(path)
        if parent.right and 0 < node.trials < parent.trials
    }
    summary = f"{path[0].right} of {path[0].trials} attempts at this problem reach the answer."
    if never_right := [
        number for number in trace.positions if path[number].trials and number not in ratings
    ]:
        first, last = never_right[0], trace.positions[-1]
        fork = path[first - 1]
        surely_wrong = next(
            (n for n in never_right if _p_value(path[n], fork) <= settings.luck), last
        )
        if surely_wrong == first and fork.right:
            ratings[first] = -1
        elif surely_wrong > first:
            summary += f" This one goes astray somewhere from step {first} to {surely_wrong}."
    finding.ratings = trace.by_step(ratings)
    finding.scores = trace.by_step({number: path[number].rate for number in trace.positions})
    finding.evidence = Evidence(summary, trace.by_step(notes))


def _p_value(dead: Node, fork: Node) -> float:
    """Fisher's exact test: the chance that all of the fork's successes would miss this branch."""
    return _fisher_p(fork.right, fork.trials - dead.trials, dead.fair_failures)


@lru_cache(maxsize=4096)  # every trace through a branch asks the same
def _fisher_p(successes: int, others: int, failures: int) -> float:
    return comb(others - successes + failures, failures) / comb(others + failures, failures)


def _against_siblings(node: Node, parent: Node) -> str:
    return (
        f"Reached the answer: {node.right} of {node.trials} that take this step, "
        f"{parent.right - node.right} of {parent.trials - node.trials} that take another here."
    )


def cost(trace: LabellerTrace, settings: Settings) -> Cost:
    probes = min(settings.nodes, len(trace.positions)) if trace.reference_answer else 0
    rollouts = probes * settings.rollouts
    return cost_of_rollouts(trace, request_for(trace, settings), probes, rollouts, rollouts)


LABELLER = Labeller(
    "Tree",
    "Merges a problem's traces and rollouts where they begin alike, and compares the branches. "
    "It needs no model; with one, it grows more branches first.",
    "value",
    Settings,
    label,
    cost,
    reads="tree",
    reveals_reference=True,
    model_is_optional=True,
)
