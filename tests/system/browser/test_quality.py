from collections import Counter

import pytest
from playwright.sync_api import expect

from tests.support.records import SLIP, as_lines, from_lines, golden, numbered, rated
from tests.system.browser.accessibility import serious_findings
from tests.system.browser.screen import READING_MS, VERDICTS, Screen, go_to

pytestmark = pytest.mark.browser


def press(page, keys):
    for key in keys.split():
        page.keyboard.press(key)


def invited(lead, page, api, slug, name):
    """Return the labelling screen of someone who has just followed an invitation."""
    lead.goto(f"/projects/{slug}/people/")
    lead.get_by_role("button", name="Create a link").click()
    page.goto(lead.get_by_label("Invitation link").input_value())
    page.get_by_label("Username").fill(name)
    for field in page.locator("[type=password]").all():
        field.fill("a password of my own")
    page.get_by_role("button", name="Create my account").click()
    page.get_by_role("link", name="Start labelling").wait_for()
    return Screen(page, api, slug)


def go_on(screen):
    expect(screen.page.get_by_role("button", name="↵")).to_be_focused()
    screen.press("Enter")
    screen.page.wait_for_selector("[aria-current=step]")


def test_a_team_from_invitation_to_an_export_that_names_every_source(new_page, api):
    settings = {"overlap": 2, "practice_traces": 1, "test_traces": 1, "gold_share": 1}
    slug, lead = api.new_project([SLIP, *golden(2), *numbered(1)], **settings), new_page()
    lead.goto(f"/projects/{slug}/traces/?search=Problem")
    lead.get_by_role("link", name="Problem 1").click()
    lead.get_by_role("link", name="Make it gold").click()
    lead.get_by_label("Step 2 counts").check()
    lead.get_by_role("button", name="Make it gold").click()
    expect(lead.locator("table").first).to_contain_text("3 gold traces")

    team = [invited(lead, new_page(signed_in=False), api, slug, name) for name in ("one", "two")]
    for screen, first_error in zip(team, "23", strict=True):
        screen.shows("Practice, 1 of 1")
        screen.press("a Enter")
        expect(screen.page.locator("h1")).to_have_text(
            "Not quite. The answer: first error at step 2."
        )
        expect(screen.page.locator("form.notice")).to_contain_text("Step 2 is a blunder.")
        go_on(screen)
        screen.shows("Qualification test, 1 of 1")
        screen.press("2 x Enter")
        expect(screen.page.locator("h1")).to_have_text("You passed the qualification test")
        go_on(screen)
        assert "gold" not in screen.page.content().lower()
        screen.finish("2 x Enter")
        screen.shows("15 × 24")
        screen.finish(f"{first_error} x Enter")
        screen.stored()

    team[1].page.close()  # it would take the next trace that comes
    go_to(lead, "Quality", "Review")
    expect(lead.locator("#case")).to_contain_text("tied on the first error")
    expect(lead.locator("#rule")).to_have_text("Step 2 needs a rating")
    press(lead, "1 x m")
    lead.keyboard.type("15 × 4 is 60, says Max.")
    press(lead, "Enter Enter")
    expect(lead.get_by_role("heading", name="Nothing awaits review")).to_be_visible()
    one = team[0].page
    one.reload()
    one.get_by_role("link", name="1 ruling to read").click()
    expect(one.locator("form.notice")).to_contain_text("15 × 4 is 60, says Max.")
    assert serious_findings(one) == []

    scores = {"suggestions": [{"source": "my-prm", "scores": [0.99, 0.98, 0.97]}]}
    api.patch(f"projects/{slug}/", json={"settings": {"overlap": 1}})
    api.post(f"projects/{slug}/imports/", content=as_lines([r | scores for r in numbered(21)[1:]]))
    go_to(lead, "Quality", "Audits")
    lead.locator("[type=number][name=percent]").fill("50")
    lead.locator("[type=number][name=audit]").fill("5")
    lead.get_by_role("button", name="Estimate").click()
    lead.get_by_role("button", name="Start the audit").click()
    expect(lead.locator("#acceptance")).to_contain_text("0 of 5")
    go_on(team[0])
    for _ in range(5):
        assert one.locator("[data-prefilled]").count() == 0
        team[0].finish("a Enter")
    expect(lead.locator("#acceptance")).to_contain_text("With 95% confidence, at most 50%")
    expect(lead.get_by_role("button", name="Undo")).to_be_visible()

    go_to(lead, "Data", "Export")
    lead.get_by_label("Stepwise").check()
    with lead.expect_download() as download:
        lead.get_by_role("button", name="Download").click()
    rows = from_lines(download.value.path().read_text())
    assert Counter(row["label_source"] for row in rows) == {"human": 6, "machine": 15}
    assert (rows[0]["prompt"], rows[0]["labels"]) == (SLIP["problem"], [False])
    people = api.get(f"projects/{slug}/annotators/").json()["annotators"]
    assert [p["gold"] for p in people if p["name"] != "lead"] == [{"count": 1, "of": 1}] * 2


def test_a_reviewer_needs_only_the_keyboard(new_page, api, site):
    split = [rated([1, 0, -1], [-1], record=each) for each in numbered(4)]
    slug, page = api.new_project(split), new_page()
    site.run("quality", "--project", slug)
    page.goto(f"/projects/{slug}/review/")

    def on(number, keys):
        expect(page.locator("#case")).to_contain_text(f"Step 1 of problem {number}")
        page.wait_for_selector("tr[aria-current]")
        if keys in VERDICTS:
            page.wait_for_timeout(READING_MS)
        press(page, keys)

    on(1, "ArrowRight Enter")
    on(2, "ArrowRight a g Enter")
    on(3, "s")
    on(4, "b")
    on(3, "p")
    on(4, "ArrowLeft 3 x Enter")
    page.get_by_role("heading", name="Nothing awaits review").wait_for()

    records = api.export(slug, "traces")
    assert [each["label"] and each["label"]["ratings"] for each in records] == [
        [1, 0, -1],
        [1, 0, 1],
        None,
        [1, 1, -1],
    ]
    assert records[1]["gold"] == {"first_errors": [None]}
