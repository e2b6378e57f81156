import pytest
from playwright.sync_api import expect

from tests.support.records import SLIP, numbered

pytestmark = pytest.mark.browser


def test_a_split_after_an_astral_character_is_stored_where_the_screen_showed_it(new_page, api):
    slug = api.new_project([{"problem": "p", "steps": ["a\r\nb🚀𝑥c🚀d", "e"]}])
    page = new_page()
    page.goto(f"/projects/{slug}/traces/")
    page.get_by_role("link", name="Open p", exact=True).click()
    page.get_by_role("link", name="Split or merge steps").click()

    page.get_by_label("Step 1").click()
    for keys in ("Control+End ArrowLeft Enter", "x", "Control+End Delete"):
        for key in keys.split():
            page.keyboard.press(key)
    page.get_by_label("Step 1").click()
    for key in ("Control+End", "ArrowLeft", "ArrowLeft", "Enter"):
        page.keyboard.press(key)
    shown = [box.input_value() for box in page.locator("textarea").all()]
    page.get_by_role("button", name="Save as a new trace").click()

    expect(page.locator(".history")).to_contain_text("Split again from")
    assert shown == ["a\nb🚀𝑥", "c🚀", "d\n\ne"]
    stored = [step["text"] for step in api.export(slug, "traces")[1]["steps"]]
    assert stored == ["a\r\nb🚀𝑥", "c🚀", "d\n\ne"]


def test_a_search_is_counted_and_archived_across_its_pages(new_page, api):
    slug = api.new_project([*numbered(60), {"problem": "Other", "steps": ["s"]}])
    page = new_page()
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto(f"/projects/{slug}/traces/")

    page.get_by_label("Search").fill("problem")
    page.keyboard.press("Enter")
    expect(page.locator(".heading")).to_contain_text("60 traces")
    expect(page.get_by_role("button", name="Archive")).to_be_disabled()
    page.get_by_label("All that match").check()
    page.get_by_role("button", name="Archive").click()

    expect(page.locator(".notice")).to_contain_text("60 traces archived.")
    assert api.get(f"projects/{slug}/").json()["traces"] == 1


def test_a_reference_is_corrected_and_an_import_undone(new_page, api):
    slug = api.new_project([SLIP, *numbered(3)])
    page = new_page()
    page.goto(f"/projects/{slug}/import/")
    page.get_by_role("link", name="Traces of import").click()
    expect(page.get_by_label("Import", exact=True)).not_to_have_value("")
    page.get_by_role("link", name=SLIP["problem"]).click()

    page.get_by_role("link", name="Correct the reference").click()
    page.get_by_label("Reference answer").fill("350")
    page.get_by_role("button", name="Save the reference").click()
    expect(page.locator(".facts")).to_contain_text("right")

    page.goto(f"/projects/{slug}/import/")
    page.get_by_role("link", name="Undo import").click()
    expect(page.locator("form.card")).to_contain_text("takes back 4 traces")
    page.get_by_role("button", name="Undo the import").click()
    expect(page.locator("#recent .tag")).to_have_text("undone")
    assert api.export(slug, "traces") == []
