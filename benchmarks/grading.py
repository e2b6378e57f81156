"""Grade public data sets, and print how often the verdicts agree with theirs."""

import argparse
import json
import os
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from inference.final_answer import final_answer
from inference.grading import Grader, Verdict, quick_grade


class Case(NamedTuple):
    solution: str
    reference: str
    is_correct: bool | None = None

    def agrees(self, verdict: Verdict) -> bool:
        """The data sets have no third verdict: what is not shown right is not correct."""
        return (verdict == "right") == self.is_correct


def rows(path: Path) -> Iterator[dict[str, Any]]:
    return map(json.loads, path.read_bytes().splitlines())


def gsm8k_samples(folder: Path) -> list[Case]:
    return [
        Case(sample["solution"], row["ground_truth"], sample["is_correct"])
        for row in rows(folder / "gsm8k/example_model_solutions.jsonl")
        for sample in row.values()
        if isinstance(sample, dict)
    ]


def math500_solutions(folder: Path) -> list[Case]:
    return [Case(r["solution"], r["answer"], True) for r in rows(folder / "math500/test.jsonl")]


def unlabelled_samples(path: Path) -> list[Case]:
    return [Case(sample, row["gold"]) for row in rows(path) for sample in row["samples"]]


def report(name: str, cases: list[Case]) -> None:
    start = time.perf_counter()
    with Grader() as grader:
        verdicts = [grader.grade(final_answer(case.solution), case.reference) for case in cases]
    seconds = time.perf_counter() - start
    counts = Counter(verdicts)
    quick = sum(bool(quick_grade(final_answer(case.solution), case.reference)) for case in cases)
    agreed = sum(map(Case.agrees, cases, verdicts))
    agreement = "" if cases[0].is_correct is None else f"{agreed / len(cases):.2%}"
    print(
        f"| {name} | {len(cases):,} | {counts['right']:,} | {counts['wrong']:,} "
        f"| {counts['unknown']:,} | {agreement} | {quick / len(cases):.1%} | {seconds:.1f} s |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=os.environ.get("STEPLABEL_TEST_DATA"))
    folder = parser.parse_args().data
    if folder is None:
        parser.error("name the folder of data sets, here or in STEPLABEL_TEST_DATA")
    print("| data | answers | right | wrong | unknown | agreement | without algebra | time |")
    print("|---" * 8 + "|")
    report("GSM8K model solutions", gsm8k_samples(folder))
    report("MATH-500 reference solutions", math500_solutions(folder))
    for path in sorted(folder.glob("best_of_n/*.jsonl")):
        report(path.stem, unlabelled_samples(path))


if __name__ == "__main__":
    main()
