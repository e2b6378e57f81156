"""A team labels while an import and a pre-label run go on.

python -m benchmarks.load [--people 400] [--seconds 300] [--runs 3] [--screen] [--release VENV]

The runs follow one another on one site, which keeps what the earlier ones stored.
"""

import sys
import time
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import ExitStack, suppress
from itertools import count
from multiprocessing import get_context
from os import nice
from pathlib import Path
from typing import Any

from tests.support.harness.crowd import Crowd, ScreenCrowd, not_kept_once, percentile_ms
from tests.support.harness.deployment import DATABASES, Deployment, deployment
from tests.support.harness.processes import RefusedError
from tests.support.harness.services import Service, SlowModel, scratch_folder
from tests.support.harness.sites import Site
from tests.support.harness.workload import written

_EVERY_SECONDS, _OVERLAP, _IN_FLIGHT = 5, 2, 64
_MOST_P95_MS = 250


def files_to_import(folder: Path, size: int) -> Iterator[bytes]:
    """Another process writes each file ahead, or the simulated people would wait for this one."""
    with ProcessPoolExecutor(1, get_context("spawn"), nice, (19,)) as writer:

        def begin(start: int) -> Future[Path]:
            return writer.submit(written, folder / "upload", range(start, start + size))

        file = begin(size)
        for start in count(2 * size, size):
            content, file = file.result().read_bytes(), begin(start)
            yield content


def keep_importing(site: Site, files: Iterator[bytes], job: Any, until: float) -> int:
    """Upload the next file when the last is in. Return how many traces were stored meanwhile."""
    added = -_added(site.api("GET", f"jobs/{job['id']}/"))
    while time.monotonic() < until:
        time.sleep(1)
        if (job := site.api("GET", f"jobs/{job['id']}/"))["state"] == "failed":
            raise RuntimeError(job["cause"])
        if job["ended_at"]:
            added, job = added + _added(job), upload(site, next(files))
    with suppress(RefusedError):  # it has just ended
        site.api("POST", f"jobs/{job['id']}/cancel/", {})
    return added + _added(job)


def upload(site: Site, content: bytes) -> Any:
    return site.api("POST", "projects/p/imports/?background=true", content)


def _added(job: Any) -> int:
    return int((job["result"] or {}).get("added", 0))


def one_run(
    site: Site, services: dict[str, Service], files: Iterator[bytes], crowd: Crowd, asked: Namespace
) -> bool:
    """Print what it measured. Return whether there was no error, and no long wait."""

    def used() -> dict[str, float]:
        seconds = {name: service.processor_seconds() for name, service in services.items()}
        return seconds | {"people": time.process_time()}

    def progress() -> Any:
        return site.api("GET", f"jobs/{run['id']}/")

    run = site.api("POST", "projects/p/prelabel/", {"method": "judge", "server": "slow"})
    while not progress()["done"]:  # the workers are starting
        time.sleep(0.5)
    importing, earlier = upload(site, next(files)), len(crowd.rounds)
    while not (status := site.api("GET", f"jobs/{importing['id']}/"))["done"]:
        if status["ended_at"]:
            raise RuntimeError(status["cause"])
        time.sleep(0.2)  # it waits for the jobs that the last run has left
    crowd.errors.clear()
    began, used_before, done_before = time.monotonic(), used(), progress()["done"]
    with crowd.at_work(asked.tokens, _EVERY_SECONDS):
        imported = keep_importing(site, files, importing, began + asked.seconds)
        run, seconds, spent = progress(), time.monotonic() - began, used()
    rounds = crowd.rounds[earlier:]
    times = ", ".join(f"p{n} {percentile_ms(rounds, n):.0f} ms" for n in (50, 95, 99))
    cores = ", ".join(f"{name} {(spent[name] - used_before[name]) / seconds:.2f}" for name in spent)
    print(f"  Annotations: {len(rounds):,}. Submit + next: {times}.")
    print(f"    Errors: {dict(Counter(crowd.errors)) or 0}.")
    print(f"    Meanwhile imported: {imported:,}. Pre-labelled: {run['done'] - done_before:,}.")
    print(f"    Cores in use: {cores}.", flush=True)
    if not (imported and run["done"] > done_before and run["state"] == "running"):
        sys.exit(f"The import or the pre-label run, which is {run['state']}, did not go on.")
    site.api("POST", f"jobs/{run['id']}/cancel/", {})
    return not crowd.errors and percentile_ms(rounds, 95) < _MOST_P95_MS


def measure(running: Deployment, runs: int, asked: Namespace) -> bool:
    site = running.site
    if "auto_retrain" in site.run("project", "p", "--set", f"overlap={_OVERLAP}", "--json").output:
        site.run("project", "p", "--set", "auto_retrain=false", "--set", "free_checks=false")
    site.imported(written(site.folder / "in", range(asked.traces)), "p", asked.traces)
    crowd = (ScreenCrowd if asked.screen else Crowd)(site.port)
    asked.tokens = site.add_annotators(asked.people, browsers=asked.screen)
    files = files_to_import(site.folder, asked.traces)
    with ExitStack() as stack:
        stack.callback(files.close)  # type: ignore[attr-defined]
        model = stack.enter_context(SlowModel(site.folder, 1))
        services = {n: stack.enter_context(each) for n, each in running.compose_file().items()}
        services |= {"model": model} | ({"PostgreSQL": pg} if (pg := running.postgresql) else {})
        site.api("POST", "servers/", model.described(_IN_FLIGHT))
        passed = sum(one_run(site, services, files, crowd, asked) for _ in range(runs))
    lost, most = not_kept_once(crowd.rounds, site.exported("traces")), crowd.most_on_one_trace()
    print(f"  With no error, and p95 under {_MOST_P95_MS} ms: {passed} of {runs} runs.")
    print(f"  Not kept once: {len(lost)}. Most people on one trace: {most}, of {_OVERLAP} allowed.")
    return passed == runs and not lost and most <= _OVERLAP


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--database", choices=DATABASES, default="postgresql")
    parser.add_argument("--people", type=int, default=400)
    parser.add_argument("--seconds", type=float, default=300, help="of each run")
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--traces", type=int, default=50_000, help="at first, and in each file")
    parser.add_argument("--screen", action="store_true", help="send what a browser does")
    parser.add_argument("--release", type=Path, metavar="VENV", help="then run this version once")
    asked = parser.parse_args()
    print("This version:")
    with scratch_folder() as folder, deployment(folder, asked.database) as running:
        has_passed = measure(running, asked.runs, asked)
    if venv := asked.release:
        print("The release:")
        with scratch_folder() as folder, deployment(folder, asked.database, venv=venv) as running:
            measure(running, 1, asked)
    sys.exit(not has_passed)


if __name__ == "__main__":
    main()
