from playwright.sync_api import expect

from tests.support.records import SLIP, from_lines


def test_the_count_follows_the_choices_and_comes_before_the_download(new_page, api):
    annotation = {"annotator": "a", "ratings": [-1], "comment": "A slip."}
    slug, page = api.new_project([SLIP | {"annotations": [annotation]}]), new_page()
    page.goto(f"/projects/{slug}/export/")
    preview = page.locator("#preview")
    expect(preview).to_contain_text("1 row from 1 trace")

    expect(page.get_by_role("radio")).to_have_count(4)
    page.get_by_text("More formats").click()
    page.check("[value=next-step]")
    expect(preview).to_contain_text("This export is empty")
    page.get_by_label("Stepwise").check()
    expect(preview).to_contain_text('"labels": [false]')
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()

    assert "Unrated steps left out: 2" in preview.inner_text()
    assert "Comments left out: 1" in preview.inner_text()
    assert len(from_lines(download.value.path().read_text())) == 1
