"""The labelling screen in Firefox. One test, for it is slow to start."""

import pytest

from tests.support.firefox import firefox
from tests.support.records import numbered
from tests.support.site import new_site, sign_in_link, wait_until

pytestmark = pytest.mark.browser

MATHS = {"problem": "Halve $x^2$.", "steps": ["It is $\\frac{x^2}{2}$.", "So $x = 2$.", "Done."]}
RATINGS = "[...document.querySelectorAll('[data-step]')].map(step => step.dataset.rating ?? '')"


def text_of(selector):
    return f"document.querySelector('{selector}').textContent"


def test_keys_maths_drafts_and_work_that_waits_for_the_server(tmp_path):
    with new_site(tmp_path) as site, firefox() as page:
        page.call("url", url=sign_in_link(site.start("--without-worker")))
        with site.add_user("lead", "--admin") as api:
            slug = api.new_project([MATHS, *numbered(2)])
            page.call("url", url=f"{site.url}/projects/{slug}/label/")
            assert page.evaluate("document.querySelectorAll('.katex').length") == 3
            bottom = page.evaluate("document.querySelector('.bar').getBoundingClientRect().bottom")
            assert round(bottom) == page.evaluate("innerHeight")

            page.press("n c ArrowUp Backspace m w h y Enter")
            page.wait_for(text_of("#saving") + " === 'Draft saved'")
            page.call("refresh")
            assert page.evaluate(RATINGS) == ["0", "", ""]

            site.kill()
            page.press("2 x Enter")
            page.wait_for(text_of("#trouble") + ".includes('Not saved yet')")
            site.start("--without-worker")

            [stored] = wait_until(lambda: api.export(slug, "traces")[0]["annotations"], pause=0.3)
    assert stored["ratings"] == [0, -1, None]
    assert stored["notes"] == [{"step": 2, "comment": "why"}]
