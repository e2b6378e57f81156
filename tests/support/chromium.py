import shutil
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.support.needs import missing


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        found = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
        path = next(filter(None, found), playwright.chromium.executable_path)
        if not Path(path).exists():
            missing("Chromium")
        browser = playwright.chromium.launch(executable_path=path)
        yield browser
        browser.close()
