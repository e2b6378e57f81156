"""Three sites on one host behind nginx: at the root, and under a path that is stripped or kept."""

from contextlib import ExitStack, contextmanager
from urllib.parse import parse_qs, urlsplit

import httpx
import pytest
from playwright.sync_api import expect

from steplabel.client import Client
from tests.support.harness.processes import free_port
from tests.support.nginx import nginx
from tests.support.people import PASSWORD
from tests.support.providers import CLIENT_ID, CLIENT_SECRET, ScriptedProvider
from tests.support.receiver import Receiver
from tests.support.records import as_lines, from_lines, numbered
from tests.support.site import new_site, sign_in_link, wait_until

pytestmark = pytest.mark.browser

PATHS = {"root": "", "stripped": "/labels", "kept": "/user/ada@example.org/labels"}
either_proxy = pytest.mark.parametrize("name", ["stripped", "kept"])


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    port, sites, upstreams = free_port(), {}, {}
    with ExitStack() as stack:
        provider = stack.enter_context(ScriptedProvider())
        sso = {"ISSUER": provider.url, "CLIENT_ID": CLIENT_ID, "CLIENT_SECRET": CLIENT_SECRET}
        for name, path in PATHS.items():
            sites[name] = site = stack.enter_context(new_site(tmp_path_factory.mktemp(name)))
            site.public = f"http://127.0.0.1:{port}{path}"
            site.env |= {"STEPLABEL_URL": f"{site.public}/", "STEPLABEL_PROXIES": "1"}
            site.env |= {f"STEPLABEL_OIDC_{key}": value for key, value in sso.items()}
            site.provider = provider
            site.banner = site.start(*(() if path else ["--without-worker"]))
            site.api = stack.enter_context(site.add_user("lead", "--admin"))
            upstreams[f"{path}/"] = site.url + ("/" if name == "stripped" else "")
        stack.enter_context(nginx(tmp_path_factory.mktemp("nginx"), port, upstreams))
        yield sites


@contextmanager
def confined_page(browser, site):
    """Open a page, and fail on any request, link or cookie that is outside the site's path."""
    inside, faults = f"{site.public}/", []
    with browser.new_context(base_url=inside) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda r: r.url.startswith((inside, "data:")) or faults.append(r.url))
        page.on("response", lambda r: r.status < 400 or faults.append((r.status, r.url)))
        yield page
        assert {cookie["path"] for cookie in context.cookies()} == {urlsplit(inside).path}
    assert faults == []


def sign_in(page, site, path=""):
    page.goto(f"{site.public}/{path}")
    page.fill("[name=username]", "lead")
    page.fill("[name=password]", PASSWORD)
    page.keyboard.press("Enter")
    page.wait_for_url(f"{site.public}/{path}")


@either_proxy
def test_from_signing_in_to_an_export(browser, sites, name, write):
    site = sites[name]
    with confined_page(browser, site) as page:
        sign_in(page, site, "new-project/")
        page.get_by_label("Name", exact=True).fill("Round one")
        page.get_by_role("button", name="Create the project").click()
        page.get_by_label("File", exact=True).set_input_files(write(as_lines(numbered(2))))
        page.get_by_role("button", name="Preview").click()
        page.get_by_role("button", name="Import").click()
        expect(page.locator("main")).to_contain_text("Added 2 traces.")

        page.goto("projects/round-one/label/")
        page.wait_for_selector("[aria-current=step]")
        for key in ("2", "x", "Enter"):
            page.keyboard.press(key)
        expect(page.locator(".tally")).to_contain_text("1 today")
        kept = page.evaluate("Object.keys(localStorage)")
        assert {key.split(":")[0] for key in kept} == {f"steplabel{PATHS[name]}"}

        page.goto("projects/round-one/export/")
        page.get_by_label("Stepwise").check()
        with page.expect_download() as download:
            page.get_by_role("button", name="Download").click()
        rows = from_lines(download.value.path().read_text())
        assert [row["labels"] for row in rows] == [[True, False]]


@either_proxy
def test_printed_links_and_invitations_lead_into_the_site(browser, sites, name):
    site = sites[name]
    slug = site.api.new_project([])
    with confined_page(browser, site) as page:
        page.goto(sign_in_link(site.banner))
        page.goto(f"projects/{slug}/people/")
        page.get_by_role("button", name="Create a link").click()
        invitation = page.get_by_label("Invitation link").input_value()
        page.locator(".menu summary").click()
        page.get_by_role("button", name="Sign out").click()
        page.wait_for_url("login/")

        page.goto(invitation)
        expect(page.get_by_role("button", name="Create my account")).to_be_visible()
        page.goto(site.run("user", "newcomer", "--link").stdout.split()[-1])
        expect(page.locator("[name=new_password1]")).to_be_visible()


@either_proxy
def test_the_api_page_calls_the_api(browser, sites, name):
    site = sites[name]
    slug = site.api.new_project([])
    with confined_page(browser, site) as page:
        sign_in(page, site)
        page.goto("api/docs/")
        route = page.locator(".opblock-get", has=page.locator('[data-path="/api/v1/projects/"]'))
        route.locator(".opblock-summary-control").click()
        route.get_by_role("button", name="Try it out").click()
        route.get_by_role("button", name="Execute").click()

        expect(route.locator(".live-responses-table")).to_contain_text(slug)


@either_proxy
def test_the_client_starts_a_job_and_its_webhook_links_to_it(browser, sites, name):
    site = sites[name]
    token = site.api.headers["Authorization"].split()[1]
    with confined_page(browser, site) as page, Receiver() as receiver:
        sign_in(page, site, "webhooks/")
        page.get_by_label("Name").fill("receiver")
        page.get_by_label("Address").fill(receiver.url)
        page.get_by_role("button", name="Add a webhook").click()
        expect(page.get_by_label("Signing secret")).to_be_visible()

        with Client(site.public, token) as client:
            project = client.project("scripted", create=True)
            project.import_records(numbered(2))
            job = project.prelabel("arithmetic")

        link = f"{site.public}/projects/scripted/jobs/{job.id}/"
        wait_until(lambda: link in [event["data"]["url"] for event in receiver.events])


@either_proxy
def test_sign_on_returns_to_the_site(browser, sites, name):
    site = sites[name]
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(f"{site.public}/")
        with page.expect_request(lambda r: r.url.startswith(site.provider.url)) as sent:
            page.get_by_role("button", name="Sign in with").click()

    asked = parse_qs(urlsplit(sent.value.url).query)
    assert asked["redirect_uri"] == [f"{site.public}/sso/callback/"]


@either_proxy
def test_probes_redirects_and_the_apis_errors(sites, name):
    site, path = sites[name], PATHS[name]
    with httpx.Client(trust_env=False) as visitor:
        for address in (site.public, site.url):
            assert visitor.get(f"{address}/readyz").json() == {"status": "ok"}
        assert "detail" in visitor.get(f"{site.public}/api/v1/nothing/").json()
        assert visitor.get(f"{site.public}/login").headers["Location"] == f"{path}/login/"
        assert visitor.get(site.url + path).headers["Location"] == f"{path}/"


def test_one_browser_stays_signed_in_to_each_site_of_a_host(browser, sites):
    with browser.new_context() as context:
        page = context.new_page()
        for site in sites.values():
            sign_in(page, site)
        page.locator(".menu summary").click()
        page.get_by_role("button", name="Sign out").click()
        page.wait_for_url("**/login/")

        for name in ("stripped", "root"):
            page.goto(f"{sites[name].public}/account/tokens/")
            page.locator("main [name=name]").fill("a form that works")
            page.keyboard.press("Enter")
            expect(page.locator("table")).to_contain_text("a form that works")
