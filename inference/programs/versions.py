"""The code as it stands after each step."""

import ast
import re
import textwrap
import warnings
from collections.abc import Iterator
from typing import NamedTuple

from inference.labellers.protocol import Trace
from inference.spans import spans

_PYTHON_FENCE = re.compile(r"\s*(?:`{3,}|~{3,})[ ]*(?:python3?|py)?[ \t\r]*\n", re.IGNORECASE)
_LONGEST = 200_000

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


class Version(NamedTuple):
    """`sources` run in order. With `is_whole` the code is put forward as working."""

    step: int
    sources: tuple[str, ...]
    is_whole: bool
    # It changes a definition, and does not only add new ones.
    is_rewrite: bool = False
    # The steps are the lines of one program.
    is_bare: bool = False


def versions_of(trace: Trace, entry_point: str) -> list[Version]:
    """Fenced blocks add up, and a later definition wins. Without any, the steps are the code."""
    return list(_from_blocks(trace, entry_point)) or list(_from_lines(trace, entry_point))


def _from_blocks(trace: Trace, entry_point: str) -> Iterator[Version]:
    sources = _given_code(trace.problem)
    in_force = _definitions(*sources)
    for number in trace.positions:
        blocks = _blocks(trace.steps[number - 1])
        sources += blocks
        # A step may quote code only to talk about it.
        new = {
            name: each
            for name, each in _definitions(*blocks).items()
            if name not in in_force or ast.dump(each) != ast.dump(in_force[name])
        }
        is_rewrite, in_force = bool(new.keys() & in_force.keys()), in_force | new
        if not all(map(_is_stub, new.values())) and _is_ready(in_force, entry_point):
            has_stubs = any(map(_is_stub, in_force.values()))
            yield Version(number, sources, is_whole=not has_stubs, is_rewrite=is_rewrite)


def _from_lines(trace: Trace, entry_point: str) -> Iterator[Version]:
    code = trace.problem.rstrip() + "\n" if _definitions(trace.problem) else ""
    for number in trace.positions:
        before = trace.separators[number - 1] if trace.separators else "\n"
        code += before + trace.steps[number - 1]
        if _is_ready(_definitions(code), entry_point):
            yield Version(number, (code,), is_whole=len(trace.positions) == 1, is_bare=True)


def _given_code(problem: str) -> tuple[str, ...]:
    return (problem,) if _definitions(problem) else _blocks(problem)


def _blocks(text: str) -> tuple[str, ...]:
    fenced = (
        textwrap.dedent(span.body)
        for span in spans(text)
        if span.kind == "code_block" and _PYTHON_FENCE.match(text, span.start)
    )
    return tuple(filter(_parsed, fenced))


def _definitions(*sources: str) -> dict[str, Definition]:
    statements = (each for module in map(_parsed, sources) if module for each in module.body)
    return {each.name: each for each in statements if isinstance(each, Definition)}


def _is_ready(definitions: dict[str, Definition], entry_point: str) -> bool:
    if entry_point:
        return entry_point in definitions and not _is_stub(definitions[entry_point])
    return not all(map(_is_stub, definitions.values()))


def _is_stub(definition: Definition) -> bool:
    """A function of no more than a docstring, `...`, `pass` or `raise NotImplementedError`."""
    return not isinstance(definition, ast.ClassDef) and all(
        isinstance(each, ast.Pass)
        or (isinstance(each, ast.Expr) and isinstance(each.value, ast.Constant))
        or (isinstance(each, ast.Raise) and "NotImplemented" in ast.unparse(each))
        for each in definition.body
    )


def _parsed(source: str) -> ast.Module | None:
    """Nothing is run here."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source) if len(source) <= _LONGEST else None
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
