"""A refused form's error is in view, and has the focus."""

import pytest
from playwright.sync_api import expect

from tests.support.records import SLIP

pytestmark = pytest.mark.browser


@pytest.mark.parametrize("width", [360, 1360])
def test_a_refused_setting_is_in_view_and_what_was_typed_is_kept(new_page, api, width):
    page = new_page(viewport={"width": width, "height": 700})
    page.goto(f"/projects/{api.new_project([SLIP])}/settings/#target")
    page.get_by_label("Name", exact=True).fill("Another name")
    page.get_by_label("Split raw responses").select_option("pattern")
    page.get_by_label("The pattern to split at").fill("(")

    page.get_by_role("button", name="Save the settings").click()

    expect(page.locator(".errorlist")).to_be_in_viewport(ratio=1)
    expect(page.get_by_label("The pattern to split at")).to_be_focused()
    expect(page.get_by_text("Nothing was saved")).to_be_in_viewport()
    expect(page.get_by_label("Name", exact=True)).to_have_value("Another name")


def test_an_error_in_a_fold_is_unfolded(new_page, api):
    page = new_page()
    page.goto(f"/projects/{api.new_project([SLIP])}/models/")
    page.get_by_text("More settings").click()
    page.get_by_label("Seed").fill("-1")

    page.get_by_role("button", name="Train now").click()

    expect(page.get_by_text("Give 0 or more.")).to_be_in_viewport()
    expect(page.get_by_label("Seed")).to_be_focused()


def test_a_button_that_a_second_tab_has_outdated_leads_back_to_its_page(new_page, api):
    people, first, second = f"/projects/{api.new_project([SLIP])}/people/", new_page(), new_page()
    first.goto(people)
    first.get_by_role("button", name="Create a link").click()
    expect(first.get_by_role("button", name="Withdraw")).to_be_visible()
    second.goto(people)
    second.get_by_role("button", name="Withdraw").click()
    expect(second.get_by_text("The invitation is withdrawn.")).to_be_visible()

    first.get_by_role("button", name="Withdraw").click()

    expect(first.get_by_role("alert")).to_be_focused()
    expect(first.get_by_role("alert")).to_contain_text("no such invitation")
    expect(first).to_have_url(people)
