"""Every role against every route. A new route fails until `support/routes.py` has its row."""

from copy import deepcopy

import pytest
from django.core.files.base import ContentFile
from django.core.files.storage import default_storage
from django.db import transaction
from django.test import Client
from django.urls import reverse
from django.utils import timezone

from annotate.accounts import auth, members
from annotate.annotation.display import image_url
from annotate.models import Invitation, ModelServer, Project, Webhook
from annotate.traces import images
from tests.support.filled_project import a_version_in_use, undone
from tests.support.people import Person
from tests.support.records import SLIP
from tests.support.routes import SERVER, TABLE, routes


@pytest.fixture
def cast(admin, annotator, researcher, hire, trace):
    elsewhere = admin.in_new_project("elsewhere").project
    return {
        "outsider": Person.create("outsider", elsewhere, "researcher"),
        "annotator": annotator,
        "reviewer": hire("reviewer", "reviewer"),
        "researcher": researcher,
        "admin": admin,
    }


def address_of_an_image(project):
    name = f"{'0' * 64}.png"
    default_storage.save(images.path_of(project.pk, name), ContentFile(b""))
    project.problems.update(images=[name])
    return image_url(project.slug, project.traces.earliest("pk").digest, name)


@pytest.fixture
def address_of(cast, colleague, scorer_at_hand):
    annotator, project = cast["annotator"], colleague.project
    assignment = annotator.next()
    secret = members.invite(cast["admin"].user, project, "annotator")
    job = cast["researcher"].order("arithmetic").json()["id"]
    cast["researcher"].job(job, "cancel")
    server = ModelServer.objects.create(**SERVER)
    webhook = Webhook.objects.create(name="ci", url="http://127.0.0.1/")
    source, version = project.suggestion_runs.get(), a_version_in_use(project)

    # The snapshot has the server's name, and both files are empty.
    path = default_storage.save("empty", ContentFile(b""))
    project.imports.update(rejects_path=path)
    project.snapshots.create(name=server.name, format="csv", options={}, path=path, sha256="0")
    acceptance = project.acceptances.create(
        source=source.name, max_error=0.1, audit_size=50, state="auditing"
    )

    batch = project.trace_batches.create()

    parameters = dict(routes())

    def address(name):
        deleted_at = timezone.now() if name.endswith("undelete_project") else None
        Project.including_deleted.filter(pk=project.pk).update(deleted_at=deleted_at)
        if name == "api:estimate_saving":
            annotator.act(assignment, "skip")
        if name == "api:source":
            project.acceptances.update(state="cancelled")
            annotator.act(assignment, "skip")
        if name == "api:gold_key":
            project.gold.get_or_create(trace=project.traces.earliest("pk"), first_errors=[1])
        if name.endswith("best_of_n"):
            cast["researcher"].upload([SLIP | {"steps": ["Answer: 360"]}])
            project.traces.update(outcome="wrong")
        if name == "api:image":
            return address_of_an_image(project)
        if name == "preview":
            return cast["researcher"].preview([SLIP])
        if name == "api:revise":
            annotator.submit(assignment, [1, -1])
        link = auth.SIGN_IN_LINK if name == "sign_in_link" else auth.PASSWORD_RESET_LINK
        values = {
            "slug": project.slug,
            "acceptance_id": acceptance.pk,
            "annotator_id": project.annotators.get().pk,
            "assignment": assignment,
            "assignment_id": assignment,
            "batch_id": batch.pk,
            "format_name": "traces",
            "invitation_id": Invitation.objects.get().pk,
            "import_id": project.imports.earliest("pk").pk,
            "trace_id": project.traces.earliest("pk").digest,
            "job_id": job,
            "name": server.name,
            "number": version.number,
            "server_id": server.pk,
            "source_id": source.pk,
            "step": 1,
            "secret": secret,
            "token": link.path_for(colleague.user).split("/")[-2],
            "token_id": annotator.user.tokens.get().pk,
            "user_id": colleague.user.pk,
            "webhook_id": webhook.pk,
        }
        return reverse(name, kwargs={key: values[key] for key in parameters[name]})

    return address


def attempt(client, method, address, data):
    """Return "in", "out" or an unexpected status, and undo whatever the request did."""
    as_json = address.startswith("/api/") or isinstance(data, str)
    options = {"content_type": "application/json"} if as_json and data is not None else {}
    with transaction.atomic():
        reply = getattr(client, method.lower())(address, data, **options)
        transaction.set_rollback(True)
    if reply.status_code in (401, 403, 404) or reply.get("Location", "").startswith(
        "/login/?next="
    ):
        return "out"
    return "in" if reply.status_code < 400 else reply.status_code


def test_every_route_has_a_row():
    assert {name for name, *_ in TABLE} == {name for name, _ in routes()}


@pytest.mark.once
@pytest.mark.parametrize("way", ["browser", "api"])
def test_each_role_is_let_in_or_kept_out(cast, address_of, way):
    """All rows share one set-up, and each starts from it afresh."""
    clients = {"visitor": Client()} | {role: getattr(person, way) for role, person in cast.items()}
    cookies = {role: deepcopy(client.cookies) for role, client in clients.items()}
    rows = [row for row in TABLE if row[0].startswith("api:") == (way == "api")]
    wrong = {}

    for name, method, allowed, data in rows:
        with undone():
            address = address_of(name)
            for role, client in clients.items():
                outcome = attempt(client, method, address, data)
                client.cookies = deepcopy(cookies[role])
                if outcome != ("in" if role in allowed else "out"):
                    wrong[method, name, role] = outcome

    assert rows
    assert wrong == {}


def test_no_route_answers_a_method_that_has_no_row(cast, address_of):
    listed = {(name, method) for name, method, *_ in TABLE} | {("login", "PUT")}
    unlisted = {}

    for name, _ in routes():
        address = address_of(name)
        for method in ("GET", "POST", "PUT", "PATCH", "DELETE"):
            if (name, method) not in listed:
                unlisted[name, method] = attempt(cast["admin"].browser, method, address, None)

    assert {key for key, outcome in unlisted.items() if outcome != 405} == set()


def test_an_id_from_one_project_opens_nothing_in_another(cast, address_of):
    outsider, annotator = cast["outsider"], cast["annotator"]
    invitation = Invitation.objects.get()
    outsider.send_form("people/add/", username="annotator", role="annotator")

    outsider.send_form(f"invitations/{invitation.pk}/withdraw/")

    assert Invitation.objects.exists()
    for name in (
        "preview",
        "rejected",
        "trace",
        "api:trace",
        "api:snapshot",
        "case",
        "edit_gold",
        "annotator",
        "acceptance",
        "api:acceptance",
    ):
        theirs = address_of(name).replace("/maths/", "/elsewhere/")
        assert outsider.browser.get(theirs).status_code == 404, name
    assert outsider.send_form(f"people/{cast['reviewer'].user.pk}/", remove="").status_code == 404
    assert (
        annotator.browser.get(f"/projects/elsewhere/label/{annotator.next()}/").status_code == 404
    )


def test_a_session_cannot_be_used_from_another_site(annotator, trace):
    browser = Client(enforce_csrf_checks=True)
    browser.force_login(annotator.user)

    assert browser.post(f"/api/v1/assignments/{annotator.next()}/skip/").status_code == 403
    assert browser.post("/account/tokens/", {"name": "x"}).status_code == 403


@pytest.mark.parametrize("address", ["/signup/", "/register/", "/join/guessed/", "/admin/"])
def test_a_stranger_cannot_sign_up(db, client, address):
    form = {"username": "stranger", "password1": "a long password", "password2": "a long password"}

    assert client.post(address, form).status_code == 404
