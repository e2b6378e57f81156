import re

import pytest
from playwright.sync_api import expect

from tests.support.model_server import BLUNDER
from tests.support.records import from_lines, numbered
from tests.support.site import new_site, sign_in_link
from tests.system.browser.accessibility import serious_findings
from tests.system.browser.screen import Screen

pytestmark = pytest.mark.browser

TRACES = 200
SHOWN_TRACE = """() => {
  const trace = document.querySelector("[data-trace]");
  const [first, second] = document.querySelectorAll("[data-step]");
  if (!trace) return null;
  return { id: trace.dataset.trace, isFilled: !!first.dataset.rating, second: second.innerText };
}"""


@pytest.fixture
def newcomer(browser, tmp_path):
    """The first admin of an empty site, who has opened the link that it printed."""
    with new_site(tmp_path) as site, browser.new_context(base_url=site.url) as context:
        page = context.new_page()
        page.goto(sign_in_link(site.start()))
        yield page


def take_next_step(page, button):
    expect(page.locator(".next .button")).to_have_text(button)
    page.locator(".next .button").click()


def test_the_pages_lead_from_an_empty_site_through_a_judge_and_a_target_to_an_export(
    newcomer, model, write
):
    records, page = numbered(TRACES), newcomer
    for record in records[::2]:
        record["steps"][1] += f", a {BLUNDER}"

    page.get_by_role("link", name="Create the first project").click()
    page.get_by_label("Name", exact=True).fill("To a target")
    page.get_by_role("button", name="Create the project").click()
    page.get_by_label("File", exact=True).set_input_files(write(records))
    page.get_by_role("button", name="Preview").click()
    page.get_by_role("button", name=re.compile("^Import")).click()
    expect(page.locator("#recent")).to_contain_text(f"Added {TRACES} traces.")

    take_next_step(page, "Add a model")
    page.get_by_label("Name", exact=True).fill("local")
    page.get_by_label("Model", exact=True).fill("scripted")
    page.get_by_label("Address").fill(model.url)
    page.get_by_role("button", name="Save and test").click()
    page.get_by_role("link", name="Run the judge").click()
    page.get_by_role("button", name="Show the cost").click()
    page.get_by_role("button", name="Start the run").click()
    expect(page.locator("#job")).to_contain_text(f"{TRACES} suggested")

    take_next_step(page, "Set a target")
    page.get_by_label("Target error").fill("0.15")
    page.get_by_role("button", name="Save the settings").click()
    take_next_step(page, "Label traces")

    page.wait_for_url("**/label/")
    screen = Screen(page, None, "to-a-target")
    page.wait_for_selector("[data-step]")
    # A trace that was fetched ahead can be accepted, and then leaves the screen by itself.
    while shown := page.evaluate(SHOWN_TRACE):
        if shown["isFilled"]:
            screen.read()
            screen.press("Enter")
        else:
            screen.press("2 x Enter" if BLUNDER in shown["second"] else "a Enter")
        page.wait_for_selector(
            f'[data-trace]:not([data-trace="{shown["id"]}"]), [data-empty-reason]'
        )
    page.reload()
    screen.shows("The work is finished")

    page.get_by_role("link", name="To a target").click()
    expect(page.locator("#target")).to_contain_text("at most 15% of the traces of the finished")
    expect(page.locator("#target")).to_contain_text("It misses 0%")
    assert serious_findings(page) == []
    take_next_step(page, "Export the labels")
    page.check("[value=traces]")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()

    rows = from_lines(download.value.path().read_text())
    by_machine = [row for row in rows if row["label"]["source"] == "machine"]
    assert len(by_machine) == TRACES - sum(bool(row.get("annotations")) for row in rows) > 0
    assert {row["accepted"]["source"] for row in by_machine} == {"combined"}
    for row in rows:
        is_wrong = BLUNDER in row["steps"][1]["text"]
        assert row["label"]["ratings"] == ([1, -1, None] if is_wrong else [1, 1, 1])
        assert row in by_machine or row["annotations"][0]["annotator"]
