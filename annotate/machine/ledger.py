"""The database, as a pre-label job's event loop sees it.

All queries run in one thread. Results that arrive close together share a commit, so a model with
many requests in flight does not wait for a disk write each.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from threading import Lock
from typing import Any, NamedTuple, TypeVar

import msgspec
from django.db import connection
from django.db.models import F

from annotate.db import insert, writing
from annotate.jobs.shift import Shift, ShiftOverError
from annotate.labelling import ranking
from annotate.machine.tally import Tally
from annotate.models import Batch, Job, StoredReply, Suggestion, SuggestionRun
from inference.backends.protocol import Reply, Sample
from inference.labellers.protocol import DISPUTED, PASSING_ABSTENTIONS, Finding
from inference.labellers.running import Outcome
from inference.sampling import Budget

T = TypeVar("T")

_GATHER_SECONDS = 0.02


class Item(NamedTuple):
    batch: Batch
    trace_id: int


class Ledger:
    def __init__(self, shift: Shift, run: SuggestionRun | None) -> None:
        self.budget = Budget(shift.job.token_budget, shift.job.tokens)
        self._shift, self._run, self._project_id = shift, run, shift.job.project_id
        self._thread = ThreadPoolExecutor(1)
        self._waiting = Lock()
        self._replies: list[tuple[StoredReply, int]] = []
        self._outcomes: list[tuple[Item, Outcome]] = []
        self._tokens_stored = shift.job.tokens
        self._others_tokens = 0

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        try:
            yield
        finally:
            try:
                with suppress(ShiftOverError):
                    await self.query(self._commit)
            finally:
                await self.query(lambda: connection.close())
                self._thread.shutdown()

    async def query(self, function: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, function, *arguments)

    async def load(self, key: str) -> dict[int, Sample]:
        stored = StoredReply.objects.filter(project=self._project_id, key=key).order_by("-pk")
        replies = await self.query(lambda: list(stored.values_list("first_index", "samples")))
        return {
            index: sample
            for first, samples in replies
            for index, sample in enumerate(msgspec.convert(samples, list[Sample]), first)
        }

    async def keep(self, key: str, first_index: int, reply: Reply) -> None:
        samples = msgspec.to_builtins(reply.samples)
        row = StoredReply(
            project_id=self._project_id, key=key, first_index=first_index, samples=samples
        )
        with self._waiting:
            self._replies.append((row, reply.tokens))
        await self._committed()
        # Other workers on this job spend the same budget.
        with self._waiting:
            self.budget.spent += self._others_tokens
            self._others_tokens = 0

    async def deliver(self, item: Item, outcome: Outcome) -> None:
        with self._waiting:
            self._outcomes.append((item, outcome))
        await self._committed()

    async def _committed(self) -> None:
        await asyncio.sleep(_GATHER_SECONDS)
        await self.query(self._commit)

    def _commit(self) -> None:
        with self._waiting:
            replies, self._replies = self._replies, []
            outcomes, self._outcomes = self._outcomes, []
        if replies:
            self._store_replies(replies)
        if outcomes:
            with self._shift.committing() as job:
                self._store_outcomes(job, outcomes)

    def _store_replies(self, replies: list[tuple[StoredReply, int]]) -> None:
        """These are paid for, so they are kept even by an attempt that has lost its batches."""
        job, spent = Job.objects.filter(pk=self._shift.job.pk), sum(n for _, n in replies)
        with writing():
            job.update(tokens=F("tokens") + spent)
            StoredReply.objects.bulk_create([row for row, _ in replies], ignore_conflicts=True)
            total = job.values_list("tokens", flat=True).get()
        with self._waiting:
            self._others_tokens += total - spent - self._tokens_stored
        self._tokens_stored = total

    def _store_outcomes(self, job: Job, outcomes: list[tuple[Item, Outcome]]) -> None:
        tally = msgspec.convert(job.result, Tally)
        finished = defaultdict(set)
        for item, outcome in outcomes:
            tally.count(outcome)
            finished[item.batch].add(item.trace_id)
        for batch, trace_ids in finished.items():
            self._shift.finish(batch, trace_ids)
        findings = {item.trace_id: each for item, each in outcomes if isinstance(each, Finding)}
        if self._run:
            _store_findings(self._run, findings)
        else:
            tally.findings |= {str(trace_id): each for trace_id, each in findings.items()}
        job.done, job.result = job.done + len(outcomes), msgspec.to_builtins(tally)


def _store_findings(run: SuggestionRun, findings: dict[int, Finding]) -> None:
    # Two jobs can work for one run. They, and imports, take turns here.
    run.project.lock()
    stored = set(run.suggestions.filter(trace__in=findings).values_list("trace", flat=True))
    rows = [
        {
            "trace_id": trace_id,
            "run_id": run.pk,
            "abstention": finding.abstention,
            "ratings": finding.ratings,
            "scores": finding.scores,
            "raw_evidence": finding.evidence,
            "transcripts": finding.transcripts or None,
        }
        for trace_id, finding in findings.items()
        if trace_id not in stored and finding.abstention not in PASSING_ABSTENTIONS
    ]
    insert(Suggestion, rows)
    disputed = [pk for pk, finding in findings.items() if finding.abstention == DISPUTED]
    ranking.move_to_front(run.project, disputed)
