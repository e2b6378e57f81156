"""My labels shows what this browser has not sent yet, and sends it."""

import pytest
from playwright.sync_api import expect

from tests.support.records import numbered
from tests.system.browser.accessibility import serious_findings

pytestmark = pytest.mark.browser

SUBMIT = "**/submit/"


def leave_two_unsent(screen):
    screen.page.route(SUBMIT, lambda route: route.abort())
    screen.finish("2 x Enter")
    screen.finish("a Enter")
    screen.page.get_by_role("link", name="My labels").click()
    return screen.page.locator("#unsent")


def test_unsent_submissions_are_listed_until_the_server_has_them(open_screen):
    screen = open_screen(numbered(3))
    page, unsent = screen.page, leave_two_unsent(screen)

    rows = unsent.get_by_role("listitem")
    expect(rows).to_contain_text(["Step 2 is incorrect.", "No error."])
    expect(rows).to_contain_text(["Problem 1", "Problem 2"])
    expect(unsent).to_contain_text("The server does not answer.")
    assert serious_findings(page) == []

    page.unroute(SUBMIT)

    expect(unsent).to_be_hidden()
    expect(page.locator("tbody tr")).to_contain_text(["No error", "First error at step 2"])
    assert screen.stored() == [[1, -1, None], [1, 1, 1]]


def test_a_refused_submission_stays_until_it_is_opened_or_discarded(open_screen, api):
    screen = open_screen(numbered(3))
    page, unsent = screen.page, leave_two_unsent(screen)
    page.route(SUBMIT, lambda route: route.fulfill(status=409, json={"detail": "It is <b>gone."}))
    expect(unsent.locator(".bad")).to_have_text(["Not saved. It is <b>gone."] * 2)

    page.goto(f"/projects/{api.new_project([])}/my-labels/")
    expect(unsent).to_be_hidden()
    page.go_back()
    page.once("dialog", lambda dialog: dialog.accept())
    unsent.get_by_role("button", name="Discard").last.click()
    expect(unsent.get_by_role("listitem")).to_have_count(1)
    unsent.get_by_role("link", name="Open").click()

    expect(screen.step(2)).to_have_attribute("data-rating", "-1")
    assert screen.ratings == [1, -1, None]
