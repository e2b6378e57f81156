"""Every page, empty and full: on a phone in the dark, on a desktop, and by keyboard."""

import pytest

from tests.system.browser.accessibility import serious_findings
from tests.system.browser.every_page import PATH, pages_of, sample_site, signed_in_page

pytestmark = pytest.mark.browser

# What sticks out of the window or its card, and is not in a box that scrolls or clips.
OVERFLOWING = """() => {
  const isClipped = (each) =>
    each && (getComputedStyle(each).overflowX !== "visible" || isClipped(each.parentElement));
  const edgeFor = (each) => Math.min(
    document.documentElement.clientWidth,
    each.parentElement.closest(".card")?.getBoundingClientRect().right ?? Infinity);
  const wide = [...document.querySelectorAll("body *")].filter((each) =>
    each.checkVisibility() && each.getBoundingClientRect().right > edgeFor(each) + 1 &&
    !isClipped(each.parentElement));
  const { scrollWidth, clientWidth } = document.documentElement;
  return [...wide.slice(0, 2).map((each) => each.outerHTML.slice(0, 100)),
    ...(scrollWidth > clientWidth ? [`the page is ${scrollWidth} px wide`] : [])];
}"""
# The list of steps shows its focus as the ring round the current step.
WITHOUT_FOCUS_RING = """() => [...document.querySelectorAll(":not(.steps)")].filter((each) => {
  if (each.tabIndex < 0) return false;
  each.focus({ preventScroll: true });
  return each === document.activeElement && getComputedStyle(each).outlineStyle === "none";
}).map((each) => each.outerHTML.slice(0, 100))"""
OUTSIDE = """inside => [...document.querySelectorAll("a[href], form[action]")]
  .map((each) => new URL(each.getAttribute("href") ?? each.getAttribute("action"), location))
  .filter((url) => url.origin === location.origin && !url.pathname.startsWith(inside))
  .map(String)"""


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    with sample_site(tmp_path_factory.mktemp("sample")) as site:
        yield site


def keyboard_faults(page):
    skip_link = page.get_by_role("link", name="Skip to the content")
    if not page.evaluate("document.querySelector('a, button').matches('.skip')"):
        return ["the skip link is not first"]
    page.keyboard.press("Tab")  # from here on, the browser shows the focus
    skip_link.focus()
    faults = ["the skip link stays unseen"] * (skip_link.bounding_box()["y"] < 0)
    page.keyboard.press("Enter")
    if not page.evaluate("document.activeElement.matches('main')"):
        faults.append("the skip link leads nowhere")
    return faults + page.evaluate(WITHOUT_FOCUS_RING)


@pytest.mark.parametrize("state", ["empty", "full"])
def test_every_page_fits_and_can_be_used(browser, sample, state):
    addresses, found = pages_of(sample, state), []
    del addresses["api_docs"]  # a script draws it, so it has a test of its own
    inside = (f"{sample.url}{PATH}/", "data:")
    with browser.new_context(base_url=sample.url) as context:
        page = signed_in_page(context)
        page.on("pageerror", lambda error: found.append((page.url, error)))
        page.on("request", lambda r: r.url.startswith(inside) or found.append((page.url, r.url)))

        for name, address in (addresses | {"not_found": f"{PATH}/nothing/"}).items():
            page.set_viewport_size({"width": 360, "height": 740})
            page.emulate_media(color_scheme="dark")
            reply = page.goto(address)
            assert reply.status == (404 if name == "not_found" else 200), name
            assert reply.text().lstrip().startswith("<!doctype"), f"Add {name} to NOT_PAGES."
            page.evaluate("document.fonts.ready")
            faults = page.evaluate(OVERFLOWING) + serious_findings(page)
            faults += page.evaluate(OUTSIDE, f"{PATH}/") + keyboard_faults(page)

            page.emulate_media(color_scheme="light")
            for width in (768, 1360):
                page.set_viewport_size({"width": width, "height": 900})
                faults += page.evaluate(OVERFLOWING)
            faults += serious_findings(page, only="color-contrast")
            found += [(name, fault) for fault in faults]

    assert not found, "\n".join(map(str, found))


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_api_page_fits_and_can_be_used(browser, sample, scheme):
    phone = {"width": 360, "height": 740}
    with browser.new_context(color_scheme=scheme, viewport=phone) as context:
        page = context.new_page()
        page.goto(f"{sample.url}{PATH}/api/docs/")
        page.wait_for_selector(".opblock")
        page.keyboard.press("Tab")

        assert page.locator("html.dark-mode").count() == (scheme == "dark")
        assert page.evaluate(OVERFLOWING) + serious_findings(page) == []
        assert page.evaluate(WITHOUT_FOCUS_RING) == []
