"""The score route under 16 callers, beside the same traces scored in one process.

python -m benchmarks.scoring [--release VENV] [--model DIR] [--traces 3200] [--items 1 32]
"""

import json
import subprocess
import time
from argparse import ArgumentParser
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.retraining import record
from tests.support.harness.sites import Site
from tests.support.harness.workload import make_traces

_CALLERS, _ROUNDS, _WARM_UP = 16, 3, 200
# Run by each version's own Python. Only the scoring is timed.
_IN_PROCESS = """
import json, sys, time
try:
    from inference.reward.loader import ModelSource, load
    from inference.reward.protocol import RewardTrace
except ImportError:  # their names in release 6ff1c75
    from inference.reward.loading import Source as ModelSource, load
    from inference.reward.protocol import Trace as RewardTrace
scorer = load(ModelSource(sys.argv[1])).scorer
traces = [RewardTrace(each["problem"], tuple(each["steps"])) for each in json.load(sys.stdin)]
began = time.perf_counter()
scored = scorer.score(traces)
pace = len(traces) / (time.perf_counter() - began)
print(json.dumps([pace, [each.sound[-1] for each in scored]]))
"""

Items = Sequence[Mapping[str, object]]


class Paces(NamedTuple):
    """Traces a second in one process and by the route, and the second over the first."""

    alone: float
    served: float
    share: float


def in_process(site: Site, model: str, items: Items) -> tuple[float, list[float]]:
    """Return traces a second, and each one's last score."""
    command = [site.python, "-c", _IN_PROCESS, model]
    printed = subprocess.check_output(command, input=json.dumps(items).encode(), env=site.env)
    pace, scores = json.loads(printed)
    return pace, scores


def by_route(site: Site, items: Items, size: int) -> tuple[float, list[float]]:
    bodies = [{"items": items[at : at + size]} for at in range(0, len(items), size)]
    began = time.perf_counter()
    with ThreadPoolExecutor(_CALLERS) as callers:
        replies = list(callers.map(lambda b: site.api("POST", "projects/p/score/", b), bodies))
    pace = len(items) / (time.perf_counter() - began)
    return pace, [item["scores"][-1] for reply in replies for item in reply["items"]]


def measure(site: Site, model: str, count: int, sizes: list[int]) -> dict[int, Paces]:
    """Return the medians for each size of request."""
    made = make_traces(count * _ROUNDS * len(sizes) + _WARM_UP)
    fresh = ({"problem": each.problem, "steps": each.steps} for each in made)
    site.run("project", "p")
    site.run("models", "--project", "p", "--add", model)
    medians = {}
    with site.serving():
        site.wait_for_scorer()
        by_route(site, list(islice(fresh, min(count, _WARM_UP))), 1)
        for size in sizes:
            paces = []
            for _ in range(_ROUNDS):
                items = list(islice(fresh, count))
                alone, expected = in_process(site, model, items)
                served, scores = by_route(site, items, size)
                if max(abs(a - b) for a, b in zip(scores, expected, strict=True)) > 1e-3:
                    raise RuntimeError("The route gave other scores.")
                paces.append(Paces(alone, served, served / alone))
            medians[size] = Paces(*map(median, zip(*paces, strict=True)))
    return medians


def trained(site: Site) -> str:
    data, folder = site.folder / "labelled.jsonl", site.folder / "model"
    data.write_text("".join(json.dumps(record(n, is_labelled=True)) + "\n" for n in range(500)))
    site.run("train", "--data", data, "--output", folder, "--preset", "quick")
    return str(folder)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="a folder from `steplabel train`; default: a new `quick`")
    parser.add_argument("--release", type=Path, metavar="VENV", help="measure this version too")
    parser.add_argument("--traces", type=int, default=3200, help="in each round")
    parser.add_argument("--items", type=int, nargs="+", default=[1, 32], help="in each request")
    given = parser.parse_args()
    versions = ({"release": given.release} if given.release else {}) | {"now": None}
    model, found = given.model, {}
    with TemporaryDirectory() as folder:
        for name, venv in versions.items():
            site = Site(Path(folder, name), venv)
            model = model or trained(site)
            found[name] = measure(site, model, given.traces, given.items)
            for size, (alone, served, share) in found[name].items():
                print(
                    f"{name}, {size} a request: {served:.1f} a second, {share:.0%} of {alone:.1f}."
                )
    for size, before in found.get("release", {}).items():
        served = found["now"][size].served
        print(
            f"With {size} a request the route is {served / before.served:.1f} times as fast as the "
            f"release's, and reaches {served / before.alone:.0%} of the release in one process."
        )


if __name__ == "__main__":
    main()
