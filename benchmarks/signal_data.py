"""The records that each labeller is measured on, made from the public data sets."""

import ast
import json
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Any

Records = list[dict[str, Any]]

_SWAPS: dict[type, type] = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Add}
_SWAPS |= {ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt}
_SWAPS |= {ast.Eq: ast.NotEq, ast.NotEq: ast.Eq, ast.And: ast.Or, ast.Or: ast.And}


def read(path: Path) -> Records:
    text = path.read_bytes()
    rows = map(json.loads, text.splitlines()) if path.suffix == ".jsonl" else json.loads(text)
    return list(rows)


def sample_of(records: Records, count: int) -> Records:
    return Random(0).sample(records, count)


def processbench_gsm8k(data: Path) -> Records:
    """It has no references of its own. GSM8K has them."""
    solutions = {row["question"].strip(): row["answer"] for row in read(data / "gsm8k/test.jsonl")}
    return [
        {
            "problem": row["problem"].strip(),
            "steps": row["steps"],
            "answer": solution.rpartition("####")[2].strip(),
            "reference_solution": solution,
            "annotations": [{"annotator": "ProcessBench", "ratings": _ratings(row)}],
        }
        for row in read(data / "processbench/gsm8k.json")
        if (solution := solutions.get(row["problem"].strip()))
    ]


def with_other_attempts(data: Path, records: Records) -> Records:
    """Add GSM8K's own model solutions, and Qwen's samples, of the same problems."""
    answers = {each["problem"]: each["answer"] for each in records}
    texts = [
        (row["question"], each["solution"])
        for row in read(data / "gsm8k/example_model_solutions.jsonl")
        for each in row.values()
        if isinstance(each, dict)
    ]
    samples = read(data / "best_of_n/qwen25_7b_gsm8k_150x8.jsonl")
    texts += [(row["question"], text) for row in samples for text in row["samples"]]
    return records + [
        {"problem": problem.strip(), "response": text, "answer": answers[problem.strip()]}
        for problem, text in texts
        if problem.strip() in answers
    ]


def humaneval_with_bugs(data: Path) -> Records:
    """A trace writes the reference solution with an operator or number changed, then mends it."""
    chance, records = Random(0), []
    for row in read(data / "code/HumanEval.jsonl"):
        sound = row["prompt"] + row["canonical_solution"]
        if mutants := list(_mutants(sound, first_line=row["prompt"].count("\n") + 1)):
            steps = [f"```python\n{code}\n```" for code in (chance.choice(mutants), sound)]
            records.append(
                {"problem": row["prompt"], "steps": steps}
                | {"test": row["test"], "entry_point": row["entry_point"]}
                | {"annotations": [{"annotator": "planted", "ratings": [-1, 1]}]}
            )
    return records


def _mutants(source: str, first_line: int) -> Iterator[str]:
    for place in range(sum(1 for _ in ast.walk(ast.parse(source)))):
        module = ast.parse(source)
        node: Any = list(ast.walk(module))[place]
        if getattr(node, "lineno", 0) < first_line:
            continue
        if type(getattr(node, "op", None)) in _SWAPS:
            node.op = _SWAPS[type(node.op)]()
        elif isinstance(node, ast.Compare) and type(node.ops[0]) in _SWAPS:
            node.ops[0] = _SWAPS[type(node.ops[0])]()
        elif isinstance(node, ast.Constant) and type(node.value) is int:
            node.value += 1
        else:
            continue
        yield ast.unparse(module)


def _ratings(row: dict[str, Any]) -> list[int]:
    return [1] * len(row["steps"]) if row["label"] < 0 else [1] * row["label"] + [-1]
