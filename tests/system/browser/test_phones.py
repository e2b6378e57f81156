"""Labelling by touch on a phone, upright and sideways."""

import pytest
from playwright.sync_api import expect

from tests.support.records import numbered
from tests.system.browser.accessibility import serious_findings

pytestmark = pytest.mark.browser

_ = None
WORDY = {
    "problem": "A baker fills trays of twelve rolls, and sells them by the bag. " * 6,
    "answer": "40",
    "steps": [
        f"Tray {n} holds 12 rolls, so there are ${n} \\times 12 = {12 * n}$ rolls so far."
        for n in range(1, 7)
    ],
    "suggestions": [{"source": "prm", "scores": [0.9] * 6}],
}
# Whether a tap at the middle of each edge of an element would reach it.
IS_UNCOVERED = """element => {
  const { left, right, top, bottom } = element.getBoundingClientRect();
  const [x, y] = [(left + right) / 2, (top + bottom) / 2];
  const points = [[x, top + 2], [x, bottom - 2], [left + 2, y], [right - 2, y]];
  return points.every(point => element.contains(document.elementFromPoint(...point)));
}"""
PLACES = """all => all.map(each => {
  const { x, y, width, height } = each.getBoundingClientRect();
  return [x, y, width, height].map(Math.round);
})"""


@pytest.fixture(params=[(360, 740), (740, 360)], ids=["upright", "sideways"])
def phone(request, new_page):
    width, height = request.param
    return new_page(has_touch=True, is_mobile=True, viewport={"width": width, "height": height})


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def test_the_step_and_the_controls_are_in_sight_even_under_a_warning(open_screen, phone):
    screen = open_screen([*numbered(1), WORDY], page=phone, name="A project with a long name")
    phone.route("**/submit/", lambda route: route.abort())
    button(phone, "rest correct").tap()
    phone.locator("#submit").tap()
    screen.shows("A baker")
    screen.warns("Not saved yet")

    for part in (screen.step(1).locator(".text"), *phone.locator(".bar button:visible").all()):
        assert part.evaluate(IS_UNCOVERED), part.inner_text()
    expect(button(screen.step(1), "Incorrect")).to_be_in_viewport(ratio=1)
    assert screen.step(1).locator(".text").bounding_box()["width"] > 280
    expect(phone.get_by_role("heading", name="Problem")).to_be_in_viewport()
    assert serious_findings(phone) == []


def test_no_button_moves_when_another_is_tapped(open_screen, phone):
    screen = open_screen([WORDY], page=phone, mode="every_step")
    buttons = phone.locator(".rate button, .bar button:visible")

    for number, rating in [(1, "Correct"), (2, "Neutral"), (3, "Incorrect"), (6, "Correct")]:
        target = button(screen.step(number), rating)
        target.scroll_into_view_if_needed()
        phone.evaluate("document.fonts.ready")
        before = buttons.evaluate_all(PLACES)
        target.tap()
        expect(phone.locator("#saving")).to_have_text("Draft saved")

        assert buttons.evaluate_all(PLACES) == before
    assert screen.ratings[:3] == [1, 0, -1]


def test_a_rating_is_cleared_and_a_comment_written_by_touch(open_screen, phone):
    screen = open_screen([WORDY | {"suggestions": []}], page=phone)
    for number, rating in [(1, "Neutral"), (2, "Correct"), (1, "Neutral")]:
        button(screen.step(number), rating).tap()
    assert screen.ratings[:3] == [_, 1, _]

    button(screen.step(2), "More for this step").tap()
    button(phone, "clear the rating").tap()
    assert screen.ratings[:3] == [_, _, _]

    button(screen.step(2), "More for this step").tap()
    phone.touchscreen.tap(20, 100)
    expect(button(phone, "comment")).to_be_hidden()
    button(screen.step(2), "More for this step").tap()
    button(phone, "comment").tap()
    phone.get_by_label("Comment on step 2").fill("Why twelve?")
    button(screen.step(2), "Incorrect").tap()
    phone.locator("#submit").tap()

    [stored] = screen.annotations()
    assert stored["ratings"][:3] == [1, -1, _]
    assert stored["notes"] == [{"step": 2, "comment": "Why twelve?"}]


def test_all_of_the_menu_is_on_the_screen(open_screen, phone):
    open_screen([WORDY], page=phone, name="A project with a long name")

    phone.locator(".menu summary").tap()

    expect(phone.locator(".menu > div")).to_be_in_viewport(ratio=1)
    assert phone.locator(".menu > div").evaluate(IS_UNCOVERED)


def test_a_double_click_rates_and_a_click_on_a_suggestion_agrees_with_it(open_screen):
    screen = open_screen([WORDY], mode="every_step")

    button(screen.step(1), "Correct").click()
    button(screen.step(3), "Neutral").dblclick()

    expect(screen.step(1)).not_to_have_attribute("data-suggested", "")
    assert screen.ratings[:3] == [1, 1, 0]
