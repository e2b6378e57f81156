"""Run beam search over problems, count how it does, and save its solutions as traces."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import IO, Any, Self

import msgspec
import numpy as np
from django.db import connection
from msgspec import Struct

from annotate.db import write_transaction
from annotate.errors import InvalidError
from annotate.formats import native_format
from annotate.formats.json_values import convert
from annotate.formats.records import Json, References, SourceFields, Step, TraceRecord
from annotate.imports.importer import Importer, new_import
from annotate.models import Project
from annotate.prelabels.job import note_failure
from annotate.reward_models import hard_negatives
from inference.backends.protocol import ModelSpec
from inference.concurrency import process_all
from inference.errors import ModelError, RequestError
from inference.labellers.runner import open_resources
from inference.reward.loader import RewardModel
from inference.reward.protocol import RewardTrace, Scores
from inference.sampling import Budget, BudgetSpentError, MemoryStore
from inference.search import (
    MethodOutcome,
    PathScorer,
    SearchComparison,
    SearchPath,
    SearchSettings,
    compare_with_best_of_n,
)
from training.bootstrap import Estimate, gain_of, share_of
from training.splits import problem_digest

_LIKELY_STEP_TOKENS, _LIKELY_STEPS = 400, 8
_TITLE = "Beam search"


class SearchProblem(Struct):
    problem: str
    answer: str | None
    id: str | int | None = None
    has_images: bool = False


def problems_of(project: Project, split: str | None, limit: int | None) -> list[SearchProblem]:
    problems = project.problems.filter(**{"split": split} if split else {}).order_by("pk")
    rows = problems.values_list("text", "answer", "images")[:limit]
    return [SearchProblem(text, answer, None, bool(images)) for text, answer, images in rows]


def problems_in(records: Iterable[TraceRecord], limit: int | None) -> list[SearchProblem]:
    """Each problem counts once, however many traces it has."""
    distinct: dict[str, SearchProblem] = {}
    for each in records:
        answer, name = each.references.answer, each.seen[0].id
        problem = SearchProblem(each.problem, answer, name, bool(each.images))
        distinct.setdefault(problem_digest(each.problem), problem)
    return list(distinct.values())[:limit]


def check_problems(problems: Sequence[SearchProblem], adds: str | None) -> None:
    if not problems:
        raise InvalidError("There is no problem to solve.")
    if count := sum(each.has_images for each in problems):
        raise InvalidError(
            f"A search sends text alone, and {count:,} of these problems have images. "
            "Search on a file of the others."
        )
    if adds == "wrong" and not any(each.answer for each in problems):
        raise InvalidError("--add wrong needs reference answers, and no problem has one.")


def settings_for(given: dict[str, Any], project: Project | None) -> SearchSettings:
    """Steps end as the project's do. A floor with no width or branches guards a single solution."""
    defaults: dict[str, Any] = {}
    if project and project.splitting in ("lines", "sentences"):
        defaults["step_ends_at"] = "line"
    if "floor" in given and not given.keys() & {"width", "branches"}:
        defaults |= {"width": 1, "branches": 1}
    return convert(defaults | given, SearchSettings)


@dataclass
class MethodResult:
    """How one method has done. Tokens are `written` by the policy, or `read` as its prompts."""

    is_right: list[bool] = field(default_factory=list)
    unfinished: int = 0
    written: int = 0
    read: int = 0

    def count(self, result: MethodOutcome) -> None:
        self.is_right += [result.outcome == "right"] if result.outcome else []
        self.unfinished += result.path is None or bool(result.outcome and not result.path.answer)
        self.written, self.read = self.written + result.written, self.read + result.read

    @property
    def accuracy(self) -> Estimate | None:
        return share_of(np.array(self.is_right, float)) if self.is_right else None


@dataclass
class SearchTally:
    search: MethodResult = field(default_factory=MethodResult)
    best_of_n: MethodResult = field(default_factory=MethodResult)
    problems: int = 0
    samples: int = 0
    failures: dict[str, int] = field(default_factory=dict)
    stopped_by: str = ""

    def count(self, outcome: SearchComparison | RequestError) -> None:
        if isinstance(outcome, RequestError):
            note_failure(self.failures, outcome)
            return
        self.problems, self.samples = self.problems + 1, self.samples + outcome.samples
        self.search.count(outcome.search)
        if outcome.best_of_n:
            self.best_of_n.count(outcome.best_of_n)

    @property
    def gain(self) -> Estimate | None:
        """The search's accuracy less that of best-of-N, paired by problem."""
        if not self.best_of_n.is_right:
            return None
        return gain_of(*(np.array(each.is_right, float) for each in (self.search, self.best_of_n)))


class SolutionWriter:
    """Keeps each solution as it is found, so that a search which is cut off loses none."""

    def __init__(
        self, meta: Json, file: IO[bytes] | None, project: Project | None, adds: str | None
    ) -> None:
        self._meta, self._file, self._adds = meta, file, adds
        self._project, self.held_out = project, 0
        self._importer: Importer | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._importer:
            with write_transaction():
                self._importer.finish()

    @property
    def added(self) -> int:
        return self._importer.report.added if self._importer else 0

    def keep(self, problem: SearchProblem, found: MethodOutcome) -> None:
        if (path := found.path) is None:
            return
        # The scores go in meta, and not in a suggestion, so that annotators do not see them.
        scores = {"reward": path.reward, "scores": [round(each, 4) for each in path.scores]}
        trace = TraceRecord(
            problem.problem,
            list(_steps_of(path)),
            References(problem.answer),
            seen=[SourceFields(problem.id, self._meta | scores)],
            outcome=found.outcome,
        )
        if self._file:
            self._file.write(msgspec.json.encode(native_format.write(trace)) + b"\n")
            self._file.flush()
        if self._project and self._adds in ("all", found.outcome or "all"):
            if not hard_negatives.for_training(self._project, [trace]):
                self.held_out += 1
                return
            self._importer = self._importer or Importer(new_import(self._project, _TITLE, None))
            with write_transaction():
                self._importer.store([trace])


def _steps_of(path: SearchPath) -> Iterator[Step]:
    is_thinking = False
    for text, others in zip(path.steps, path.alternatives, strict=True):
        is_thinking = is_thinking or "<think>" in text
        yield Step(text, "thinking" if is_thinking else "reasoning", others)
        is_thinking = is_thinking and "</think>" not in text


@dataclass
class Search:
    spec: ModelSpec
    settings: SearchSettings
    model: RewardModel
    budget: Budget
    compares: bool

    def run(
        self, problems: Iterable[SearchProblem], writer: SolutionWriter, advance: Callable[[], None]
    ) -> SearchTally:
        """A search that has to stop, after finishing some problems, says why in the tally."""
        tally = SearchTally()

        def deliver(problem: SearchProblem, outcome: SearchComparison | RequestError) -> None:
            tally.count(outcome)
            if isinstance(outcome, SearchComparison):
                writer.keep(problem, outcome.search)
            advance()

        try:
            asyncio.run(self._search_all(problems, deliver))
        except (ModelError, BudgetSpentError) as error:
            if not tally.problems:
                raise InvalidError(str(error)) from None
            tally.stopped_by = str(error)
        return tally

    async def _search_all(
        self,
        problems: Iterable[SearchProblem],
        deliver: Callable[[SearchProblem, SearchComparison | RequestError], None],
    ) -> None:
        """One thread scores, and another delivers, so that the policy is never kept waiting."""
        loop, settings = asyncio.get_running_loop(), self.settings
        likely_tokens = settings.width * settings.branches * _LIKELY_STEP_TOKENS * _LIKELY_STEPS

        async def score(prefixes: Sequence[RewardTrace]) -> list[Scores]:
            return await loop.run_in_executor(scoring, self.model.scorer.score, prefixes)

        async def keyed() -> AsyncIterator[tuple[SearchProblem, SearchProblem]]:
            for each in problems:
                yield each, each

        path_scorer = PathScorer(score, self.model.aggregation)
        with ThreadPoolExecutor(1) as scoring, ThreadPoolExecutor(1) as delivering:
            async with AsyncExitStack() as stack:
                stack.callback(delivering.submit, lambda: connection.close())
                resources = await stack.enter_async_context(
                    open_resources(self.spec, MemoryStore(), self.budget)
                )
                await process_all(
                    resources.model,
                    keyed(),
                    lambda p: compare_with_best_of_n(
                        p.problem,
                        p.answer,
                        settings,
                        resources,
                        path_scorer,
                        compares=self.compares,
                    ),
                    lambda _: likely_tokens,
                    lambda *done: loop.run_in_executor(delivering, deliver, *done),
                    "problem",
                )
