"""What a site costs while no one uses it, and how soon it then begins what it is asked for.

python -m benchmarks.idle [--seconds 120] [--release VENV]
"""

import time
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support.harness.deployment import DATABASES, deployment
from tests.support.harness.services import Service, scratch_folder
from tests.support.harness.sites import Site
from tests.support.harness.workload import lines, written

_PROJECTS, _TRACES = ("p", "q", "r"), 600
_SETTLE_SECONDS = 20


@contextmanager
def idle_site(database: str, venv: Path | None) -> Iterator[tuple[Site, dict[str, Service]]]:
    """Each project has labels, a labeller's suggestions, a reward model and a combined estimate."""
    with ExitStack() as stack:
        folder = stack.enter_context(scratch_folder())
        running = stack.enter_context(deployment(folder, database, venv=venv))
        site = running.site
        traces = written(folder / "in", range(_TRACES), labelled_every=2)
        for slug in _PROJECTS:
            site.imported(traces, slug, _TRACES)
            site.run("prelabel", "--project", slug, "--method", "arithmetic")
            site.run("train", "--project", slug, "--preset", "quick")
        site.run("worker", "--burst")
        own = running.compose_file() if running.postgresql else {"serve": running.all_in_one()}
        services = {name: stack.enter_context(each) for name, each in own.items()}
        if running.postgresql and running.redis:
            services |= {"PostgreSQL": running.postgresql, "Redis": running.redis}
        site.wait_for_scorer()
        seconds_to_follow_an_import(site, _TRACES)  # so the workers have started
        yield site, services


def seconds_to_follow_an_import(site: Site, trace: int) -> tuple[float, float]:
    """Return when its job ended, and when the scheduler had started the grading of its traces."""
    began, content = time.monotonic(), b"".join(lines(range(trace, trace + 1)))
    job = site.api("POST", "projects/p/imports/?background=true", content)
    while not site.api("GET", f"jobs/{job['id']}/")["ended_at"]:
        time.sleep(0.02)
    ended = time.monotonic() - began
    while site.api("GET", "projects/p/jobs/")["jobs"][0]["id"] == job["id"]:
        time.sleep(0.02)
    return ended, time.monotonic() - began


def measure(database: str, venv: Path | None, seconds: float) -> float:
    with idle_site(database, venv) as (site, services):
        time.sleep(_SETTLE_SECONDS)
        before = {name: each.processor_seconds() for name, each in services.items()}
        time.sleep(seconds)
        used = {n: (each.processor_seconds() - before[n]) / seconds for n, each in services.items()}
        ended, followed = seconds_to_follow_an_import(site, _TRACES + 1)
    parts = ", ".join(f"{name} {share:.2%}" for name, share in used.items())
    print(f"{'The release' if venv else 'This version'}, on {database}:")
    print(f"  {sum(used.values()):.2%} of a core: {parts}.")
    print(
        f"  Then an import ended in {ended:.2f} s, and its grading was queued at {followed:.2f} s."
    )
    return sum(used.values())


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--database", choices=DATABASES, help="default: both")
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--release", type=Path, metavar="VENV", help="also measure this version")
    asked = parser.parse_args()
    for database in [asked.database] if asked.database else DATABASES:
        share = measure(database, None, asked.seconds)
        if asked.release:
            times = measure(database, asked.release, asked.seconds) / share
            print(f"  That is {times:.0f} times this version's.")


if __name__ == "__main__":
    main()
