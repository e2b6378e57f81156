"""The labelling loop on a large project with three sources, on PostgreSQL.

python -m benchmarks.size [--traces 1000000] [--target] [--release VENV]
"""

import time
from argparse import ArgumentParser
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import fmean, median
from typing import Any

import psycopg

from tests.support.harness.crowd import Crowd, percentile_ms
from tests.support.harness.deployment import Deployment, deployment
from tests.support.harness.processes import free_port
from tests.support.harness.services import scratch_folder
from tests.support.harness.sites import Site
from tests.support.harness.workload import scored_lines, true_ratings

_SMALL, _HEAD = 10_000, 100
_UNSCORED = 1000
_PEOPLE, _EVERY_SECONDS, _WARM_UP, _ROUNDS = 10, 2, 50, 500
_PAGES = {"": "overview", "traces/": "trace browser"}
# How far each source's scores stray from the truth.
_NOISES = {"careful": 0.15, "hasty": 0.4, "careless": 1.0}
_HEAD_OF_QUEUE = f"""
    SELECT t.id, p.text FROM annotate_trace t JOIN annotate_problem p ON p.id = t.problem_id
    WHERE t.project_id = 1 AND t.annotations_needed > 0 ORDER BY t.rank LIMIT {_HEAD}"""


def fill(site: Site, traces: int) -> None:
    with (path := site.folder / "in.jsonl").open("wb") as file:
        # A target accepts all that has scores, and people must still have something to label.
        file.writelines(scored_lines(range(_UNSCORED, traces), noises=_NOISES))
        file.writelines(scored_lines(range(_UNSCORED), noises={}))
    if "auto_retrain" in site.run("project", "p", "--set", "order=errors", "--json").output:
        site.run("project", "p", "--set", "auto_retrain=false", "--set", "free_checks=false")
    run = site.imported(path, "p", traces)
    path.unlink()
    report(f"import of {traces:,}", f"{run.seconds:.0f} s, {run.megabytes:.0f} MB")


class Loop:
    """A running site, on which people label throughout."""

    def __init__(self, running: Deployment, database: psycopg.Connection[Any]) -> None:
        self.site, self._database = running.site, database
        self.crowd = crowd_for(running.site)

    def value(self, query: str) -> Any:
        return (self._database.execute(query).fetchone() or [None])[0]

    def wait_for(self, query: str) -> None:
        while not self.value(query):
            time.sleep(0.25)

    def head(self) -> dict[int, str]:
        return dict(self._database.execute(_HEAD_OF_QUEUE).fetchall())

    @contextmanager
    def phase(self, title: str) -> Iterator[None]:
        """A round that it held up may end after it, so the next few count too."""
        began, first = time.monotonic(), len(self.crowd.rounds)
        yield
        seconds, last = time.monotonic() - began, len(self.crowd.rounds)
        while len(self.crowd.rounds) < last + 2 * _PEOPLE:
            time.sleep(0.1)
        rounds = self.crowd.rounds[first:]
        longest = max(each.seconds for each in rounds)
        report(title, f"{seconds:.0f} s; the longest of {len(rounds):,} rounds: {longest:.2f} s")

    def time_to_the_head(self) -> float:
        """From the newest label until the head of the queue is ranked by a fit that has read it."""
        began, newest = time.monotonic(), self.value("SELECT MAX(id) FROM annotate_annotation")
        self.wait_for(f"SELECT last_annotation_id >= {newest} FROM annotate_combinedfit")
        version = self.value("SELECT version FROM annotate_combinedfit")
        while True:
            ids = ", ".join(map(str, self.head()))
            fresh = f"trace_id IN ({ids}) AND version >= {version}"
            if self.value(f"SELECT COUNT(*) FROM annotate_tracepriority WHERE {fresh}") == _HEAD:
                return time.monotonic() - began
            time.sleep(0.25)

    def report_head(self, title: str) -> None:
        wrong = fmean(true_ratings(problem)[0] == -1 for problem in self.head().values())
        report(title, f"{wrong:.0%} of the first {_HEAD} are wrong from step 1")

    def follow_labels(self) -> None:
        self.report_head("the queue before any fit")
        with self.phase("first fit, and a pass"):
            self.wait_for("SELECT COUNT(*) >= 60 FROM annotate_annotation")
            waits = [self.time_to_the_head()]
            self.report_head("after the first fit")
            while self.value("SELECT is_partial FROM annotate_combinedfit"):
                waits.append(self.time_to_the_head())
        report("labels to the head, meanwhile", _spread(waits))
        with self.phase("later refits"):
            waits = [self.time_to_the_head() for _ in range(3)]
        report("labels to the head, later", _spread(waits))

    def ask_for_import_order(self) -> None:
        self.site.api("PATCH", "projects/p/", {"settings": {"order": "sequential"}})

    def change_order(self) -> None:
        with self.phase("change of order"):
            began = time.monotonic()
            self.ask_for_import_order()
            unlabelled = "SELECT MIN(id) FROM annotate_trace WHERE annotations_needed > 0"
            while max(self.head()) > self.value(unlabelled) + 10 * _HEAD:
                time.sleep(0.25)
            report("the head follows the order in", f"{time.monotonic() - began:.1f} s")
            self.wait_for_the_queue()

    def wait_for_the_queue(self) -> None:
        if self.value("SELECT to_regclass('annotate_queuerebuild')"):
            self.wait_for('SELECT COUNT("after") = 0 FROM annotate_queuerebuild')

    def accept(self, by_target: bool) -> None:
        with self.phase("freezing a pool"):
            if by_target:
                self.site.api("PATCH", "projects/p/", {"settings": {"target_error": 0.1}})
            else:
                terms = {"source": "careful", "max_error": 0.1, "audit": 100}
                self.site.api("POST", "projects/p/acceptances/", terms)
            self.wait_for("SELECT state <> 'freezing' FROM annotate_acceptance")
        with self.phase("audit and acceptance"):
            self.wait_for("SELECT state = 'done' FROM annotate_acceptance")
            report("accepted", f"{self.value('SELECT accepted FROM annotate_acceptance'):,}")
            self.wait_for_the_queue()


def _spread(seconds: Sequence[float]) -> str:
    return f"median {median(seconds):.0f} s, at most {max(seconds):.0f} s, of {len(seconds)}"


def crowd_for(site: Site) -> Crowd:
    return Crowd(site.port, ratings_of=lambda given: true_ratings(given["trace"]["problem"]))


@contextmanager
def looping(running: Deployment, tokens: Sequence[str]) -> Iterator[Loop]:
    url = running.site.env["DATABASE_URL"]
    running.site.port = free_port()  # the last server may still hold its own
    database = psycopg.connect(url, autocommit=True)
    loop = Loop(running, database)
    at_work = loop.crowd.at_work(tokens, _EVERY_SECONDS)
    with database, running.web(), running.worker(), running.scheduler(), at_work:
        yield loop
    if loop.crowd.errors:
        raise RuntimeError(f"Requests failed: {loop.crowd.errors}")


def time_labelling(sites: Sequence[Site], teams: Sequence[Sequence[str]]) -> None:
    """The two sites take turns, so that whatever else the machine does falls on both."""
    with ExitStack() as servers:
        for site in sites:
            site.port = free_port()
            servers.enter_context(site.serving("--without-worker"))
        crowds = [crowd_for(site) for site in sites]
        for number in range(_WARM_UP + _ROUNDS):
            for crowd, tokens in zip(crowds, teams, strict=True):
                crowd.label_one(tokens[number % _PEOPLE])
        for percent in (50, 95):
            small, large = (percentile_ms(each.rounds[_WARM_UP:], percent) for each in crowds)
            times = f"{large:.1f} ms, {large / small:.2f} times that at {_SMALL:,}"
            report(f"next + submit, p{percent}", times)
        for page, title in _PAGES.items():
            first, *again = sites[-1].page_times([page])[page]
            report(title, f"{1000 * first:.0f} ms, then {1000 * median(again):.0f} ms")


def report(title: str, said: str) -> None:
    print(f"{title:32}{said}", flush=True)


def measure(start: Callable[[], Deployment], traces: int, by_target: bool) -> None:
    small, large = start(), start()
    fill(small.site, _SMALL)
    fill(large.site, traces)
    teams = [each.site.add_annotators(_PEOPLE) for each in (small, large)]
    with looping(small, teams[0]) as loop:
        loop.wait_for("SELECT COUNT(*) >= 60 FROM annotate_annotation")
        loop.time_to_the_head()
    with looping(large, teams[1]) as loop:
        loop.follow_labels()
    time_labelling([small.site, large.site], teams)
    with looping(large, teams[1]) as loop:
        loop.change_order()
        loop.accept(by_target)


def measure_release(running: Deployment, traces: int) -> None:
    """It has no combined estimate, and so no refits. It changes the order within the request."""
    fill(running.site, traces)
    with looping(running, running.site.add_annotators(_PEOPLE)) as loop:
        with loop.phase("change of order"):
            loop.ask_for_import_order()
        loop.accept(by_target=False)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--traces", type=int, default=1_000_000)
    parser.add_argument("--target", action="store_true", help="accept by a target, not an audit")
    parser.add_argument("--release", type=Path, metavar="VENV", help="measure that version too")
    arguments = parser.parse_args()
    with ExitStack() as stack:

        def start(venv: Path | None = None) -> Deployment:
            folder = stack.enter_context(scratch_folder())
            return stack.enter_context(deployment(folder, "postgresql", venv=venv))

        measure(start, arguments.traces, arguments.target)
        if arguments.release:
            print("The release:")
            measure_release(start(arguments.release), arguments.traces)


if __name__ == "__main__":
    main()
