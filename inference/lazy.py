"""Import a module when it is first used, so that a command loads only what it runs."""

import builtins
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from types import SimpleNamespace
from typing import Any

_module_named = cache(import_module)
_one_block = threading.Lock()


class _LazyModule:
    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(_module_named(self.__name__), attribute)


@contextmanager
def lazy_imports() -> Iterator[None]:
    """Put off each `import module` and `from package import module` in the block.

    It takes only modules, and no dotted name after `import`. Quote the annotations that use one.
    Type checkers and the linter of layers see ordinary imports.
    """
    thread = threading.get_ident()

    def import_later(name: str, *rest: Any, **named: Any) -> Any:
        if threading.get_ident() != thread:
            return import_now(name, *rest, **named)
        _globals, _locals, modules, _level = rest
        if modules:
            return SimpleNamespace(**{each: _LazyModule(f"{name}.{each}") for each in modules})
        return _LazyModule(name)

    with _one_block:
        import_now, builtins.__import__ = builtins.__import__, import_later
        try:
            yield
        finally:
            builtins.__import__ = import_now
