from playwright.sync_api import expect

from tests.support.people import PASSWORD

expect.set_options(timeout=20_000)
READING_MS = 550
VERDICTS = ("Enter", "s", "g", "p")


def sign_in(page, name):
    page.goto("/login/")
    page.fill("[name=username]", name)
    page.fill("[name=password]", PASSWORD)
    page.keyboard.press("Enter")
    page.wait_for_url("/")


def go_to(page, section, name):
    page.get_by_role("navigation", name="Project").get_by_role("link", name=section).click()
    page.get_by_role("navigation", name="Section").get_by_role("link", name=name).click()


class Screen:
    """The labelling screen of one project."""

    def __init__(self, page, api, slug):
        self.page, self.api, self.slug = page, api, slug
        page.goto(f"/projects/{slug}/label/")

    def press(self, keys):
        for key in keys.split():
            self.page.keyboard.press(key)

    def finish(self, keys):
        """Press keys that end this trace, and wait for whatever comes next."""
        current = self.page.locator("[data-trace]").get_attribute("data-trace")
        if keys.split()[0] in VERDICTS:
            self.read()
        self.press(keys)
        self.page.wait_for_selector(
            f'[data-trace]:not([data-trace="{current}"]), [data-empty-reason]'
        )

    def read(self):
        """Wait as the screen demands before a verdict on a trace that is not yet touched."""
        self.page.wait_for_timeout(READING_MS)

    def step(self, number):
        return self.page.locator(f'[data-step="{number}"]')

    def shows(self, text):
        expect(self.page.locator("#stage")).to_contain_text(text)

    def warns(self, text):
        expect(self.page.locator("#trouble")).to_contain_text(text)

    @property
    def ratings(self):
        shown = self.page.locator("[data-step]").evaluate_all(
            "all => all.map(s => s.dataset.rating)"
        )
        return [None if rating is None else int(rating) for rating in shown]

    @property
    def cursor(self):
        return int(self.page.locator("[data-step][aria-current]").get_attribute("data-step"))

    def export(self, format_name):
        """Return the export, once the browser has nothing left to send."""
        for _ in range(400):
            if not self.page.evaluate("Object.keys(localStorage).some(k => k.includes('outbox'))"):
                return self.api.export(self.slug, format_name)
            self.page.wait_for_timeout(50)
        raise AssertionError("the browser never sent its submissions")

    def annotations(self):
        return [each for trace in self.export("traces") for each in trace["annotations"]]

    def stored(self):
        return [annotation["ratings"] for annotation in self.annotations()]
