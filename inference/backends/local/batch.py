"""The rows that are being decoded together, one for each sample."""

from concurrent.futures import Future
from dataclasses import dataclass, field

import torch
from transformers import Cache

from inference.backends.local.cache import RowCache, new_cache
from inference.backends.local.inbox import settle
from inference.backends.local.model import Model
from inference.backends.local.sampling import Sampler, draw
from inference.backends.protocol import Reply, Request, Sample

# A long prompt is read in pieces, which bounds the memory and the wait for a cancellation.
_PREFILL_TOKENS = {"cpu": 256, "cuda": 4096}


@dataclass
class Job:
    """A request on its way to a reply. No row of it grows beyond `limit` tokens."""

    request: Request
    reply: Future[Reply]
    prompt: list[int]
    limit: int
    started: int = 0
    generated: int = 0
    samples: dict[int, Sample] = field(default_factory=dict)

    def finish(self, index: int, sample: Sample) -> None:
        self.samples[index] = sample
        if len(self.samples) == self.request.n:
            samples = [self.samples[i] for i in range(self.request.n)]
            settle(self.reply, Reply(samples, len(self.prompt) + self.generated, self.generated))


@dataclass
class Row:
    """Its last token has been drawn, but is not yet in the cache."""

    job: Job
    index: int
    sampler: Sampler
    tokens: list[int] = field(default_factory=list)

    @property
    def length(self) -> int:
        return len(self.job.prompt) + len(self.tokens)

    @property
    def is_live(self) -> bool:
        return self.index not in self.job.samples and not self.job.reply.done()


class Batch:
    def __init__(self, model: Model) -> None:
        self._model = model
        self.clear()

    def clear(self) -> None:
        self.rows: list[Row] = []
        self._cache = new_cache(self._model.network.config)

    @property
    def can_mix_requests(self) -> bool:
        return isinstance(self._cache, RowCache)

    def start(self, job: Job, count: int) -> None:
        """Read the job's prompt once, and begin `count` rows from it."""
        cache = new_cache(self._model.network.config)
        size = _PREFILL_TOKENS[self._model.device.type]
        for start in range(0, len(job.prompt), size):
            if job.reply.done():
                return
            piece = job.prompt[start : start + size]
            logits = self._model.next_logits([piece], [start + len(piece)], cache)
        rows = [self._new_row(job, job.started + i) for i in range(count)]
        self._advance(rows, logits.repeat(count, 1))
        self._keep(cache, [0] * count, len(job.prompt))
        if self.rows and isinstance(self._cache, RowCache) and isinstance(cache, RowCache):
            self._cache.extend(cache)
        else:
            self._cache = cache
        self.rows += rows
        job.started += count

    def step(self) -> None:
        tokens, lengths = [row.tokens[-1:] for row in self.rows], [row.length for row in self.rows]
        self._advance(self.rows, self._model.next_logits(tokens, lengths, self._cache))

    def drop_finished(self) -> None:
        live = [i for i, row in enumerate(self.rows) if row.is_live]
        if len(live) == len(self.rows):
            return
        self.rows = [self.rows[i] for i in live]
        if live:
            self._keep(self._cache, live, max(row.length for row in self.rows) - 1)
        else:
            self.clear()

    def _new_row(self, job: Job, index: int) -> Row:
        request = job.request
        generator = torch.Generator(self._model.device).manual_seed((request.seed + index) % 2**64)
        return Row(job, index, Sampler(request.temperature, request.top_p, generator))

    def _advance(self, rows: list[Row], logits: torch.Tensor) -> None:
        for row, token in zip(rows, draw(logits, [row.sampler for row in rows]), strict=True):
            row.tokens.append(token)
            row.job.generated += 1
            if sample := self._finished(row, has_ended=token in self._model.end_tokens):
                row.job.finish(row.index, sample)

    def _finished(self, row: Row, *, has_ended: bool) -> Sample | None:
        job, decode, stop = row.job, self._model.decode, row.job.request.stop
        if has_ended:
            return Sample(decode(job.prompt, row.tokens[:-1]), is_last=True if stop else None)
        # A token is at least a byte, so the stop lies within this many of the last.
        if stop and stop in decode([], row.tokens[-len(stop.encode()) :]):
            return Sample(decode(job.prompt, row.tokens).partition(stop)[0], is_last=False)
        return Sample(decode(job.prompt, row.tokens), True) if row.length >= job.limit else None

    def _keep(self, cache: Cache, rows: list[int], width: int) -> None:
        indices = torch.tensor(rows, device=self._model.device)
        if isinstance(cache, RowCache):
            cache.keep(indices, width)
        else:
            cache.reorder_cache(indices)  # type: ignore[arg-type]
