"""Back up a site while people label, restore it, and check that nothing acknowledged is missing.

python -m benchmarks.backup [--traces 100000] [--postgresql URL]

The site is on SQLite. The PostgreSQL database that it is also restored into is overwritten.
"""

import filecmp
import json
import sys
import threading
import time
from argparse import ArgumentParser
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import quantiles
from typing import NamedTuple

from benchmarks.growth import Run, Site, site_with_file
from benchmarks.processes import call, free_port, serving
from benchmarks.workload import RATINGS

_PEOPLE, _PAUSE_SECONDS, _WARM_UP_SECONDS = 8, 0.2, 5
_FORMATS = ("traces", "prm800k")


class Round(NamedTuple):
    trace_id: str
    seconds: float
    acknowledged_at: float


def label(port: int, token: str, is_over: threading.Event) -> list[Round]:
    rounds = []
    while not is_over.wait(_PAUSE_SECONDS):
        given = call(port, "POST", "/api/v1/projects/p/next/", token)
        address = f"/api/v1/assignments/{given.json()['assignment']}/submit/"
        seconds = given.seconds + call(port, "POST", address, token, {"ratings": RATINGS}).seconds
        rounds.append(Round(given.json()["trace"]["id"], seconds, time.monotonic()))
    return rounds


def under_load(site: Site, path: Path) -> tuple[Run, list[Round], list[Round]]:
    """Return the backup's run, the rounds that ended before it began, and those during it."""
    tokens = []
    for name in (f"person-{n}" for n in range(_PEOPLE)):
        site.run("user", name, "--project", "p", "--role", "annotator")
        tokens.append(f"Bearer {site.run('token', name).output.strip()}")
    port, is_over = free_port(), threading.Event()
    command = [sys.executable, "-m", "steplabel", "serve", "--port", str(port), "--without-worker"]
    with (
        serving(command, site.env, port, "/healthz", site.folder / "serve.log"),
        ThreadPoolExecutor(_PEOPLE) as pool,
    ):
        people = [pool.submit(label, port, token, is_over) for token in tokens]
        try:
            time.sleep(_WARM_UP_SECONDS)
            began, run = time.monotonic(), site.run("backup", path)
        finally:
            is_over.set()
        rounds = [each for person in people for each in person.result()]
    before = [each for each in rounds if each.acknowledged_at < began]
    return run, before, [each for each in rounds if each.acknowledged_at >= began]


def exported(site: Site, name: str) -> Path:
    path = site.folder / f"{name}.jsonl"
    site.run("export", "--project", "p", "--format", name, "--output", path)
    return path


def labelled_twice(site: Site) -> set[str]:
    with exported(site, "traces").open() as lines:
        return {r["trace_id"] for r in map(json.loads, lines) if len(r["annotations"]) == 2}


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--traces", type=int, default=100_000)
    parser.add_argument("--postgresql", metavar="URL")
    arguments = parser.parse_args()
    with site_with_file(arguments.traces) as (site, path):
        site.imported(path, "p", arguments.traces)
        site.run("project", "p", "--set", "overlap=2")
        busy, quiet = site.folder / "busy.zip", site.folder / "quiet.zip"
        run, before, during = under_load(site, busy)
        p95 = [1000 * quantiles((r.seconds for r in part), n=20)[-1] for part in (before, during)]
        print(
            f"Backup: {run.seconds:.1f} s, {run.megabytes:.0f} MB of memory, "
            f"a file of {busy.stat().st_size / 1e6:.0f} MB. "
            f"Next + submit at p95: {p95[0]:.0f} ms before it, {p95[1]:.0f} ms during it."
        )
        site.run("backup", quiet)
        originals = [exported(site, name) for name in _FORMATS]
        databases = {"SQLite": ""} | ({"PostgreSQL": url} if (url := arguments.postgresql) else {})
        for title, url in databases.items():
            (folder := site.folder / title).mkdir()
            copy = Site(folder)
            copy.env["DATABASE_URL"] = url
            run = copy.run("restore", busy, "--overwrite")
            missing = {each.trace_id for each in before} - labelled_twice(copy)
            copy.run("restore", quiet, "--overwrite")
            same = [
                filecmp.cmp(each, exported(copy, each.stem), shallow=False) for each in originals
            ]
            print(
                f"Restore into {title}: {run.seconds:.1f} s, {run.megabytes:.0f} MB. Missing: "
                f"{len(missing)} of {len(before)}. Identical exports: {sum(same)} of {len(same)}."
            )
            if missing or not all(same):
                sys.exit(1)


if __name__ == "__main__":
    main()
