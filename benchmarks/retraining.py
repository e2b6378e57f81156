"""Train `quick` and rescore a pool with it, beside a release.

python -m benchmarks.retraining --release VENV [--database sqlite] [--labelled 50000] [--pool 20000]

A first pass works out each trace's features, and later ones read them from the database.
"""

import json
import re
from argparse import ArgumentParser
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from random import Random

from tests.support.harness.deployment import DATABASES, deployment
from tests.support.harness.services import scratch_folder
from tests.support.harness.sites import Run, Site
from tests.support.harness.workload import series

_TO_TRAIN_ON = 1000
_SOUND_SHARE, _UNSEEN_SHARE = 0.35, 0.2


def record(number: int, *, is_labelled: bool) -> dict[str, object]:
    """Most traces have a step with one number changed. Of some errors the text shows nothing."""
    rng = Random(number)
    trace = series(number, rng)
    steps = trace.steps
    # The workload's own slip, in the fifth step, would be in every trace.
    steps[4] = re.sub(r"= (\d+)\$\.$", lambda last: f"= {int(last[1]) - 10}$.", steps[4])
    ratings: list[int | None] = [1] * len(steps)
    if rng.random() > _SOUND_SHARE:
        at = rng.randrange(len(steps))
        ratings[at:] = [-1, *[None] * (len(steps) - at - 1)]
        if rng.random() > _UNSEEN_SHARE:
            old = rng.choice(list(re.finditer(r"\d+", steps[at])))
            new = str(int(old[0]) + rng.randint(1, 9))
            steps[at] = steps[at][: old.start()] + new + steps[at][old.end() :]
    labels = [{"annotator": f"ann-{number % 19}", "ratings": ratings}] if is_labelled else []
    # Named, because each site would draw other splits.
    split = {8: "validation", 9: "test"}.get(number % 10, "train")
    return {"problem": trace.problem, "steps": steps, "annotations": labels, "split": split}


def fill(site: Site, numbers: range, *, is_labelled: bool) -> None:
    path = site.folder / "in.jsonl"
    with path.open("w") as file:
        file.writelines(json.dumps(record(n, is_labelled=is_labelled)) + "\n" for n in numbers)
    site.imported(path, "p", len(numbers))


def train(site: Site, seed: int) -> Run:
    return site.run("train", "--project", "p", "--preset", "quick", "--seed", seed, "--json")


def compare_training(sites: Sequence[Site], labelled: int) -> None:
    for site in sites:
        fill(site, range(labelled), is_labelled=True)
    release, current = sites
    before = train(release, 0)  # it keeps nothing that could make a second run quicker
    for seed, title in enumerate(("training, first pass", "training, later")):
        runs = [before, train(current, seed)]
        report(title, runs, labelled)
        tests = [json.loads(run.output)["report"]["test"] for run in runs]
        for name in ("auroc", "f1", "calibration_error"):
            print(f"  {name} on test traces:", *(f"{each[name]['value']:.4f}" for each in tests))


def compare_rescoring(sites: Sequence[Site], pool: int) -> None:
    """The release trains the models, and a backup carries them over, so both use the same."""
    release, current = sites
    fill(release, range(_TO_TRAIN_ON), is_labelled=True)
    for seed in range(3):
        train(release, seed)
    release.run("models", "--project", "p", "--promote", 3)
    release.run("backup", release.folder / "models.zip")
    current.run("restore", release.folder / "models.zip", "--overwrite")
    for site in sites:
        fill(site, range(_TO_TRAIN_ON, _TO_TRAIN_ON + pool), is_labelled=False)
    for number, title in enumerate(("rescoring, first pass", "rescoring, later"), start=1):
        runs = [site.run("models", "--project", "p", "--promote", number) for site in sites]
        report(title, runs, pool)
        before, now = (stored_scores(site, f"prm:v{number}") for site in sites)
        if len(now) != pool or now != before:
            raise RuntimeError(f"Version {number} gave other scores than in the release.")
        print(f"  all {pool:,} traces have the same scores")


def stored_scores(site: Site, source: str) -> dict[str, list[float]]:
    with site.exported("traces").open() as file:
        return {
            trace["problem"]: each["scores"]
            for trace in map(json.loads, file)
            for each in trace.get("suggestions", ())
            if each["source"] == source
        }


def report(title: str, runs: Sequence[Run], traces: int) -> None:
    before, now = runs
    cells = (f"{r.seconds:.1f} s ({r.processor_seconds:.1f}), {r.megabytes:.0f} MB" for r in runs)
    print(
        f"{title}, {traces:,} traces: {' and now '.join(cells)}. "
        f"{before.seconds / now.seconds:.1f} times as fast "
        f"({before.processor_seconds / now.processor_seconds:.1f}), "
        f"in {now.megabytes / before.megabytes:.0%} of the memory.",
        flush=True,
    )


@contextmanager
def new_sites(release: Path, database: str) -> Iterator[list[Site]]:
    with ExitStack() as stack:
        yield [
            stack.enter_context(deployment(folder, database, venv=venv)).site
            for venv in (release, None)
            for folder in [stack.enter_context(scratch_folder())]
        ]


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--release", type=Path, required=True, metavar="VENV")
    parser.add_argument("--database", choices=DATABASES, default="postgresql")
    parser.add_argument("--labelled", type=int, default=50_000, help="0 leaves training out")
    parser.add_argument("--pool", type=int, default=20_000, help="0 leaves rescoring out")
    given = parser.parse_args()
    print("From launch to exit. In brackets, by the command's own processor time.")
    for compare, size in ((compare_training, given.labelled), (compare_rescoring, given.pool)):
        if size:
            with new_sites(given.release, given.database) as sites:
                compare(sites, size)


if __name__ == "__main__":
    main()
