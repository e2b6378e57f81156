"""A refused form comes back with its cause, in the page's own words."""

import ast
import re
from html import unescape
from pathlib import Path
from urllib.parse import urlencode

import pytest

from annotate.models import Acceptance, Job
from annotate.templatetags.wording import for_page
from tests.support.forms import form_in, open_form
from tests.support.records import numbered, suggested
from tests.support.saved import as_csv

ROOT = Path(__file__).parents[2]
SITE = "http://testserver"
# These flags are other programs'.
FOREIGN_FLAGS = {"--log_samples", "--no-log-samples"}


def alert_in(page):
    return unescape(re.search(r'role="alert">([^<]*)', page.text)[1])


@pytest.fixture
def stopped_job(researcher, trace):
    job = Job.objects.filter(pk=researcher.order("arithmetic").json()["id"])
    job.update(state=Job.State.STOPPED, tokens=3000, token_budget=3000)
    return job


@pytest.mark.parametrize(
    ("budget", "cause"), [("10", "has spent 3,000 tokens"), ("lots", "Enter a whole number")]
)
def test_a_budget_that_is_refused_gives_the_form_again(researcher, stopped_job, budget, cause):
    address = f"/projects/maths/jobs/{stopped_job.get().pk}/"

    refused = open_form(researcher.browser, address, "Resume").send(token_budget=budget)
    again = form_in(refused, "Resume")

    assert cause in refused.text
    assert again.fields["token_budget"] == budget
    assert again.send(token_budget=5000).url == address
    assert stopped_job.values_list("state", "token_budget").get() == (Job.State.ACTIVE, 5000)


def test_a_button_that_is_refused_leads_back_to_its_page(researcher, stopped_job):
    page = f"{SITE}/projects/maths/jobs/?page=1"
    change = f"/projects/maths/jobs/{stopped_job.get().pk}/change/"
    stopped_job.update(state=Job.State.DONE)

    reply = researcher.browser.post(change, {"action": "resume"}, headers={"Referer": page})

    assert reply.url == page
    assert "nothing to resume" in alert_in(researcher.browser.get(page))


@pytest.mark.parametrize("referer", ["", "https://elsewhere.example/", "//elsewhere.example/"])
def test_a_refusal_never_leads_to_another_site(researcher, referer):
    reply = researcher.browser.post(
        "/projects/maths/invitations/999/withdraw/", headers={"Referer": referer}
    )

    assert reply.status_code == 404


def test_a_form_in_a_reply_leads_back_to_a_page_that_opens(researcher):
    people, invite = f"{SITE}/projects/maths/people/", f"{SITE}/projects/maths/invitations/"
    reply = researcher.browser.post(invite, {"role": "annotator"}, headers={"Referer": people})
    withdraw = form_in(reply, "Withdraw")
    researcher.project.invitations.all().delete()

    refused = researcher.browser.post(
        withdraw.address,
        urlencode(withdraw.fields),
        "application/x-www-form-urlencoded",
        headers={"Referer": invite},
    )

    assert refused.url == people


@pytest.fixture
def audit_form(researcher):
    researcher.upload([suggested([1, 1, 1], record=each) for each in numbered(60)])
    address = "/projects/maths/accept/?source=machine-1&percent=30&audit=10"
    return lambda button: open_form(researcher.browser, address, button)


def test_an_audit_starts_on_the_terms_that_are_shown(audit_form):
    audit_form("Start the audit").send(percent="25", audit="20")

    assert Acceptance.objects.values_list("max_error", "audit_size").get() == (0.25, 20)


def test_neither_an_estimate_nor_hopeless_terms_start_an_audit(audit_form):
    estimated = audit_form("Estimate").send(percent="25")
    hopeless = audit_form("Start the audit").send(percent="1")

    assert estimated.url.endswith("percent=25&audit=10")
    assert "The audit was not started" in alert_in(hopeless)
    assert not Acceptance.objects.exists()


@pytest.mark.parametrize(
    ("address", "button", "typed", "cause"),
    [
        ("/new-project/", "Create the project", {"name": "A", "slug": "a b"}, "with no spaces"),
        ("/servers/new/", "Save and test", {"name": "my model"}, "with no spaces"),
        ("/projects/maths/models/", "Train now", {"seed": 2**31}, "Give 2,147,483,647 or less."),
        ("/projects/maths/models/", "Train now", {"learning_rate": 0}, "Give 0.000000001 or more."),
    ],
)
def test_a_field_says_what_it_takes(admin, address, button, typed, cause):
    page = open_form(admin.browser, address, button).send(**typed)

    assert cause in re.search(r'class="errorlist"[^>]*><li>([^<]*)', page.text)[1]


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        (f"search={'a' * 501}", "Expected text of at most 500 characters"),
        ("after=-1", "Expected a whole number of at least 0"),
    ],
)
def test_a_limit_is_given_in_words(researcher, query, cause):
    assert cause in researcher.page(f"traces/?{query}").text


def test_someone_who_was_removed_is_told_so(researcher, annotator, colleague, trace):
    assignment = annotator.next()
    researcher.send_form(f"people/{annotator.user.pk}/", remove="")

    own, other = (each.submit(assignment, [-1]) for each in (annotator, colleague))

    assert (own.status_code, other.status_code) == (404, 404)
    assert "You have been removed from the project" in own.json()["detail"]
    assert "not assigned to you" in other.json()["detail"]


def test_the_page_names_its_control_and_the_terminal_its_flag(researcher, steplabel, write):
    content = as_csv([["q text", "model_out"], ["What is 1 and 1 more?", "It is 2, I think."]])

    page = researcher.browser.get(researcher.preview(content, "a.csv")).text
    command = steplabel("import", write(content, "a.csv"), "--project", "maths")

    assert "“Problem” set to “q_text” and “Response, as one text” set to “model_out”" in page
    assert "--map" not in page
    assert "--map problem=q_text --map response=model_out" in command.out + command.err


@pytest.mark.parametrize(
    ("message", "on_page"),
    [
        ("Import with --labelled-by machine.", "Import with “Labelled by” set to “A model”."),
        ("Try --map steps=a.b.", "Try “Map more fields” set to “steps=a.b”."),
        ("Try --map id='row no'.", "Try “Id” set to “row no”."),
        ("`--gold` was kept. Found: a--map.", "`--gold` was kept. Found: a--map."),
    ],
)
def test_a_flag_becomes_a_control_and_a_users_text_stays(message, on_page):
    assert for_page(message) == on_page


def messages_in(path):
    """Yield each text in a module, but for docstrings, with a word for each value put into it."""
    nodes = list(ast.walk(ast.parse(path.read_text())))
    skipped = {node.value for node in nodes if isinstance(node, ast.Expr)}
    for node in nodes:
        if isinstance(node, ast.JoinedStr):
            skipped.update(node.values)
            yield "".join(p.value if isinstance(p, ast.Constant) else "x" for p in node.values)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in skipped:
            yield node.value


@pytest.mark.parametrize("package", ["formats", "imports", "exports", "prelabels"])
def test_every_flag_in_a_message_has_words_for_the_page(package):
    texts = (t for path in (ROOT / "annotate" / package).rglob("*.py") for t in messages_in(path))
    sentences = [text for text in texts if re.search(r"\w \(?--[a-z]", text)]

    left = {flag for text in sentences for flag in re.findall(r"--[a-z][\w-]*", for_page(text))}

    assert sentences
    assert left - FOREIGN_FLAGS == set()
