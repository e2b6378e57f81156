"""Grow solutions a step at a time under a reward model, and compare that with best-of-N."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct
from msgspec.structs import replace

from inference.backends.protocol import Reply, Request, Sample
from inference.errors import TooLongError
from inference.final_answer import final_answer
from inference.grading.quick import Verdict
from inference.labellers.probes import INSTRUCTION, graded
from inference.labellers.protocol import REPLY_TOKENS, Resources
from inference.reward.protocol import Aggregation, RewardTrace, Scores, reward_of
from inference.sampling import MemoryStore, Sampler

Score = Callable[[Sequence[RewardTrace]], Awaitable[list[Scores]]]


class SearchSettings(Struct, forbid_unknown_fields=True):
    width: Annotated[int, Meta(ge=1, le=64, title="Prefixes to keep")] = 2
    branches: Annotated[int, Meta(ge=1, le=64, title="Next steps to draw for each prefix")] = 4
    floor: Annotated[float, Meta(ge=0, le=1, title="Lowest score that a step may have")] = 0.0
    tries: Annotated[int, Meta(ge=1, le=64, title="Most draws while no step reaches the floor")] = 4
    max_steps: Annotated[int, Meta(ge=1, le=1000, title="Most steps in a search")] = 40
    step_tokens: Annotated[int, Meta(ge=1, le=131_072, title="Longest step, in tokens")] = 4096
    max_tokens: Annotated[int, Meta(ge=1, le=131_072, title="Longest solution, in tokens")] = (
        REPLY_TOKENS
    )
    step_ends_at: Annotated[
        Literal["blank_line", "line"],
        Meta(
            title="Where a step ends",
            description="A project that splits by lines or sentences defaults to line.",
        ),
    ] = "blank_line"
    temperature: Annotated[float, Meta(gt=0, le=2, title="Temperature")] = 0.8
    top_p: Annotated[float, Meta(gt=0, le=1, title="Top p")] = 1.0
    seed: Annotated[int, Meta(ge=0, lt=2**31, title="Seed")] = 0
    instruction: Annotated[
        str, Meta(max_length=20_000, title="The text that follows the problem")
    ] = INSTRUCTION

    @property
    def separator(self) -> str:
        return "\n" if self.step_ends_at == "line" else "\n\n"

    def request(self, problem: str) -> Request:
        prompt = f"{problem.strip()}\n\n{self.instruction}".strip()
        return Request(prompt, "", 1, self.max_tokens, self.temperature, self.top_p, self.seed)


@dataclass
class SearchPath:
    """A prefix or a solution. `alternatives` has, for each step, the others drawn in its place."""

    steps: tuple[str, ...] = ()
    alternatives: tuple[tuple[str, ...], ...] = ()
    scores: list[float] = field(default_factory=list)
    reward: float = 0.0
    is_finished: bool = False
    # The server does not say whether the model ended here, or only began another step.
    may_be_finished: bool = False

    @property
    def answer(self) -> str | None:
        text = "\n\n".join(self.steps)
        is_thinking = text.count("<think>") > text.count("</think>")
        return None if is_thinking else final_answer(text.rpartition("</think>")[2])


def best_of(solutions: Iterable[SearchPath]) -> SearchPath | None:
    """Prefer a solution with an answer, since most aggregations reward one that stops short."""
    return max(solutions, key=lambda p: (bool(p.answer), p.is_finished, p.reward), default=None)


@dataclass(frozen=True)
class PathScorer:
    score: Score
    aggregation: Aggregation

    async def scored(self, problem: str, paths: Sequence[SearchPath]) -> list[SearchPath]:
        """Score these paths, and return those that the model could read to their end."""
        traces, readable = [RewardTrace(problem, each.steps) for each in paths], []
        for path, trace, scores in zip(paths, traces, await self.score(traces), strict=True):
            if (reward := reward_of(trace, scores, self.aggregation)) is not None:
                path.scores, path.reward = scores.sound.tolist(), reward
                readable.append(path)
        return readable


@dataclass(frozen=True)
class BeamSearch:
    """With a floor, it also draws a step again that the reward model will not pass."""

    problem: str
    settings: SearchSettings
    sampler: Sampler
    scorer: PathScorer
    tokens_in: Callable[[str], float]

    async def best(self) -> SearchPath | None:
        """Return the best solution that was finished. One that met any limit was not."""
        live, solutions = [SearchPath()], list[SearchPath]()
        for _ in range(self.settings.max_steps):
            children = await asyncio.gather(*map(self._children, live))
            grown = sorted((c for each in children for c in each), key=lambda c: -c.reward)
            solutions += [p for p in grown if p.is_finished or (p.may_be_finished and p.answer)]
            candidates = [each for each in grown if not each.is_finished or each.answer]
            live = [each for each in candidates[: self.settings.width] if not each.is_finished]
            if not live:
                break
        return best_of(solutions)

    async def _children(self, parent: SearchPath) -> list[SearchPath]:
        """If no try reaches the floor, the search goes on with the best that there was."""
        settings, children = self.settings, list[SearchPath]()
        at_once = settings.branches * (1 if parent.steps else settings.width)
        for tries in range(1, settings.tries + 1):
            known = {(each.steps, each.is_finished) for each in children}
            samples = (await self._next_steps(parent, tries * at_once))[-at_once:]
            made = filter(
                self._is_short_enough, filter(None, (_continued(parent, s) for s in samples))
            )
            distinct = {(each.steps, each.is_finished): each for each in made}
            new = [each for key, each in distinct.items() if key not in known]
            children += await self.scorer.scored(self.problem, new)
            passing = [each for each in children if each.scores[-1] >= settings.floor]
            if any(each.steps != parent.steps or each.answer for each in passing):
                break
        _note_alternatives(parent, children)
        return passing or children

    def _is_short_enough(self, path: SearchPath) -> bool:
        return self.tokens_in("".join(path.steps)) <= self.settings.max_tokens

    async def _next_steps(self, parent: SearchPath, count: int) -> list[Sample]:
        settings = self.settings
        prefix = "".join(step + settings.separator for step in parent.steps)
        request = replace(
            settings.request(self.problem), prefix=prefix, n=count, stop=settings.separator
        )
        longest = min(settings.step_tokens, settings.max_tokens)
        try:
            return await self.sampler.draw(replace(request, max_tokens=longest))
        except TooLongError:
            if not parent.steps:
                raise
            return []


def _continued(parent: SearchPath, sample: Sample) -> SearchPath | None:
    """A solution ends where the model does or, if the server keeps that to itself, adds nothing."""
    if sample.is_cut_off:
        return None
    if step := sample.text.strip():
        steps = (*parent.steps, step)
        return SearchPath(
            steps, is_finished=bool(sample.is_last), may_be_finished=sample.is_last is None
        )
    has_ended = parent.steps and sample.is_last is not False
    return SearchPath(parent.steps, is_finished=True) if has_ended else None


def _note_alternatives(parent: SearchPath, children: Sequence[SearchPath]) -> None:
    longer = [each for each in children if each.steps != parent.steps]
    drawn = dict.fromkeys(each.steps[-1] for each in longer)
    for each in children:
        each.alternatives = parent.alternatives
    for each in longer:
        each.alternatives += (tuple(step for step in drawn if step != each.steps[-1]),)


# Best-of-N with the tokens that the search took


_MOST_SAMPLES = 1024


class TokenCounter(MemoryStore):
    """Counts the tokens of all that is sampled into it."""

    def __init__(self) -> None:
        super().__init__()
        self.written = self.read = self._characters = 0

    async def keep(self, key: str, first_index: int, reply: Reply) -> None:
        self.written += reply.written
        self.read += reply.tokens - reply.written
        self._characters += sum(len(each.text) for each in reply.samples)
        await super().keep(key, first_index, reply)

    def tokens_in(self, text: str) -> float:
        """Servers count a reply's tokens, and not each sample's."""
        return len(text) * self.written / max(self._characters, 1)


class MethodOutcome(NamedTuple):
    """`outcome` is None where there is no reference answer."""

    path: SearchPath | None
    outcome: Verdict | None
    written: int
    read: int


class SearchComparison(NamedTuple):
    search: MethodOutcome
    best_of_n: MethodOutcome | None
    samples: int


async def compare_with_best_of_n(
    problem: str,
    reference: str | None,
    settings: SearchSettings,
    resources: Resources,
    scorer: PathScorer,
    *,
    compares: bool,
) -> SearchComparison:
    async def outcome_of(path: SearchPath | None, counter: TokenCounter) -> MethodOutcome:
        answer = path.answer if path else None
        outcome = await graded(resources.grader, answer, reference) if reference else None
        return MethodOutcome(path, outcome, counter.written, counter.read)

    search_tokens, sample_tokens = TokenCounter(), TokenCounter()
    sampler = resources.sampler.with_store(search_tokens)
    found = await BeamSearch(problem, settings, sampler, scorer, search_tokens.tokens_in).best()
    if not (compares and reference):
        return SearchComparison(await outcome_of(found, search_tokens), None, 0)
    sampler = resources.sampler.with_store(sample_tokens)
    paths, count = await _whole_solutions(
        problem, settings, sampler, sample_tokens, search_tokens.written
    )
    best = best_of(await scorer.scored(problem, paths))
    return SearchComparison(
        await outcome_of(found, search_tokens), await outcome_of(best, sample_tokens), count
    )


async def _whole_solutions(
    problem: str, settings: SearchSettings, sampler: Sampler, counter: TokenCounter, tokens: int
) -> tuple[list[SearchPath], int]:
    """Sample until at least `tokens` are written, so that any difference favours best-of-N."""
    count = 1
    while True:
        samples = await sampler.draw(replace(settings.request(problem), n=count))
        if counter.written >= tokens or count == _MOST_SAMPLES:
            break
        # Half of what seems to fit, for the next ones may be longer.
        seem_to_fit = (tokens - counter.written) * count // max(counter.written, 1)
        count = min(count + max(1, seem_to_fit // 2), _MOST_SAMPLES)
    finished = dict.fromkeys(each.text for each in samples if not each.is_cut_off)
    split = (map(str.strip, text.split(settings.separator)) for text in finished)
    return [SearchPath(tuple(filter(None, steps)), is_finished=True) for steps in split], count
