"""What two simulated researchers keep doing while a site is put through faults.

In project `p` one imports, undoes imports, pre-labels and changes the order. In `q` the other
audits and accepts, by hand and to a target in turn, and takes each acceptance back.
"""

import re
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count, cycle
from typing import Any

from tests.support.harness.crowd import Crowd
from tests.support.harness.deployment import Deployment
from tests.support.harness.processes import RefusedError
from tests.support.harness.promises import MAX_ERROR, faults_of_acceptance, records_in
from tests.support.harness.workload import scored_lines

# An undo takes two transactions for one of these.
_KEPT_TRACES, _UNDONE_TRACES = 50, 250
_RUN, _PAUSE_SECONDS, _TURNS_AN_ORDER = 20, 2, 2
# With more jobs than this unfinished, the workers have enough to do.
_MOST_JOBS = 12
_INJECTED_CAUSES = re.compile(
    "worker died|disk|database does not answer|model server", re.IGNORECASE
)
_ORDERS = ("errors", "sequential", "uncertain")


@dataclass
class Researcher:
    running: Deployment
    # It sends their requests, and counts the failures.
    crowd: Crowd
    is_over: threading.Event = field(default_factory=threading.Event)
    did: Counter[str] = field(default_factory=Counter)

    def ask(self, method: str, path: str, payload: object = None) -> Any:
        return self.crowd.insist(method, path, self.running.site.token, payload)

    def configure(self, **settings: object) -> None:
        self.ask("PATCH", f"projects/{self.crowd.project}/", {"settings": settings})

    def resume_failed_jobs(self) -> None:
        """A job fails if five faults in a row hit it. It must then name one as its cause."""
        failed = self.running.rows("SELECT id, cause FROM annotate_job WHERE state = 'failed'")
        for job in (job for job, cause in failed if _INJECTED_CAUSES.search(cause)):
            with suppress(RefusedError):  # the first reply was lost
                self.ask("POST", f"jobs/{job}/resume/", {})
            self.did["resumed jobs"] += 1


@dataclass
class Importer(Researcher):
    first_trace: int = 0
    # What the site acknowledged: jobs, the traces of the imports that stay, and the other imports.
    jobs: list[Any] = field(default_factory=list)
    kept: list[int] = field(default_factory=list)
    undone: list[int] = field(default_factory=list)

    def work(self) -> None:
        """Some imports are undone once they have ended, and some while they run."""
        starts, orders = count(self.first_trace, _KEPT_TRACES + _UNDONE_TRACES), cycle(_ORDERS)
        mistake: tuple[Any, list[int]] | None = None
        for turn, start in enumerate(starts):
            if mistake and self.ask("GET", f"jobs/{mistake[0]['id']}/")["done"]:
                mistake = self._undo(mistake[1])
            mistake = mistake or self._upload(range(start, start + _UNDONE_TRACES), 10)
            kept = range(start + _UNDONE_TRACES, start + _UNDONE_TRACES + _KEPT_TRACES)
            self._upload(kept)
            self.kept += kept
            run = {"method": "judge", "server": "slow", "limit": _RUN, "where": {"import": 1}}
            self.jobs.append(self.ask("POST", "projects/p/prelabel/", run))
            if turn % _TURNS_AN_ORDER == 0:
                self.configure(order=next(orders))
                self.did["changes of order"] += 1
            while not self.is_over.wait(_PAUSE_SECONDS) and self._backlog() > _MOST_JOBS:
                pass
            if self.is_over.is_set():
                self._undo(mistake[1])
                return

    def _backlog(self) -> int:
        return sum(not each["ended_at"] for each in self.ask("GET", "projects/p/jobs/")["jobs"])

    def _upload(self, numbers: range, labelled_every: int = 0) -> tuple[Any, list[int]]:
        """Return its job and its imports. It has several if a reply was lost."""
        before, content = max(self._latest()), b"".join(scored_lines(numbers, labelled_every))
        self.jobs.append(self.ask("POST", "projects/p/imports/?background=true", content))
        return self.jobs[-1], [number for number in self._latest() if number > before]

    def _latest(self) -> list[int]:
        return [each["import"] for each in self.ask("GET", "projects/p/imports/")["imports"]]

    def _undo(self, imports: list[int]) -> None:
        for number in imports:
            route = f"projects/p/imports/{number}/undo/"
            self.jobs.append(self.ask("POST", route, {"background": True}))
            self.did["undone imports"] += bool(self.jobs[-1]["result"]["traces"])
        self.undone += imports


@dataclass
class Auditor(Researcher):
    broken_promises: list[str] = field(default_factory=list)
    # When it gives up waiting for an audit.
    deadline: float = float("inf")

    def work(self) -> None:
        """It does one of each kind at least, and leaves its last acceptance standing."""
        for number in count(1):
            kind = "acceptances by hand" if number % 2 else "acceptances to a target"
            if (accepted := self._accept(by_hand=number % 2 == 1)) is None:
                self.broken_promises.append(f"One of the {kind} never ended.")
                return
            self.did[kind] += bool(accepted["let_through"])
            if self.is_over.is_set() and number >= 2:
                return
            if accepted["let_through"]:
                self._take_back(accepted)

    def _accept(self, *, by_hand: bool) -> Any:
        """It exports all the while, so that it would see an acceptance that was half written."""
        before = [each["id"] for each in self._acceptances()]
        if by_hand:
            # Each audit of the same traces has less of the risk, and so must be larger.
            size = 16 + 4 * len(before).bit_length()
            terms = {"source": "combined", "max_error": MAX_ERROR, "audit": size, "again": True}
            self._once_allowed(lambda: self.ask("POST", "projects/q/acceptances/", terms))
        else:
            self.configure(target_error=MAX_ERROR)
        has_ended = False
        while time.monotonic() < self.deadline:
            began = time.monotonic()
            exported, latest = self._exported(), self._acceptances()[:1]
            report = next((each for each in latest if each["id"] not in before), None)
            if has_ended or any("accepted" in each for each in exported):
                self.broken_promises += faults_of_acceptance(self.running, report, exported)
                return report
            has_ended = bool(report and (report["let_through"] or (by_hand and report["ended_at"])))
            self.resume_failed_jobs()
            if not has_ended:  # a large export must leave the cores to the site
                time.sleep(min(1 + time.monotonic() - began, 2 * _PAUSE_SECONDS))
        return None

    def _take_back(self, report: Any) -> None:
        with suppress(RefusedError):  # the first reply was lost
            self.ask("POST", f"projects/q/acceptances/{report['id']}/change/", {"action": "undo"})
        if any("accepted" in each for each in self._exported()):
            self.broken_promises.append(f"Acceptance {report['id']} is undone, but still exported.")

    def _once_allowed(self, request: Callable[[], Any]) -> None:
        """An audit is refused while the queue is being counted again."""
        while time.monotonic() < self.deadline:
            try:
                request()
                return
            except RefusedError as error:
                if "still updating the queue" not in str(error):
                    raise
                time.sleep(0.5)

    def _acceptances(self) -> list[Any]:
        return list(self.ask("GET", "projects/q/acceptances/")["acceptances"])

    def _exported(self) -> list[Any]:
        reply = self.crowd.reply_to("GET", "projects/q/exports/traces/", self.running.site.token)
        return records_in(reply.body)
