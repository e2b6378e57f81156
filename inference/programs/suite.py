"""Find a record's tests, and run them in the sandbox."""

import secrets
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from inference import sandbox
from inference.labellers.evidence import Count

_HARNESS = files(__package__).joinpath("harness.py").read_text(encoding="utf-8")
_SET_UP = ("test_imports", "test_setup_code")
_TESTS = ("test", "tests", "test_list")


class Suite(NamedTuple):
    tests: list[str]
    entry_point: str


class Results(Struct):
    passed: Count = 0
    failed: Count = 0
    first_failure: str = ""
    kind: str = ""
    # Why the run gave no results.
    stopped: str = ""


def suite_in(meta: Mapping[str, Any]) -> Suite | None:
    """Reads the fields of HumanEval and of MBPP."""
    tests = next(filter(None, (_texts(meta.get(name)) for name in _TESTS)), None)
    set_up = [text for name in _SET_UP for text in _texts(meta.get(name))]
    entry_point = meta.get("entry_point")
    is_name = isinstance(entry_point, str) and entry_point.isidentifier()
    return Suite(set_up + tests, str(entry_point) if is_name else "") if tests else None


def run_suite(suite: Suite, sources: Sequence[str], limits: sandbox.Limits) -> Results:
    # Code that merely prints what looks like results does not pass.
    mark = secrets.token_hex(16)
    task = suite._asdict() | {"sources": sources, "mark": mark}
    run = sandbox.run(_HARNESS, msgspec.json.encode(task), limits)
    if run.stopped_for == "time":
        return Results(stopped=f"It ran past the limit of {limits.seconds} s, and was stopped.")
    if run.stopped_for == "output":
        return Results(stopped="It printed too much, and was stopped.")
    try:
        return msgspec.json.decode(run.output.partition(mark)[2], type=Results)
    except msgspec.MsgspecError:
        return Results(stopped="It ended, or crashed, before the tests did.")


def _texts(value: Any) -> list[str]:
    listed = value if isinstance(value, list) else [value]
    return [each for each in listed if isinstance(each, str) and each.strip()]
