"""The script that runs inside the sandbox: the code, then its tests, then one line of results.

It has the standard library and nothing else.
"""

import ast
import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

_LONGEST = 200


class Results:
    def __init__(self) -> None:
        self.passed = self.failed = 0
        self.first_failure = ""
        # The first failure's kind: "test", "undefined", or "sandbox" if that may be to blame.
        self.kind = ""

    @contextmanager
    def counting(self, test: str, *, only_failure: bool = False) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.failed += 1
            if self.failed == 1:
                is_plain = isinstance(error, AssertionError)
                raised = f"raises {type(error).__name__}: {str(error)[:_LONGEST]}".rstrip(": ")
                self.first_failure = f"`{test[:_LONGEST]}` {'fails' if is_plain else raised}"
                self.kind = _kind_of(error)
        else:
            self.passed += not only_failure


def _kind_of(error: BaseException) -> str:
    if isinstance(error, ImportError | OSError) or "start new thread" in str(error):
        return "sandbox"
    return "undefined" if isinstance(error, NameError) else "test"


class CountAsserts(ast.NodeTransformer):
    """Lets the tests go on after a failed `assert`, unless they mean to catch it themselves."""

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        test = ast.Constant(ast.unparse(node.test))
        counting = ast.Call(ast.Name("__counting__", ast.Load()), [test], [])
        return ast.With([ast.withitem(counting)], [node])

    def visit_Try(self, node: ast.Try) -> ast.AST:
        return node

    def visit_With(self, node: ast.With) -> ast.AST:
        return node


def main() -> None:
    task, results = json.load(sys.stdin), Results()
    space: dict[str, Any] = {"__name__": "solution", "__counting__": results.counting}
    _load(task["sources"], space, results)
    own = dict(space)
    for source in task["tests"]:
        try:
            tests = ast.fix_missing_locations(CountAsserts().visit(ast.parse(source)))
        except (SyntaxError, ValueError) as error:
            _report(task, {"unreadable": str(error)})
        with results.counting("the tests' own code", only_failure=True):
            exec(compile(tests, "tests", "exec"), space)
    added = {name: value for name, value in space.items() if own.get(name) is not value}
    for name, test in _tests_in(added, task["entry_point"], space):
        before = results.passed + results.failed
        with results.counting(name, only_failure=True):
            test()
        results.passed += results.passed + results.failed == before
    _report(task, vars(results))


def _load(sources: list[str], space: dict[str, Any], results: Results) -> None:
    """An example that fails beside the definitions does not make those wrong."""
    for source in sources:
        for statement in ast.parse(source).body:
            is_import = isinstance(statement, ast.Import | ast.ImportFrom)
            counting = results.counting(ast.unparse(statement), only_failure=True)
            with counting if is_import else suppress(BaseException):
                exec(compile(ast.Module([statement], []), "solution", "exec"), space)


def _tests_in(
    added: dict[str, Any], entry_point: str, space: dict[str, Any]
) -> Iterator[tuple[str, Callable[[], object]]]:
    """HumanEval's `check`, functions called `test…` that take nothing, and `unittest` cases."""
    if entry_point and "check" in added:
        yield f"check({entry_point})", lambda: added["check"](eval(entry_point, space))
    unittest = sys.modules.get("unittest")
    for name, value in added.items():
        if unittest and isinstance(value, type) and issubclass(value, unittest.TestCase):
            for case in unittest.defaultTestLoader.loadTestsFromTestCase(value):
                yield case.id().removeprefix("solution."), case.debug
        elif (
            name.startswith("test")
            and hasattr(value, "__code__")
            and not value.__code__.co_argcount
        ):
            yield name, value


def _report(task: dict[str, Any], results: dict[str, Any]) -> None:
    os.write(1, f"\n{task['mark']}{json.dumps(results)}\n".encode())
    os._exit(0)


if __name__ == "__main__":
    main()
