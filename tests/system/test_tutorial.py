"""The commands of the tutorial and the README, read from those pages. The model is scripted."""

import re
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet
import pytest

from tests.support.clone import ROOT
from tests.support.harness import demo
from tests.support.model_server import ModelServer
from tests.support.records import from_lines

pytestmark = pytest.mark.once

# These install, or serve until they are stopped. Other tests run them.
_LEFT_OUT = re.compile(r"^(make|git|cd|pip|pipx|uv) |^steplabel serve\b")


@pytest.fixture
def model():
    with ModelServer() as server:
        yield server


def commands_of(page, model):
    blocks = re.findall(r"^```sh\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
    lines = re.sub(r"--server \S+", f"--server {model.url}", "".join(blocks)).splitlines()
    return "\n".join(line for line in lines if not _LEFT_OUT.search(line))


def run_in_clone(site, commands):
    """Run them in a folder whose `.venv` leads to the environment under test."""
    (site.home / ".venv/bin").mkdir(parents=True, exist_ok=True)
    programs = Path(sys.executable).parent
    (site.home / ".venv/bin/activate").write_text(f'PATH="{programs}:$PATH"\n')
    result = subprocess.run(
        ["bash", "-e", "-c", commands], env=site.env, cwd=site.home, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_tutorial_ends_in_a_data_set_with_a_promise_and_measured_sources(site, model):
    site.start("--demo")
    api = site.add_user("reader", "--admin")
    demo.wait_for_jobs(api)
    labelled = demo.label_until_finished(api, demo.true_ratings(api))

    output = run_in_clone(site, commands_of("docs/researchers/tutorial.md", model))

    rows = pyarrow.parquet.read_table(site.home / "demo-data/data").to_pylist()
    assert len(rows) == 200
    assert sum(row["label_source"] == "machine" for row in rows) == 200 - labelled > 0
    assert "at most 25% of the traces" in output
    assert re.search(rf"machine: \d+ of {200 - labelled} labels are wrong", output)
    sources = api.get("projects/demo/sources/").json()["sources"]
    assert {"arithmetic", "combined"} <= {s["name"] for s in sources if s["f1"] is not None}
    assert api.get("projects/mine/").json()["settings"]["target_error"] == 0.1
    [mine] = api.export("mine", "traces")
    assert "judge" in {suggestion["method"] for suggestion in mine["suggestions"]}


def test_the_readme_leads_from_a_file_to_exported_labels(site, model):
    before, _, after = commands_of("README.md", model).partition("steplabel export")
    run_in_clone(site, f". .venv/bin/activate\n{before}")
    site.start()
    api = site.add_user("reader", "--admin")
    demo.submit(api, api.post("projects/algebra/next/").json(), [-1])

    run_in_clone(site, f". .venv/bin/activate\nsteplabel export{after}")

    [line] = from_lines((site.home / "labels.jsonl").read_bytes())
    assert line["label"]["steps"][0]["completions"][0]["rating"] == -1
