import pytest
from playwright.sync_api import expect

from tests.support.batches import of_subjects
from tests.system.browser.accessibility import serious_findings
from tests.system.browser.screen import Screen, sign_in

pytestmark = pytest.mark.browser


def test_a_lead_sends_a_subject_to_its_expert_and_takes_it_back(new_page, api, second_person):
    slug, lead = api.new_project(of_subjects(algebra=2, chemistry=60)), new_page()
    assert second_person.post(f"projects/{slug}/next/").status_code == 200
    lead.goto(f"/projects/{slug}/batches/")
    lead.get_by_role("link", name="Choose traces to send").click()
    lead.fill("[name=meta]", "subject=chemistry")
    lead.get_by_role("button", name="Find").click()
    lead.get_by_label("All that match").check()
    lead.get_by_role("button", name="Send to…").click()
    lead.get_by_label("Name").fill("Chemistry")
    lead.get_by_label("Note").fill("Check the units.")
    lead.get_by_role("button", name="Send 60 traces").click()
    expect(lead.get_by_text("Tick at least one person.")).to_be_visible()
    assert serious_findings(lead) == []
    lead.get_by_label("second").check()
    lead.get_by_role("button", name="Send 60 traces").click()
    expect(lead.get_by_text("60 are waiting for this person.")).to_be_visible()

    expert = new_page(signed_in=False)
    sign_in(expert, "second")
    expert.goto(f"/projects/{slug}/")
    expect(expert.get_by_text("Check the units.")).to_be_visible()
    screen = Screen(expert, api, slug)
    for problem in ("Problem 1", "Problem 3"):  # they had the first one open
        screen.shows(problem)
        screen.finish("a Enter")
    assert len(screen.stored()) == 2

    lead.reload()
    expect(lead.get_by_role("row", name="second 1 0 59")).to_be_visible()
    assert serious_findings(lead) == []
    lead.once("dialog", lambda dialog: dialog.accept())
    lead.get_by_role("button", name="Take back").click()
    expect(lead.get_by_text("59 traces went back to the queue.")).to_be_visible()
