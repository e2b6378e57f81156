"""Retake the manual's pictures from a new site with the demo project. Run `make screenshots`."""

import csv
import io
import os
import secrets
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
from PIL import Image
from playwright.sync_api import Browser, Page, sync_playwright

from annotate.formats.records import Json
from tests.support.harness import demo
from tests.support.harness.processes import HOST, free_port, serving

ROOT = Path(__file__).parents[1]
IMAGES = ROOT / "docs/images"
WIDTH = 1200


class Site:
    def __init__(self, home: Path) -> None:
        self.home, self.port, self.password = home, free_port(), secrets.token_hex(12)
        self.url = f"http://{HOST}:{self.port}"
        self.env = {
            "PATH": os.environ["PATH"],
            "PYTHONPATH": str(ROOT),
            "STEPLABEL_HOME": str(home),
        }

    def add_user(self, name: str, *flags: str) -> httpx.Client:
        self._run("user", name, "--password-stdin", *flags)
        headers = {"Authorization": f"Bearer {self._run('token', name)}"}
        return httpx.Client(
            base_url=f"{self.url}/api/v1/", headers=headers, trust_env=False, timeout=60
        )

    def sign_in(self, browser: Browser, name: str) -> Page:
        page = browser.new_page(base_url=self.url, color_scheme="light")
        page.goto("/login/")
        page.fill("[name=username]", name)
        page.fill("[name=password]", self.password)
        page.keyboard.press("Enter")
        page.wait_for_url("/")
        return page

    def _run(self, *arguments: str) -> str:
        command = [sys.executable, "-m", "steplabel", *arguments]
        return subprocess.check_output(
            command, env=self.env, input=self.password, text=True
        ).strip()


@contextmanager
def demo_site() -> Iterator[Site]:
    with TemporaryDirectory() as folder:
        site = Site(Path(folder))
        command = [sys.executable, "-m", "steplabel", "serve", "--demo", f"--port={site.port}"]
        with serving(command, site.env, site.port, "/healthz", site.home / "log"):
            yield site


def save(page: Page, name: str, height: int) -> None:
    page.set_viewport_size({"width": WIDTH, "height": height})
    page.wait_for_timeout(1500)  # cards that load after the page, and typeset maths
    picture = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
    # A palette makes the file much smaller. The default method dulls the rare colours.
    smaller = picture.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
    smaller.save(IMAGES / f"{name}.png", optimize=True)
    print(f"docs/images/{name}.png")


def take_results(page: Page) -> None:
    for name, path, height in (
        ("overview", "", 1090),
        ("prelabels", "prelabels/", 845),
        ("export", "export/", 900),
    ):
        page.goto(f"/projects/demo/{path}")
        save(page, name, height)


def take_import(page: Page, api: httpx.Client, folder: Path) -> None:
    api.post("projects/", json={"slug": "maths"}).raise_for_status()
    with (table := folder / "round3.csv").open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["question", "model_output", "gold"])
        for record in demo.records(api):
            response = "\n\n".join(step["text"] for step in record["steps"])
            rows.writerow([record["problem"], response, record["answer"]])
    page.goto("/projects/maths/import/")
    page.set_input_files("[type=file]", table)
    page.get_by_role("button", name="Preview").click()
    page.wait_for_url("**/preview/**")
    save(page, "import", 720)


def next_with_suggested_error(api: httpx.Client, truth: dict[str, list[int]]) -> Json:
    """Label on until a trace of some length comes with an error pre-filled, and return it."""
    while True:
        given: Json = api.post(f"{demo.PROJECT}next/").raise_for_status().json()
        ratings = truth[given["trace"]["id"]]
        if len(ratings) >= 3 and ratings[-1] == -1 and given["hints"].get("prefilled"):
            return given
        demo.submit(api, given, ratings)


def open_when_tied(page: Page, trace_id: str) -> None:
    """The statistics job puts imported labels in the review queue, and the API omits that job."""
    for _ in range(60):
        page.goto(f"/projects/demo/review/{trace_id}/")
        if page.get_by_text("People are tied").count():
            return
        page.wait_for_timeout(1000)
    raise TimeoutError("The tie did not reach the review queue.")


def take_labelling_and_review(site: Site, browser: Browser, lead: httpx.Client, page: Page) -> None:
    # A target's random start and audit show no suggestions, so hand the accepted traces back.
    [audit] = lead.get(f"{demo.PROJECT}acceptances/").json()["acceptances"]
    undo = f"{demo.PROJECT}acceptances/{audit['id']}/change/"
    lead.post(undo, json={"action": "undo"}).raise_for_status()
    lead.patch(demo.PROJECT, json={"settings": {"order": "errors"}}).raise_for_status()
    demo.wait_for_jobs(lead)
    annotator = site.add_user("annotator-2", "--project=demo")
    truth = demo.true_ratings(lead)
    given = next_with_suggested_error(annotator, truth)
    screen = site.sign_in(browser, "annotator-2")
    screen.goto("/projects/demo/label/")
    save(screen, "label", 720)

    # A second person who misses the error makes the case for review.
    trace = given["trace"]
    demo.submit(annotator, given, truth[trace["id"]])
    missed = {"annotator": "annotator-3", "ratings": [1] * len(trace["steps"])}
    record = {"trace_id": trace["id"], "annotations": [missed]}
    lead.post(f"{demo.PROJECT}imports/", json=[record]).raise_for_status()
    demo.wait_for_jobs(lead)
    open_when_tied(page, trace["id"])
    save(page, "review", 720)


def main() -> None:
    with demo_site() as site, sync_playwright() as playwright:
        lead = site.add_user("researcher-1", "--admin")
        demo.wait_for_jobs(lead)
        annotator = site.add_user("annotator-1", "--project=demo")
        demo.label_until_finished(annotator, demo.true_ratings(lead))
        demo.wait_for_jobs(lead)

        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = site.sign_in(browser, "researcher-1")
        take_results(page)
        take_import(page, lead, site.home)
        take_labelling_and_review(site, browser, lead, page)


if __name__ == "__main__":
    main()
