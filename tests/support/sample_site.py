"""Give a site something for every page to show, and list the pages. Runs in `steplabel shell`."""

from django.conf import settings
from django.core.management import call_command
from django.urls import reverse

from annotate import demo
from annotate.accounts import auth, members
from annotate.models import Assignment, ModelServer, User, Webhook
from annotate.prelabels import trials
from annotate.prelabels.config import build_config
from annotate.prelabels.runs import RunPlan, RunScope
from annotate.projects import settings as project_settings
from annotate.webhooks import endpoints
from tests.support.people import PLAIN_SETTINGS, Person
from tests.support.records import SLIP
from tests.support.routes import SERVER, TABLE, routes

# Fragments, downloads, and steps of signing in that only redirect.
NOT_PAGES = {
    *("tally", "count_traces", "evidence", "folded", "export_preview"),
    *("rejected", "download_trail", "model_files"),
    *("sign_in_link", "sso_callback", "sso_sign_up"),
}
LONG_NAME = "someone.with.a.long.name@a-university.example.org"


def empty_pages():
    """Return the address of each page that a new site has, with one project that holds nothing."""
    project = project_settings.create("empty", {"name": "Empty project"})
    return _pages({"slug": project.slug}, needs_all=False)


def full_pages():
    """Fill a project, and return the address of every page."""
    project = project_settings.create(
        "full", PLAIN_SETTINGS | {"name": "School maths, second round", "overlap": 2}
    )
    lead = Person(User.objects.get(username="lead"), project)
    records = demo.demo_records()
    lead.upload([_labelled(each, n) if n >= 60 else each for n, each in enumerate(records)])
    jobs = [lead.order(method).json()["id"] for method in ("arithmetic", "self-consistency")]
    plan = RunPlan(project, build_config(project, "arithmetic", {}, None), RunScope())
    trial = trials.start(plan, lead.user)
    assert lead.train(preset="quick").status_code == 202
    call_command("worker", "--burst", verbosity=0)

    colleague = Person.create(LONG_NAME, project, "annotator")
    mine = [lead.label([1, -1], comment="The second line does not follow.") for _ in range(4)]
    for ratings in ([-1], [-1], [1, -1]):
        colleague.label(ratings)
    ruled, disputed, agreed, _ = (Assignment.objects.get(pk=pk).trace.digest for pk in mine)
    lead.rule(ruled, [-1], reason="The first line is already wrong.")
    lead.mark_gold(agreed, 2, explanation="The sum is wrong.")
    sent = lead.post("batches/", people=[LONG_NAME], where={"search": "roots"}, name="Algebra")
    audit = lead.post("acceptances/", source="combined", max_error=0.3, audit=20)
    assert max(sent.status_code, audit.status_code) < 300, (sent.content, audit.content)
    call_command("worker", "--burst", verbosity=0)
    # Its job is left waiting.
    lead.post("snapshots/", name="round-one", format="csv")
    first, second = project.suggestion_runs.order_by("pk")[:2]
    webhook = endpoints.add(Webhook(name="notify-the-team", url=f"{settings.PUBLIC_URL}/healthz"))
    endpoints.send_test(webhook)

    pages = _pages(
        {
            "slug": project.slug,
            "acceptance_id": project.acceptances.get().pk,
            "annotator_id": project.annotators.get(user=colleague.user).pk,
            "assignment_id": mine[-1],
            "import_id": project.imports.get().pk,
            "job_id": jobs[0],
            "number": project.versions.get().number,
            "secret": members.invite(lead.user, project, "annotator"),
            "server_id": ModelServer.objects.create(**SERVER).pk,
            "source_id": first.pk,
            "ticket": lead.preview([SLIP, {"question": "No steps"}]).split("/")[-2],
            "token": auth.PASSWORD_RESET_LINK.path_for(colleague.user).split("/")[-2],
            "trace_id": disputed,
            "user_id": colleague.user.pk,
        }
    )
    compared = f"?a={first.pk}&b={second.pk}"
    return pages | {
        "feedback": reverse("feedback", args=[project.slug, mine[0]]),
        "trial": reverse("job", args=[project.slug, trial.pk]),
        "judge": pages["prelabels"] + "?method=judge",
        "compare_sources": pages["compare_sources"] + compared,
        "disagreement": pages["disagreement"] + compared,
    }


def _pages(values, needs_all=True):
    parameters = dict(routes())
    names = [name for name, method, *_ in TABLE if method == "GET" and ":" not in name]
    return {
        name: reverse(name, kwargs={key: values[key] for key in parameters[name]})
        for name in names
        if name not in NOT_PAGES and (needs_all or set(parameters[name]) <= set(values))
    }


def _labelled(record, number):
    """Return a demo record with what was planted in it as two annotations, which seldom differ."""
    error, steps = record["seen"][0]["meta"]["first_error"], len(record["steps"])
    ratings = [1] * (error - 1) + [-1] if error else [1] * steps
    both = {"first": ratings, "second": ratings if number % 20 else [-1]}
    return record | {"annotations": [{"annotator": k, "ratings": v} for k, v in both.items()]}
