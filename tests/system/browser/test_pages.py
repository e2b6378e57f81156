import json

import pytest
from playwright.sync_api import expect

from tests.support.records import SLIP, as_lines, from_lines, numbered
from tests.system.browser.accessibility import serious_findings
from tests.system.browser.screen import go_to

pytestmark = pytest.mark.browser

PROJECT_PAGES = [
    "prelabels/",
    "prelabels/?method=judge",
    "sources/compare/",
    "jobs/",
    "models/",
    "models/try/",
    "",
    "guidelines/",
    "my-labels/",
    "import/",
    "generate/",
    "traces/",
    "gold/",
    "quality/",
    "accept/",
    "trail/",
    "export/",
    "people/",
    "settings/",
]
MARKUP = "<img src=x onerror=alert(1)></script></textarea>\"'>"


def trace_pages(screen):
    trace = screen.api.get(f"projects/{screen.slug}/traces/").json()["traces"][0]["trace_id"]
    paths = [
        f"traces/{trace}/",
        f"traces/{trace}/split/",
        f"traces/{trace}/tree/",
        f"review/{trace}/",
        f"gold/{trace}/",
    ]
    return [f"/projects/{screen.slug}/{path}" for path in paths]


def test_steps_show_prices_maths_and_the_rest_as_typed(open_screen):
    plain = ["costs $5 and $6", "2*3*4", "<think>", "\\frac{"]
    screen = open_screen([SLIP | {"steps": [*plain, "$a<b$ and $\\vec{v}$", "$\\frac{1$"]}])

    for number, text in enumerate(plain, 1):
        assert screen.step(number).locator(".text").inner_text() == text
    expect(screen.step(5).locator(".katex")).to_have_count(2)
    assert screen.step(6).locator(".text").inner_text() == "$\\frac{1$"

    screen.press("r")
    assert screen.step(5).locator(".text").inner_text() == "$a<b$ and $\\vec{v}$"


def test_a_percent_sign_or_a_link_in_maths_hides_and_loads_nothing(open_screen):
    steps = ["\\(20% \\times 50 = 11\\)", "$\\href{javascript:x}{y} \\includegraphics{/z.png}$"]
    screen = open_screen([SLIP | {"steps": steps}])

    expect(screen.step(1).locator(".katex-html")).to_contain_text("11")
    expect(screen.step(2).locator("a, img")).to_have_count(0)


def test_nearly_all_real_formulas_are_typeset(open_screen, real_data):
    records = json.loads((real_data / "processbench/math.json").read_text())[::10]
    steps = ["\n".join([record["problem"], *record["steps"]]) for record in records]
    page = open_screen([{"problem": "Many", "steps": steps}]).page

    expect(page.locator("[data-tex]")).to_have_count(0)

    assert page.locator(".maths").count() > 2000
    assert page.locator(".maths.broken").count() < 0.005 * page.locator(".maths").count()


def test_markup_stays_text_everywhere(open_screen, api):
    step = {"text": f"{MARKUP} $\\text{{{MARKUP}}}$ `{MARKUP}`", "alternatives": [MARKUP]}
    record = {"id": MARKUP, "problem": MARKUP, "answer": MARKUP, "reference_solution": MARKUP}
    labelled = {
        "problem": "p",
        "steps": ["s"],
        "annotations": [{"annotator": MARKUP, "ratings": [1]}],
    }
    settings = {"name": MARKUP, "guidelines": MARKUP, "error_kinds": [MARKUP]}
    screen = open_screen([record | {"steps": [step]}, labelled], **settings)
    page = screen.page
    api.post(f"projects/{screen.slug}/imports/", content=as_lines([{MARKUP: MARKUP}]))

    screen.press("x t 1 m")
    page.keyboard.type(MARKUP)
    screen.press("Enter i")
    expect(page.locator("#guidelines")).to_contain_text(MARKUP)
    screen.press("Escape")
    expect(screen.step(1).locator(".notes")).to_contain_text(f"Kind{MARKUP}Comment{MARKUP}")
    assert page.locator("img").count() == 0
    screen.finish("Enter")
    assert screen.annotations()[0]["notes"][0]["error_kind"] == MARKUP

    in_project = [f"/projects/{screen.slug}/{path}" for path in PROJECT_PAGES]
    for address in ["/", *in_project, *trace_pages(screen)]:
        page.goto(address)
        assert MARKUP in page.locator("body").text_content(), address
        assert page.locator("img").count() == 0, address


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 360)])
def test_open_panels_and_wide_maths_are_accessible_and_fit(open_screen, new_page, scheme, width):
    page = new_page(color_scheme=scheme, viewport={"width": width, "height": 900})
    wide = "\\[\\begin{aligned}" + "+".join("abcdefghijklmnopqrstuvwxyz" * 3) + "\\end{aligned}\\]"
    steps = [wide, "Filler.", {"text": "$1 = 2$", "alternatives": ["$1 = 1$"]}, "After."]
    record = SLIP | {"steps": steps, "reference_solution": wide}
    hint = {"source": "prm", "scores": [0.9, 0.8, 0.1, 0.7], "evidence": {"summary": "A guess."}}
    screen = open_screen([record | {"suggestions": [hint]}], page=page)
    findings = []

    for keys in ("o", "c n x f l", "Enter t", "1 m", "Escape ?"):
        screen.press(keys)
        findings += serious_findings(page)
    screen.finish("Escape Enter")
    screen.stored()
    findings += serious_findings(page)
    for address in trace_pages(screen):
        page.goto(address)
        findings += serious_findings(page)
        assert page.evaluate("document.documentElement.scrollWidth") <= width, address

    assert findings == []


def test_the_policy_is_strict_and_the_chosen_theme_lasts(open_screen):
    screen = open_screen([SLIP])
    background = "getComputedStyle(document.body).backgroundColor"
    light = screen.page.evaluate(background)

    screen.press("d")
    policy = screen.page.reload().headers["content-security-policy"]

    assert screen.page.evaluate(background) != light
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy


def test_from_a_new_project_through_an_invitation_to_a_download(new_page, write):
    lead, newcomer = new_page(), new_page(signed_in=False)
    lead.goto("/new-project/")
    lead.get_by_label("Name", exact=True).fill("Round one")
    lead.get_by_role("button", name="Create the project").click()
    lead.get_by_label("File", exact=True).set_input_files(write(as_lines(numbered(2)) + "oops"))
    lead.get_by_role("button", name="Preview").click()
    expect(lead.get_by_role("status")).to_contain_text("Would add 2 traces.")
    assert serious_findings(lead) == []
    lead.get_by_role("button", name="Import the good records").click()
    expect(lead.locator("#recent")).to_contain_text("Added 2 traces. 1 record rejected.")
    go_to(lead, "Settings", "People")
    lead.get_by_role("button", name="Create a link").click()

    newcomer.goto(lead.get_by_label("Invitation link").input_value())
    newcomer.get_by_label("Username").fill("newcomer")
    for field in newcomer.locator("[type=password]").all():
        field.fill("a password of my own")
    newcomer.get_by_role("button", name="Create my account").click()
    newcomer.get_by_role("link", name="Start labelling").click()
    newcomer.wait_for_selector("[aria-current=step]")
    for key in ("2", "x", "Enter"):
        newcomer.keyboard.press(key)
    expect(newcomer.locator(".tally")).to_contain_text("1 today")

    go_to(lead, "Data", "Export")
    lead.get_by_label("Stepwise").check()
    with lead.expect_download() as download:
        lead.get_by_role("button", name="Download").click()
    assert download.value.suggested_filename == "round-one-stepwise.jsonl"
    assert [row["labels"] for row in from_lines(download.value.path().read_text())] == [
        [True, False]
    ]


def test_the_api_page_lists_the_routes(new_page):
    page = new_page(signed_in=False)

    page.goto("/api/docs/")

    expect(page.locator("#api")).to_contain_text("/api/v1/assignments/{assignment}/submit/")
