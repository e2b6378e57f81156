"""Errors found per step read, through a running site's queue, when imported scores lead it.

The data is 600 PRM800K solutions with three published reward models' scores. People rated one
step of each. A solution is cut there, and its earlier steps count as sound, since PRM800K's
labellers stopped at a first error. The site trains no model of its own.
"""

import json
import os
import time
from argparse import ArgumentParser
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import Any

from tests.support.harness.sites import Site
from tests.support.simulated_audits import PRM_SCORES

# Far quicker than a person, but it leaves the site time to refit.
_SECONDS_A_TRACE = 0.1
# What people would say of a trace, by its problem and steps.
Truth = dict[tuple[str, ...], list[int]]


def read(path: Path) -> tuple[list[dict[str, Any]], Truth]:
    records, truth = [], {}
    for row in map(json.loads, path.read_text().splitlines()):
        end = row["target_index"] + 1
        steps, scored = row["steps"][:end], row["prm_scores"].items()
        suggestions = [{"source": name, "scores": each[:end]} for name, each in scored if each]
        records.append({"problem": row["problem"], "steps": steps, "suggestions": suggestions})
        truth[row["problem"], *steps] = [1] * (end - 1) + [row["human_rating"]]
    return records, truth


def label(site: Site, slug: str, truth: Truth, traces: int) -> tuple[int, int]:
    """Label as people did, and return the errors found and the steps read."""
    errors = steps = 0
    for _ in range(traces):
        reply = site.api("POST", f"projects/{slug}/next/")
        ratings = truth[reply["trace"]["problem"], *reply["trace"]["steps"]]
        time.sleep(_SECONDS_A_TRACE)
        site.api("POST", f"assignments/{reply['assignment']}/submit/", {"ratings": ratings})
        errors, steps = errors + (-1 in ratings), steps + len(ratings)
    return errors, steps


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--order", nargs="+", default=["errors", "auto"])
    parser.add_argument("--traces", type=int, default=60, help="to label in each project")
    parser.add_argument("--projects", type=int, default=5, help="for each order")
    parser.add_argument("--blind-share", type=float, default=0)
    options = parser.parse_args()
    records, truth = read(Path(os.environ["STEPLABEL_TEST_DATA"]) / PRM_SCORES)
    print("| order | errors found | steps read | errors per step | times random |")
    print("|---|--:|--:|--:|--:|")
    with TemporaryDirectory() as folder, (site := Site(Path(folder))).serving():
        (file := site.folder / "scored.jsonl").write_text("\n".join(map(json.dumps, records)))
        rates = {}
        for order in ["random", *options.order]:
            found = []
            for slug in (f"{order}-{number}" for number in range(options.projects)):
                settings = {"order": order, "blind_share": options.blind_share}
                settings |= {"auto_retrain": False, "free_checks": False}
                site.api("POST", "projects/", {"slug": slug, "settings": settings})
                site.run("import", file, "--project", slug)
                job = site.api("POST", f"projects/{slug}/prelabel/", {"method": "combined"})
                site.ended(job["id"])
                found.append(label(site, slug, truth, options.traces))
            errors, steps = map(mean, zip(*found, strict=True))
            rates[order] = errors / steps
            times = rates[order] / rates["random"]
            print(f"| {order} | {errors:.1f} | {steps:.0f} | {rates[order]:.3f} | {times:.2f} |")


if __name__ == "__main__":
    main()
