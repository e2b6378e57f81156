"""Solve a problem by beam search, and then by best-of-N with the tokens that the search took."""

from typing import NamedTuple

from msgspec.structs import replace

from inference.backends.protocol import Reply
from inference.grading import Verdict
from inference.labellers.probing import graded
from inference.labellers.protocol import Tools
from inference.sampling import MemoryStore, Sampler
from inference.search.beams import BeamSearch, Critic, Path, Settings, best_of

_MOST_SAMPLES = 1024


class Meter(MemoryStore):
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


class Entry(NamedTuple):
    """`outcome` is None where there is no reference answer."""

    path: Path | None
    outcome: Verdict | None
    written: int
    read: int


class Contest(NamedTuple):
    search: Entry
    best_of_n: Entry | None
    samples: int


async def contest(
    problem: str,
    reference: str | None,
    settings: Settings,
    tools: Tools,
    critic: Critic,
    *,
    compares: bool,
) -> Contest:
    async def entry(path: Path | None, meter: Meter) -> Entry:
        answer = path.answer if path else None
        outcome = await graded(tools.grader, answer, reference) if reference else None
        return Entry(path, outcome, meter.written, meter.read)

    searching, sampling = Meter(), Meter()
    sampler = tools.sampler.keeping_in(searching)
    found = await BeamSearch(problem, settings, sampler, critic, searching.tokens_in).best()
    if not (compares and reference):
        return Contest(await entry(found, searching), None, 0)
    sampler = tools.sampler.keeping_in(sampling)
    paths, count = await _whole_solutions(problem, settings, sampler, sampling, searching.written)
    best = best_of(await critic.appraised(problem, paths))
    return Contest(await entry(found, searching), await entry(best, sampling), count)


async def _whole_solutions(
    problem: str, settings: Settings, sampler: Sampler, meter: Meter, tokens: int
) -> tuple[list[Path], int]:
    """Sample until at least `tokens` are written, so that any difference favours best-of-N."""
    count = 1
    while True:
        samples = await sampler.draw(replace(settings.request(problem), n=count))
        if meter.written >= tokens or count == _MOST_SAMPLES:
            break
        # Half of what seems to fit, for the next ones may be longer.
        seem_to_fit = (tokens - meter.written) * count // max(meter.written, 1)
        count = min(count + max(1, seem_to_fit // 2), _MOST_SAMPLES)
    finished = dict.fromkeys(each.text for each in samples if not each.is_cut_off)
    split = (map(str.strip, text.split(settings.separator)) for text in finished)
    return [Path(tuple(filter(None, steps)), is_finished=True) for steps in split], count
