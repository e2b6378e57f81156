"""Break a site in every way while people label and jobs run, and see what it kept."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import count, islice
from random import Random
from typing import Any

from tests.support.harness import promises, small_disk
from tests.support.harness.crowd import Crowd
from tests.support.harness.deployment import Deployment, deployment
from tests.support.harness.injector import MODEL_TIMEOUT_SECONDS, FaultInjector
from tests.support.harness.processes import call
from tests.support.harness.researchers import Auditor, Importer, Researcher
from tests.support.harness.services import SlowModel, scratch_folder
from tests.support.harness.sites import Site
from tests.support.harness.workload import scored_lines, true_ratings

_PEOPLE_A_PROJECT, _EVERY_SECONDS, _OVERLAP = 8, 2, {"p": 2, "q": 1}
# Over a thousand traces, so that the queue is rebuilt in several transactions.
_TRACES, _TRACES_A_FAULT, _LABELLED = 1100, 25, 100
_SECONDS_TO_SETTLE = 300
# Each of these must happen once, and while the faults last at least once in so many of them.
_WORK = (
    "refits",
    "changes of order",
    "undone imports",
    "acceptances by hand",
    "acceptances to a target",
)
_FAULTS_A_TIME = 75
_VARIABLES = {
    "STEPLABEL_LEASE_SECONDS": "4",
    "STEPLABEL_MODEL_TIMEOUT_SECONDS": str(MODEL_TIMEOUT_SECONDS),
}
_UNSETTLED = """
    SELECT 'a job: ' || kind || ' ' || cause FROM annotate_job WHERE state IN ('active', 'failed')
    UNION ALL SELECT 'a queue' FROM annotate_queuerebuild WHERE after IS NOT NULL
    UNION ALL SELECT 'an import' FROM annotate_project WHERE unprocessed_imports > 0
    UNION ALL SELECT 'a refit' FROM annotate_combinedfit f WHERE pending IS NOT NULL
      OR last_annotation_id < (
        SELECT MAX(id) FROM annotate_annotation a WHERE a.project_id = f.project_id)
      OR computed_at < (
        SELECT MAX(ended_at) FROM annotate_job j
        WHERE j.project_id = f.project_id AND j.kind <> 'combine')
"""


@dataclass
class Outcome:
    faults: Counter[str] = field(default_factory=Counter)
    acknowledged: int = 0
    # What else was done between the first fault and the last.
    meanwhile: Counter[str] = field(default_factory=Counter)
    failed_requests: Counter[str] = field(default_factory=Counter)
    # By kind and state, with the cause if there is one.
    jobs: Counter[str] = field(default_factory=Counter)
    broken_promises: list[str] = field(default_factory=list)


def add_project(site: Site, slug: str, traces: int) -> Crowd:
    """It has two sources, and enough labels to calibrate their combined estimate."""
    with (path := site.folder / "in").open("wb") as file:
        file.writelines(scored_lines(range(_LABELLED), labelled_every=1))
        file.writelines(scored_lines(range(_LABELLED, traces)))
    site.run("project", slug, "--set", f"overlap={_OVERLAP[slug]}", "--set", "auto_retrain=false")
    site.run("project", slug, "--set", "free_checks=false")
    site.imported(path, slug, traces)
    return Crowd(site.port, lambda given: true_ratings(given["trace"]["problem"]), slug)


@contextmanager
def at_work(importer: Importer, auditor: Auditor) -> Iterator[None]:
    with ThreadPoolExecutor(2) as pool:
        working = [pool.submit(importer.work), pool.submit(auditor.work)]
        try:
            yield
        finally:
            auditor.deadline = time.monotonic() + _SECONDS_TO_SETTLE
            importer.is_over.set()
            auditor.is_over.set()
    for researcher in working:
        researcher.result()


def inject_faults(injector: FaultInjector, faults: int, crowd: Crowd) -> Counter[str]:
    """Every kind comes once, in a random order, before any comes again.

    A fault waits until the site has acknowledged work again, so that it has something to break.
    """
    kinds, rng = injector.faults(), injector.rng
    rounds = (rng.sample(list(kinds), len(kinds)) for _ in count())
    names = list(islice((name for each in rounds for name in each), faults))
    for name in names:
        before, deadline = len(crowd.rounds), time.monotonic() + _SECONDS_TO_SETTLE
        while len(crowd.rounds) == before:
            if time.monotonic() > deadline:
                raise RuntimeError(f"No work was acknowledged in {_SECONDS_TO_SETTLE} s.")
            time.sleep(0.05)
        time.sleep(rng.uniform(0, 2))
        kinds[name]()
        time.sleep(rng.uniform(0, 0.5))
        injector.restart_what_ended()
    return Counter(names)


def work_done(running: Deployment, researchers: Sequence[Researcher]) -> Counter[str]:
    [(refits,)] = running.rows("SELECT SUM(version) FROM annotate_combinedfit")
    return sum((each.did for each in researchers), Counter(refits=int(refits)))


def faults_of_settling(researcher: Researcher) -> Iterator[str]:
    deadline = time.monotonic() + _SECONDS_TO_SETTLE
    while left := researcher.running.rows(_UNSETTLED):
        researcher.resume_failed_jobs()
        if time.monotonic() > deadline:
            yield f"The site has not settled: {left}"
            return
        time.sleep(0.5)


def jobs_of(running: Deployment) -> list[Any]:
    """The list has only the latest, and a job whose reply was lost is known to no one else."""
    ids = running.rows("SELECT id FROM annotate_job WHERE project_id IS NOT NULL ORDER BY id")
    return [running.site.api("GET", f"jobs/{number}/") for (number,) in ids]


def faults_of_jobs(started: list[Any], jobs: list[Any]) -> Iterator[str]:
    if lost := {each["id"] for each in started} - {each["id"] for each in jobs}:
        yield f"Acknowledged jobs are gone: {lost}"
    for job in jobs:
        if job["state"] != "done" and job["cause"] != "Its import was undone.":
            yield f"A job is not done: {job}"


def exported(site: Site, slug: str) -> list[Any]:
    route = f"/api/v1/projects/{slug}/exports/traces/"
    return promises.records_in(call(site.port, "GET", route, site.token).body)


def faults_of_data(
    running: Deployment, importer: Importer, auditor: Auditor, pool: int
) -> Iterator[str]:
    site = running.site
    records = {slug: exported(site, slug) for slug in _OVERLAP}
    for crowd, kept in ((importer.crowd, importer.kept), (auditor.crowd, [])):
        slug = crowd.project
        yield from promises.faults_of_labels(crowd, records[slug], _OVERLAP[slug])
        yield from promises.faults_of_imports(crowd, records[slug], {*range(pool), *kept})
        yield from promises.faults_of_queue(running, slug, records[slug], _OVERLAP[slug])

    newest = site.api("GET", "projects/q/acceptances/")["acceptances"][0]
    yield from promises.faults_of_acceptance(running, newest, records["q"])
    listed = running.rows("SELECT id FROM annotate_import WHERE undo_ended_at IS NOT NULL")
    if unfinished := set(importer.undone) - {number for (number,) in listed}:
        yield f"The undoing of these imports never ended: {unfinished}"
    asked = sum(each["total"] for each in jobs_of(running) if each["kind"] == "prelabel")
    held = sum(s.get("method") == "judge" for each in records["p"] for s in each["suggestions"])
    if held != asked or not asked:
        yield f"The site holds {held:,} of the judge's suggestions, and should hold {asked:,}."

    refits = [site.api("POST", f"projects/{s}/prelabel/", {"method": "combined"}) for s in records]
    for slug, refit in zip(records, refits, strict=True):
        site.ended(refit["id"])
        yield from promises.faults_of_estimates(records[slug], exported(site, slug))


def measure(database: str, faults: int, seed: int) -> Outcome:
    outcome, pool = Outcome(), _TRACES + _TRACES_A_FAULT * faults
    broken = outcome.broken_promises
    with ExitStack() as stack:
        enter, folder = stack.enter_context, stack.enter_context(scratch_folder())
        disk = enter(small_disk.mounted(folder / "disk", 300 + 10 * faults))
        running = enter(deployment(folder, database, disk, **_VARIABLES))
        site, model = running.site, enter(SlowModel(folder, 0.5))
        crowds = [add_project(site, slug, pool) for slug in _OVERLAP]
        # On a busy machine, workers that gave way would do little between one fault and the next.
        workers = [enter(running.worker(gives_way=False)) for _ in "12"]
        scheduler = enter(running.scheduler())
        teams = [site.add_annotators(_PEOPLE_A_PROJECT, crowd.project) for crowd in crowds]
        injector = FaultInjector(
            running, enter(running.web()), workers, scheduler, model, disk, Random(seed)
        )
        site.api("POST", "servers/", model.described(8))
        both = Importer(running, crowds[0], first_trace=pool), Auditor(running, crowds[1])
        broken += faults_of_settling(both[0])
        before = work_done(running, both)
        with ExitStack() as working:
            for crowd, team in zip(crowds, teams, strict=True):
                working.enter_context(crowd.at_work(team, _EVERY_SECONDS))
            working.enter_context(at_work(*both))
            outcome.faults = inject_faults(injector, faults, crowds[0])
            outcome.meanwhile = work_done(running, both) - before
        broken += [*both[1].broken_promises, *faults_of_settling(both[0])]
        jobs, in_all = jobs_of(running), work_done(running, both) - before
        broken += [*faults_of_jobs(both[0].jobs, jobs), *faults_of_data(running, *both, pool)]
    for name in _WORK:
        if not in_all[name] or outcome.meanwhile[name] < faults // _FAULTS_A_TIME:
            broken.append(f"There were too few {name} to tell: {outcome.meanwhile[name]}.")
    outcome.acknowledged = sum(len(crowd.rounds) for crowd in crowds)
    outcome.failed_requests = Counter(error for crowd in crowds for error in crowd.errors)
    outcome.jobs = Counter(f"{job['kind']} {job['state']} {job['cause']}".strip() for job in jobs)
    return outcome
