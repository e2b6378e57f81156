import pytest
from playwright.sync_api import expect

from tests.support.records import planted, rated, several_planted
from tests.system.browser.accessibility import serious_findings

pytestmark = pytest.mark.browser

PASSED = "Step 1: correct - fine\nStep 2: correct - near enough\nStep 3: correct - fine"


def test_a_researcher_edits_the_prompt_compares_and_deletes_the_worse(new_page, api, model):
    records = [rated([1, -1], record=each) for each in several_planted(8)]
    records += [rated([1, 1, 1], record=planted(None, problem=f"Sound {n}")) for n in range(8)]
    usual, slug = model.script, api.new_project(records)
    model.script = lambda asked, index: PASSED if "lenient" in asked.text else usual(asked, index)
    api.ended(api.start_run(slug, "judge", server=api.add_server(model="scripted", url=model.url)))
    page, findings = new_page(), []
    page.goto(f"/projects/{slug}/prelabels/")

    page.get_by_role("link", name="Judge (scripted)").click()
    findings += serious_findings(page)
    page.get_by_role("link", name="Edit it, and measure again").click()
    prompt = page.get_by_label("The judge's prompt")
    prompt.fill(f"{prompt.input_value()} Be <i>lenient</i>.")
    page.get_by_role("button", name="Show the cost").click()
    page.get_by_role("button", name="Start the run").click()

    verdict = "Judge (scripted) is better than Judge (scripted-2)"
    expect(page.get_by_role("status")).to_contain_text(verdict, timeout=60_000)
    expect(page.locator("pre ins")).to_contain_text("Be <i>lenient</i>.")
    findings += serious_findings(page)
    page.get_by_role("link", name="What is number 0?").click()
    page.get_by_role("link", name="Next").click()
    expect(page.get_by_text("2 of 8 where they differ")).to_be_visible()
    expect(page.get_by_text("3 of 3 say correct: near enough").last).to_be_visible()
    findings += serious_findings(page)
    page.get_by_role("link", name="Back to the comparison").click()
    page.get_by_role("link", name="Judge (scripted-2)").click()
    page.get_by_label("Name").fill("Lenient")
    page.get_by_role("button", name="Rename").click()
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Delete this source").click()
    expect(page.get_by_role("status")).to_have_text("“Lenient” is deleted.")
    assert findings == []
