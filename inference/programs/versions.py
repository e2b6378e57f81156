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
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_LONGEST = 200_000


class Version(NamedTuple):
    """`sources` run in order. With `is_whole` the step put code forward as working."""

    step: int
    sources: tuple[str, ...]
    is_whole: bool


def versions_of(trace: Trace, entry_point: str) -> list[Version]:
    """Fenced blocks add up, and a later definition wins. Without any, the steps are the code."""
    return list(_from_blocks(trace, entry_point)) or list(_from_lines(trace, entry_point))


def _from_blocks(trace: Trace, entry_point: str) -> Iterator[Version]:
    sources, defined = _given_code(trace.problem), set()
    for number in trace.positions:
        blocks = _blocks(trace.steps[number - 1])
        sources += blocks
        new = {name for block in blocks for name in _defined_in(block)}
        defined |= new
        if new and (not entry_point or entry_point in defined):
            yield Version(number, sources, is_whole=True)


def _from_lines(trace: Trace, entry_point: str) -> Iterator[Version]:
    code = trace.problem.rstrip() + "\n" if _defined_in(trace.problem, with_stubs=True) else ""
    for number in trace.positions:
        before = trace.separators[number - 1] if trace.separators else "\n"
        code += before + trace.steps[number - 1]
        defined = _defined_in(code)
        if defined and (not entry_point or entry_point in defined):
            yield Version(number, (code,), is_whole=len(trace.positions) == 1)


def _given_code(problem: str) -> tuple[str, ...]:
    return (problem,) if _defined_in(problem, with_stubs=True) else _blocks(problem)


def _blocks(text: str) -> tuple[str, ...]:
    fenced = (
        textwrap.dedent(span.body)
        for span in spans(text)
        if span.kind == "code_block" and _PYTHON_FENCE.match(text, span.start)
    )
    return tuple(filter(_parsed, fenced))


def _defined_in(source: str, *, with_stubs: bool = False) -> set[str]:
    statements = module.body if (module := _parsed(source)) else []
    definitions = (each for each in statements if isinstance(each, _DEFINITIONS))
    return {each.name for each in definitions if with_stubs or not all(map(_is_idle, each.body))}


def _is_idle(statement: ast.stmt) -> bool:
    """A docstring, `...` or `pass`."""
    is_constant = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_constant or isinstance(statement, ast.Pass)


def _parsed(source: str) -> ast.Module | None:
    """Nothing is run here."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source) if len(source) <= _LONGEST else None
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
