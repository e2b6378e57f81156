"""The source uses no private part of the frameworks, except where it says why."""

import ast
import inspect
import pkgutil
from importlib import import_module
from pathlib import Path

import annotate

ROOT = Path(__file__).parents[1]
FRAMEWORKS = ("django", "rest_framework", "celery", "kombu", "transformers")
# Public in spite of the underscore: Django documents the first four, and Python the rest.
DOCUMENTED = {
    "_meta",
    "_base_manager",
    "_default_manager",
    "_state",
    "_replace",
    "_asdict",
    "_fields",
    "_make",
    "_exit",
}


def is_private(name):
    return name.startswith("_") and not name.endswith("_") and name not in DOCUMENTED


def private_uses(tree):
    """Yield private imports, private attributes of other objects, and patches of a framework."""
    imported = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                parts = f"{getattr(node, 'module', '')}.{alias.name}".strip(".").split(".")
                if parts[0] in FRAMEWORKS:
                    imported.add(alias.asname or alias.name.partition(".")[0])
                    yield from filter(is_private, parts)
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            owner = ast.unparse(node.value)
            is_patch = isinstance(node.ctx, ast.Store) and owner.partition(".")[0] in imported
            if is_patch or (is_private(node.attr) and owner not in ("self", "cls")):
                yield f"{owner}.{node.attr}"


def test_nothing_private_is_imported_read_or_patched():
    found = {
        (str(path.relative_to(ROOT)), use)
        for package in ("annotate", "inference", "steplabel", "training")
        for path in (ROOT / package).rglob("*.py")
        for use in private_uses(ast.parse(path.read_text()))
    }

    assert found == {("annotate/api/authentication.py", "request._request")}


def test_only_the_transport_overrides_private_methods():
    found = set()
    for info in pkgutil.walk_packages(annotate.__path__, "annotate."):
        if info.name == "annotate.storage.bucket":  # imports boto3
            continue
        for name, ours in inspect.getmembers(import_module(info.name), inspect.isclass):
            if ours.__module__ == info.name:
                bases = [base for base in ours.__mro__ if base.__module__.startswith(FRAMEWORKS)]
                found |= {
                    f"{info.name}.{name}.{method}"
                    for method, value in vars(ours).items()
                    if is_private(method) and inspect.isfunction(value)
                    if any(method in vars(base) for base in bases)
                }

    assert found == {
        f"annotate.jobs.transport.Channel.{name}" for name in ("_put", "_get", "_size")
    }
