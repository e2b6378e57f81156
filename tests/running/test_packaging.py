import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.chromium import chromium
from tests.support.site import new_site, sign_in_link

pytestmark = pytest.mark.packaging

ROOT = Path(__file__).parents[2]


def run(*command, cwd):
    result = subprocess.run(
        [str(part) for part in command], cwd=cwd, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def repository(tmp_path):
    """The working tree as a fresh clone would have it: nothing that git ignores."""
    copy = tmp_path / "repository"
    listed = run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.splitlines():
        if (ROOT / name).exists():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    git = ["git", "-c", "user.name=tests", "-c", "user.email=tests@example.org"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]):
        run(*git, *arguments, cwd=copy)
    return copy


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_alone_it_serves_the_demo_with_typeset_maths(repository, tmp_path, source):
    requirement = f"git+{repository.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, cwd=repository)
        [requirement] = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "venv", "environment", cwd=tmp_path)
    run("environment/bin/pip", "install", "-c", ROOT / "constraints.txt", requirement, cwd=tmp_path)
    shutil.rmtree(repository)

    program = [tmp_path / "environment/bin/steplabel"]
    with new_site(tmp_path, program=program) as site, chromium() as browser:
        page = browser.new_page()
        page.goto(sign_in_link(site.start("--demo")))
        site.run("project", "demo", "--set", "blind_share=0")
        page.get_by_role("link", name="Start labelling").click()

        expect(page.locator("[data-step] .katex").first).to_be_visible()
        assert page.evaluate("document.fonts.load('1em KaTeX_Main').then(faces => faces.length)")
