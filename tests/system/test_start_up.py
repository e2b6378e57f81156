"""`import` and `export` start quickly, because they load no package that they do not use."""

import os
import subprocess
import sys

import pytest

from tests.support.records import SLIP, as_lines

HEAVY = {
    *("numpy", "sympy", "torch", "transformers", "pyarrow", "PIL"),
    *("celery", "kombu", "rest_framework", "gunicorn", "psycopg", "boto3", "httpx"),
    *("rich", "pygments", "markdown_it", "django.contrib.admin"),
    "annotate.migrations.0007_checklists_and_site",
}
_LISTING_MODULES = """
import sys
from steplabel.cli import main
main()
print(*sys.modules)
"""


@pytest.mark.once
def test_import_and_export_load_no_heavy_package(tmp_path):
    def modules_of(*arguments):
        env = os.environ | {"STEPLABEL_HOME": str(tmp_path / "home"), "DATABASE_URL": ""}
        command = [sys.executable, "-c", _LISTING_MODULES, *arguments]
        return set(subprocess.check_output(command, env=env, text=True).splitlines()[-1].split())

    labels = {
        "annotations": [{"annotator": "ann", "ratings": [1, -1]}],
        "suggestions": [{"source": "judge", "scores": [0.9, 0.1, 0.2]}],
    }
    (path := tmp_path / "traces.jsonl").write_text(as_lines([SLIP | labels]))
    export = ("export", "--project", "p", "--output", tmp_path / "out.jsonl", "--format")

    first = modules_of("import", path, "--project", "first")
    later = {
        "import": modules_of("import", path, "--project", "p"),
        **{name: modules_of(*export, name) for name in ("prm800k", "stepwise", "traces")},
    }

    assert "annotate.migrations.0007_checklists_and_site" in first  # it made the database
    assert {name: loaded & HEAVY for name, loaded in later.items() if loaded & HEAVY} == {}
