"""Monte Carlo labels: a step is incorrect if no rollout from it reaches the answer."""

import asyncio
from dataclasses import dataclass
from math import prod
from typing import Annotated

from msgspec import Meta, Struct

from inference.evidence import Evidence, Probe
from inference.final_answer import final_answer
from inference.labellers.probes import Prober, can_recover, cost_of_rollouts, request_for
from inference.labellers.protocol import (
    REPLY_TOKENS,
    Cost,
    Finding,
    Labeller,
    LabellerTrace,
    Resources,
)

_INFERRED = "Not probed, but the answer is still within reach at a later step."

# Where `rollouts` is not set: how many a value or a majority is taken from, and the limits for
# the bare problem and for any other prefix.
_FULL_COUNT, _MOST_FROM_PROBLEM, _MOST = 8, 16, 32
# A prefix is dead once a sound one would fail as often with at most this chance.
_LUCK = 0.01
# At the limit, more than this chance leaves the step unrated.
_LUCK_AT_LIMIT = 0.1
# A sound step can be much harder to finish from than those before it.
_FEWEST_FAILURES = 10
# So many failures steer the search. Only the prefix that it ends at must be shown to be dead.
_GLANCE = 2


class Settings(Struct, forbid_unknown_fields=True):
    rollouts: Annotated[
        Annotated[int, Meta(ge=1, le=256)] | None,
        Meta(
            title="Most rollouts from a prefix",
            description="Leave it empty to use as many as are needed.",
        ),
    ] = None
    max_tokens: Annotated[int, Meta(ge=1, le=131_072, title="Longest rollout, in tokens")] = (
        REPLY_TOKENS
    )
    temperature: Annotated[float, Meta(gt=0, le=2, title="Temperature")] = 0.8
    seed: Annotated[int, Meta(ge=0, lt=2**31, title="Seed")] = 0
    every_step: Annotated[
        bool, Meta(title="Score every step, instead of searching for the first error")
    ] = False
    majority: Annotated[
        bool, Meta(title="Where there is no reference answer, use the samples' majority answer")
    ] = True

    @property
    def full_count(self) -> int:
        return self.rollouts or _FULL_COUNT


async def label(trace: LabellerTrace, settings: Settings, resources: Resources) -> Finding:
    prober = Prober(trace, request_for(trace, settings), resources)
    reference, summary = (trace.reference_answer or "").strip(), ""
    if not reference:
        if not settings.majority:
            return Finding(abstention="no_reference")
        if (majority := await prober.majority_answer(settings.full_count)) is None:
            return Finding(abstention="no_majority")
        reference, votes = majority
        summary = (
            f"There is no reference answer, so rollouts were graded against their majority "
            f"answer, which {votes} of {settings.full_count} gave. It may be wrong."
        )
    if summary or settings.every_step:
        await prober.probe(0, reference, settings.full_count)

    rounds = Rounds(prober, reference, settings)
    bare = can_recover(await rounds.until_success(0, _MOST_FROM_PROBLEM))
    search = _every_step if settings.every_step else _first_dead_end
    ratings = await search(trace, rounds) if bare else {}
    probes = [prober.probes[length] for length in sorted(prober.probes)]
    finding = Finding(evidence=Evidence(summary, probes=probes), transcripts=prober.transcripts)
    if not ratings:
        is_unfinished = any(can_recover(each) is None for each in probes)
        finding.abstention = "unfinished" if is_unfinished else "unsure" if bare else "too_weak"
        return finding
    finding.ratings = trace.by_step(ratings)
    finding.scores = trace.by_step({p.steps: p.successes / p.trials for p in probes if p.trials})
    finding.evidence.notes = trace.by_step(
        dict.fromkeys(ratings, _INFERRED) | _notes(probes, trace, prober)
    )
    return finding


@dataclass
class Rounds:
    """Draws one trace's rollouts a few at a time, and no more than a decision needs."""

    prober: Prober
    reference: str
    settings: Settings

    async def until_success(self, length: int, failures: int) -> Probe:
        """Double the rollouts until one succeeds, so many have failed, or most stay unknown."""
        most = self.settings.rollouts or (_MOST if length else _MOST_FROM_PROBLEM)
        probe = self.prober.probes.get(length) or await self.prober.probe(length, self.reference, 1)
        while not (probe.successes or probe.trials >= failures or self.prober.is_answered(length)):
            drawn = probe.trials + probe.unknown
            if drawn >= most or (drawn >= _FULL_COUNT and can_recover(probe) is None):
                break
            count = min(2 * drawn, probe.unknown + failures, most)
            probe = await self.prober.probe(length, self.reference, count)
        return probe

    async def settle(self, length: int, fewest: int) -> bool | None:
        """Return whether the answer can be reached from a prefix, or None if that stays unclear."""
        needed = next((n for n in range(fewest, _MOST) if self._luck(n) <= _LUCK), _MOST)
        probe = await self.until_success(length, needed)
        recovers = can_recover(probe)
        # Whoever sets a limit takes that many failures for enough.
        if recovers is False and not (self.settings.rollouts or self.prober.is_answered(length)):
            return False if self._luck(probe.trials) <= _LUCK_AT_LIMIT else None
        return recovers

    def _luck(self, failures: int) -> float:
        """The chance of so many failures in a row from a sound prefix.

        Its rate of success is taken to be that of the trace's sound prefixes. The prior is
        Beta(1, 2), so that one lucky first rollout does not make the rate look high.
        """
        probes = self.prober.probes.values()
        sound = [p for p in probes if p.successes and not self.prober.is_answered(p.steps)]
        trials, failed = sum(p.trials for p in sound), sum(p.trials - p.successes for p in sound)
        return prod((failed + 2 + i) / (trials + 3 + i) for i in range(failures))


async def _first_dead_end(trace: LabellerTrace, rounds: Rounds) -> dict[int, int]:
    """Bisect, assuming as OmegaPRM does that a prefix gone wrong stays wrong."""
    positions = trace.positions
    # The steps before index `sound` are sound. `doubted` has those that failed, the earliest last.
    sound, doubted, guesses = 0, list[int](), _guesses(trace)
    while sound < len(positions):
        end = doubted[-1] if doubted else len(positions)
        if sound < end:
            at = next((each for each in guesses if sound <= each < end), (sound + end) // 2)
            if (await rounds.until_success(positions[at], _GLANCE)).successes:
                sound = at + 1
            else:
                doubted.append(at)
        elif recovers := await rounds.settle(positions[end], _FEWEST_FAILURES):
            sound = doubted.pop() + 1
        else:
            error = {} if recovers is None else {positions[end]: -1}
            return dict.fromkeys(positions[:sound], 1) | error
    return dict.fromkeys(positions, 1)


def _guesses(trace: LabellerTrace) -> list[int]:
    """Return the indexes of the two probes that end the search, if the guess is right."""
    if not trace.guess or len(trace.guess) != len(trace.steps):
        return []
    ratings = [trace.guess[number - 1] for number in trace.positions]
    if -1 in ratings:
        return [ratings.index(-1), ratings.index(-1) - 1]
    return [] if None in ratings else [len(ratings) - 1]


async def _every_step(trace: LabellerTrace, rounds: Rounds) -> dict[int, int]:
    """Math-Shepherd's hard labels. Shortest first, so that each prompt is in the server's cache."""
    count = rounds.settings.full_count
    async with asyncio.TaskGroup() as group:
        for length in trace.positions:
            group.create_task(rounds.prober.probe(length, rounds.reference, count))
    known = {length: await rounds.settle(length, _FULL_COUNT) for length in trace.positions}
    return {step: 1 if recovers else -1 for step, recovers in known.items() if recovers is not None}


def _notes(probes: list[Probe], trace: LabellerTrace, prober: Prober) -> dict[int, str]:
    rolled_out = {transcript.steps for transcript in prober.transcripts}
    previous = dict(zip(trace.positions, [0, *trace.positions], strict=False))
    notes = {}
    for probe in probes[1:]:
        before = prober.probes.get(previous[probe.steps])
        counts = [f"{_count(before)} before this step"] if before else []
        if probe.steps in rolled_out:
            counts.append(f"{_count(probe)} after {'it' if before else 'this step'}")
        sentences = [f"Reached the answer: {', '.join(counts)}."] if counts else []
        if probe.steps not in rolled_out and probe.trials:
            sentences.append(f"Its own answer is {'right' if probe.successes else 'wrong'}.")
        notes[probe.steps] = " ".join(sentences)
    return notes


def _count(probe: Probe) -> str:
    unknown = f" ({probe.unknown} more unknown)" if probe.unknown else ""
    return f"{probe.successes} of {probe.trials}{unknown}"


def cost(trace: LabellerTrace, settings: Settings) -> Cost:
    steps, request = len(trace.positions), request_for(trace, settings)
    if settings.every_step:
        rollouts = (1 + steps) * settings.full_count
        return cost_of_rollouts(trace, request, 1 + steps, rollouts, rollouts)
    probes, limit = 1 + steps.bit_length(), settings.rollouts or _MOST
    # A glance at each prefix, and then the rounds that settle one.
    glances, last = probes * min(_GLANCE, limit), min(_FEWEST_FAILURES, limit)
    requests = (probes + glances) // 2 + (last - 1).bit_length()
    return cost_of_rollouts(
        trace, request, requests, glances + last - 1, probes * settings.full_count
    )


LABELLER = Labeller(
    "Rollouts",
    "A model continues the trace from each step. The first error is the step after which it no "
    "longer reaches the right answer.",
    "value",
    Settings,
    label,
    cost,
    can_read=lambda text: bool(final_answer(text)),
    reads="guess",
    abstentions={
        "no_majority": "no reference answer, and no majority among the samples",
        "unsure": "the model reaches the answer too seldom to tell an error from bad luck",
    },
)
