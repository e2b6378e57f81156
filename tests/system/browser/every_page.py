"""A running site whose every page can be visited, empty and then full."""

import json
from contextlib import contextmanager

from tests.support.people import PASSWORD
from tests.support.site import new_site

# So that each page also shows that it works under a path.
PATH = "/labels"
_LIST = "import json; from tests.support import sample_site; print(json.dumps(sample_site.{}()))"


@contextmanager
def sample_site(home):
    with new_site(home) as site:
        site.env |= {"STEPLABEL_URL": site.url + PATH, "STEPLABEL_HOSTS": "testserver"}
        site.run("user", "lead", "--admin", "--password-stdin", stdin=PASSWORD)
        site.start("--without-worker")
        yield site


def pages_of(site, state):
    """Make the "empty" or the "full" project, and return its pages' addresses by name."""
    script = _LIST.format(f"{state}_pages")
    return json.loads(site.run("shell", "--verbosity", "0", "-c", script).stdout.splitlines()[-1])


def signed_in_page(context):
    page = context.new_page()
    page.goto(f"{PATH}/login/")
    page.fill("[name=username]", "lead")
    page.fill("[name=password]", PASSWORD)
    page.keyboard.press("Enter")
    page.wait_for_url(f"{PATH}/")
    return page
