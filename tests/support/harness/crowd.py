"""Simulated annotators, and the check of what they were told against what was kept."""

import json
import re
import secrets
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.client import HTTPException
from pathlib import Path
from random import Random
from statistics import quantiles
from typing import Any, NamedTuple

from tests.support.harness.processes import RefusedError, Reply, call
from tests.support.harness.workload import RATINGS

_RETRY_SECONDS, _PATIENCE_SECONDS = 0.3, 120
_TRACE_VIEW = re.compile(r'data-trace="(\w+)"[^>]* data-assignment="(\d+)"')


class Round(NamedTuple):
    """One trace, asked for and submitted. Its `mark` went in the annotation's comment."""

    trace_id: str
    mark: str
    seconds: float
    acknowledged_at: float


@dataclass
class Crowd:
    """Like the labelling screen, it sends a request again until the site has answered it."""

    port: int
    # What a person makes of the reply of `next/`.
    ratings_of: Callable[[Any], Sequence[int]] = lambda _: RATINGS
    project: str = "p"
    rounds: list[Round] = field(default_factory=list)
    # Each failed request's status, or the name of its exception.
    errors: list[str] = field(default_factory=list)
    # By token: the trace that each person is reading.
    held: dict[str, Any] = field(default_factory=dict)

    def label_one(self, token: str, due: float | None = None) -> None:
        """The clock runs from when it was `due`, so a stall counts against all that it delays."""
        began, mark = due or time.monotonic(), secrets.token_hex(8)
        if not (given := self.held.pop(token, None) or self._next(token)):
            if not due:
                raise RuntimeError("Nothing is left to label.")
            return
        work = {"ratings": self.ratings_of(given), "active_ms": 5000, "comment": mark}
        route = f"assignments/{given['assignment']}/submit/{'?next=true' if due else ''}"
        receipt = self.insist("POST", route, token, work)
        acknowledged_at = time.monotonic()
        if due and "queue" not in receipt:  # an older version's receipt holds no trace
            self.held[token] = receipt.get("next") or self._next(token)
        seconds = time.monotonic() - began
        self.rounds.append(Round(given["trace"]["id"], mark, seconds, acknowledged_at))

    def _next(self, token: str) -> Any:
        return self.insist("POST", f"projects/{self.project}/next/", token)

    def insist(self, method: str, path: str, token: str, payload: object = None) -> Any:
        reply = self.reply_to(method, path, token, payload)
        return reply.json() if reply.body else None

    def reply_to(self, method: str, path: str, token: str, payload: object = None) -> Reply:
        """A path with no slash at its start is the API's."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        path = path if path.startswith("/") else f"/api/v1/{path}"
        while time.monotonic() < deadline:
            try:
                return call(self.port, method, path, token, payload)
            except RefusedError as error:
                if error.status < 500:
                    raise
                self.errors.append(str(error.status))
            except (OSError, HTTPException) as error:
                self.errors.append(type(error).__name__)
            time.sleep(_RETRY_SECONDS)
        raise RuntimeError(f"{method} {path} was not answered in {_PATIENCE_SECONDS} s.")

    @contextmanager
    def at_work(self, tokens: Sequence[str], every: float) -> Iterator[None]:
        """Each holds a trace for `every` seconds, give or take a fifth, submits, and asks again."""
        is_over = threading.Event()

        def work(seed: int, token: str) -> None:
            rng = Random(seed)
            time.sleep(every * rng.random())
            self.held[token] = self._next(token)
            due = time.monotonic() + every
            while not is_over.wait(due - time.monotonic()):
                self.label_one(token, due)
                due += every * rng.uniform(0.8, 1.2)

        with ThreadPoolExecutor(len(tokens)) as pool:
            people = [pool.submit(work, *each) for each in enumerate(tokens)]
            try:
                yield
            finally:
                is_over.set()
        for person in people:
            person.result()

    def handed_out(self) -> list[str]:
        in_hand = (each["trace"]["id"] for each in self.held.values() if each)
        return [*in_hand, *(each.trace_id for each in self.rounds)]

    def most_on_one_trace(self) -> int:
        return max(Counter(self.handed_out()).values())


@dataclass
class ScreenCrowd(Crowd):
    """Sends what the labelling screen does: a draft, the submission, a fetch ahead and the tally.

    A round is timed to the end of the last, though a person would wait for none of them.
    """

    ahead: dict[str, Any] = field(default_factory=dict)

    def label_one(self, token: str, due: float | None = None) -> None:
        began, mark, given = due or time.monotonic(), secrets.token_hex(8), self.held[token]
        work = {"ratings": self.ratings_of(given), "active_ms": 5000, "comment": mark}
        for action in ("draft", "submit"):
            self.insist("POST", f"assignments/{given['assignment']}/{action}/", token, work)
        acknowledged_at, self.held[token] = time.monotonic(), self.ahead[token]
        self.ahead[token] = self._fetch(token, self.held[token])
        self.reply_to("GET", f"/projects/{self.project}/label/tally/", token)
        seconds = time.monotonic() - began
        self.rounds.append(Round(given["trace"]["id"], mark, seconds, acknowledged_at))

    def _next(self, token: str) -> Any:
        shown = self._fetch(token, None)
        self.ahead[token] = self._fetch(token, shown)
        return shown

    def _fetch(self, token: str, shown: Any) -> Any:
        asked = {"exclude": [shown["assignment"]], "prefetch": True} if shown else {}
        page = self.reply_to("POST", f"/projects/{self.project}/label/next/", token, asked)
        [(trace, assignment)] = _TRACE_VIEW.findall(page.body.decode())
        return {"assignment": int(assignment), "trace": {"id": trace}}


def percentile_ms(rounds: Iterable[Round], percent: int) -> float:
    return 1000 * quantiles((each.seconds for each in rounds), n=100)[percent - 1]


def not_kept_once(rounds: Iterable[Round], export: Path) -> list[Round]:
    """Return the rounds that a `traces` export lacks, holds twice, or holds on another trace."""
    with export.open() as lines:
        kept = Counter(
            (record["trace_id"], annotation.get("comment"))
            for record in map(json.loads, lines)
            for annotation in record.get("annotations", ())
        )
    return [each for each in rounds if kept[each.trace_id, each.mark] != 1]
