"""Give Steplabel and Label Studio the same job, one after the other, and print both results.

With --release, also compare an import into PostgreSQL with that version's.
"""

import argparse
import json
import os
import platform
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryDirectory

from benchmarks.products import LabelStudio, Product, Steplabel
from benchmarks.screen import measure_screen
from tests.support.harness.services import PostgreSQL, scratch_folder
from tests.support.harness.sites import Site
from tests.support.harness.workload import Trace, make_traces, written

WARM_UP = 5
REPEATS = 3

Figures = dict[str, float]


def warm_site(folder: Path, venv: Path | None = None, **variables: str) -> Site:
    """Its modules are compiled, as an installation's are, and its database has its tables."""
    compiled = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "compiled")}
    site = Site(folder, venv, **compiled, **variables)
    site.imported(written(folder / "few.jsonl", range(2), labelled_every=2), "few", 2)
    return site


class CommandImports:
    """Times `steplabel import` on SQLite, from launch to exit, each time into a new project."""

    def __init__(self, folder: Path, traces: list[Trace]) -> None:
        self.site, self.count = warm_site(folder, DATABASE_URL=""), len(traces)
        self.path = folder / "traces.jsonl"
        records = (json.dumps({"problem": each.problem, "steps": each.steps}) for each in traces)
        self.path.write_text("\n".join(records) + "\n")
        self.seconds: list[float] = []

    def run(self) -> None:
        slug = f"new-{len(self.seconds)}"
        self.seconds.append(self.site.imported(self.path, slug, self.count).seconds)


def p95(values: list[float]) -> float:
    return quantiles(values, n=20, method="inclusive")[-1]


def timed_import(
    product: Product, name: str, traces: list[Trace], labelled: bool
) -> tuple[str, float]:
    project = product.create_project(name)
    added, seconds = product.import_traces(project, traces, labelled)
    if added != len(traces):
        raise RuntimeError(f"{added} of {len(traces)} traces were imported")
    return project, seconds


def timed_export(product: Product, project: str, expected: int) -> float:
    exported, seconds = product.export(project)
    if exported != expected:
        raise RuntimeError(f"{exported} of {expected} annotations were exported")
    return seconds


def timed_rounds(product: Product, project: str, rounds: int) -> list[float]:
    milliseconds = {}
    for _ in range(WARM_UP + rounds):
        item, seconds = product.next(project)
        if item in milliseconds:
            raise RuntimeError(f"{item} was handed out twice")
        milliseconds[item] = 1000 * (seconds + product.submit(item))
    return list(milliseconds.values())[WARM_UP:]


def measure(
    product: Product, traces: list[Trace], rounds: int, before_import: Callable[[], None] | None
) -> Figures:
    with product.serve() as first_start:
        imports = []
        for number in range(REPEATS):
            if before_import:
                before_import()
            imports.append(timed_import(product, f"new-{number}", traces, False))
        labelling = timed_rounds(product, imports[0][0], rounds)
        labelled, import_labelled = timed_import(product, "labelled", traces, True)
        exports = [timed_export(product, labelled, len(traces)) for _ in range(REPEATS)]
        figures = {
            "first_start_s": first_start,
            "import_s": median(seconds for _, seconds in imports),
            "import_labelled_s": import_labelled,
            "next_and_submit_median_ms": median(labelling),
            "next_and_submit_p95_ms": p95(labelling),
            "export_s": median(exports),
        }
        if isinstance(product, Steplabel):
            product.export_format = "traces"
            figures["export_traces_s"] = timed_export(product, labelled, len(traces))
            timings, script_bytes = measure_screen(product, imports[1][0], rounds)
            figures["next_trace_visible_median_ms"] = median(timings)
            figures["next_trace_visible_p95_ms"] = p95(timings)
            figures["javascript_kb"] = script_bytes / 1000
    return {name: round(value, 2) for name, value in figures.items()}


def on_sqlite(count: int, rounds: int, label_studio: Path | None) -> dict[str, Figures]:
    traces, results = make_traces(count), {}
    with TemporaryDirectory() as ours, TemporaryDirectory() as theirs, scratch_folder() as third:
        command = CommandImports(third, traces)
        print("Measuring Steplabel…", file=sys.stderr)
        figures = results["steplabel"] = measure(Steplabel(Path(ours)), traces, rounds, None)
        if label_studio:
            print("Measuring Label Studio…", file=sys.stderr)
            # The command takes turns with its imports, because a machine's speed drifts.
            peer = measure(LabelStudio(Path(theirs), label_studio), traces, rounds, command.run)
            results["label_studio"] = peer
        while len(command.seconds) < REPEATS:
            command.run()
    figures["import_command_s"] = round(median(command.seconds), 2)
    if label_studio:
        peer = peer | {"import_command_s": peer["import_s"]}
        results["times_faster"] = {k: round(v / figures[k], 1) for k, v in peer.items()}
    return results


def on_postgresql(count: int, release: Path) -> Figures:
    """The versions take turns, each time in an empty database of the same server."""
    seconds: dict[str, list[float]] = {"release": [], "steplabel": []}
    with scratch_folder() as folder, PostgreSQL(folder / "pg", folder / "pg.log") as server:
        path = written(folder / "traces.jsonl", range(count), labelled_every=2)
        for number in range(REPEATS):
            for name, venv in (("release", release), ("steplabel", None)):
                print(f"Importing into PostgreSQL with {name}…", file=sys.stderr)
                url = server.new_database(f"{name}_{number}")
                home = str(folder / f"home-{name}-{number}")
                site = warm_site(folder / name, venv, DATABASE_URL=url, STEPLABEL_HOME=home)
                seconds[name].append(site.imported(path, "p", count).seconds)
    theirs, ours = map(median, seconds.values())
    figures = {"release_s": theirs, "steplabel_s": ours, "times_faster": theirs / ours}
    return {"traces": count} | {name: round(value, 2) for name, value in figures.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--label-studio", type=Path, metavar="VENV", help="where it is installed")
    parser.add_argument("--release", type=Path, metavar="VENV", help="an earlier Steplabel")
    parser.add_argument("--traces", type=int, default=10_000)
    parser.add_argument("--postgresql-traces", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--only-postgresql", action="store_true")
    arguments = parser.parse_args()
    if not 2 <= arguments.rounds < arguments.traces - WARM_UP:
        parser.error(f"--rounds must be at least 2, and {WARM_UP + 1} below --traces")
    if arguments.only_postgresql and not arguments.release:
        parser.error("--only-postgresql needs --release")

    machine = f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}"
    results: dict[str, object] = {"machine": machine}
    if not arguments.only_postgresql:
        results["traces"] = arguments.traces
        results |= on_sqlite(arguments.traces, arguments.rounds, arguments.label_studio)
    if arguments.release:
        results["import_into_postgresql"] = on_postgresql(
            arguments.postgresql_traces, arguments.release
        )
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
