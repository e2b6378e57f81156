"""The site admins' pages of model servers."""

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_GET, require_http_methods, require_POST

from annotate.accounts.access import require_admin
from annotate.jobs.status import status_of
from annotate.models import Job, ModelServer, Project
from annotate.ops import health
from annotate.prelabels import servers, site
from annotate.views import editing
from annotate.views.request import SignedInRequest, posted
from inference.backends.registry import KINDS


@require_GET
def server_list(request: SignedInRequest) -> HttpResponse:
    require_admin(request.user)
    rows = [
        (server, status_of(server.last_test) if server.last_test else None)
        for server in ModelServer.objects.select_related("last_test").order_by("name")
    ]
    is_busy = any(test and test.is_active for _, test in rows)
    context = {"rows": rows, "is_busy": is_busy, "site": site.current()}
    context["project"] = _came_from(request)
    return render(request, "servers/list.html", context)


@require_POST
def switch_running_code(request: SignedInRequest) -> HttpResponse:
    require_admin(request.user)
    site.change(site.Site(run_code=request.POST.get("action") == "on"))
    return redirect("servers")


@require_http_methods(["GET", "POST"])
def edit(request: SignedInRequest, server_id: int | None = None) -> HttpResponse:
    require_admin(request.user)
    server = None if server_id is None else get_object_or_404(ModelServer, pk=server_id)
    with editing.locking(request, server):
        form = servers.ServerForm(posted(request), instance=server)
        _offer_installed_kinds(form)
        edit = editing.merge(form)
        if form.is_valid():
            servers.queue_test(servers.save(form), request.user)
            return _to_list(request)
    context = {"form": form, "edit": edit, "is_new": server is None}
    return render(request, "servers/edit.html", context, status=edit.status)


@require_POST
def change(request: SignedInRequest, server_id: int) -> HttpResponse:
    require_admin(request.user)
    server = get_object_or_404(ModelServer, pk=server_id)
    if request.POST.get("action") == "remove":
        servers.remove(server)
        messages.success(request, f"{server.name} is removed. Its suggestions stay.")
    elif request.POST.get("action") == "cancel":
        servers.cancel_test(server)
    else:
        servers.queue_test(server, request.user)
    return _to_list(request)


def _came_from(request: SignedInRequest) -> Project | None:
    """Return the project that needed a model, so that the pages can lead back to it."""
    return Project.objects.filter(slug=request.GET.get("project", "")).first()


def _to_list(request: SignedInRequest) -> HttpResponse:
    project = _came_from(request)
    return redirect(reverse("servers", query={"project": project.slug} if project else None))


def _offer_installed_kinds(form: servers.ServerForm) -> None:
    """A server's own kind stays on offer, for its worker may only be stopped."""
    field, installed = form.fields["kind"], health.extras_on(Job.Queue.PRELABEL)
    lacking = {
        name: kind.extra
        for name, kind in KINDS.items()
        if kind.extra and kind.extra not in installed and name != form.initial.get("kind")
    }
    field.widget.choices = [each for each in field.widget.choices if each[0] not in lacking]
    field.help_text = " ".join(
        f"To add the kind {kind} to this list, run pip install '.[{extra}]' on a worker."
        for kind, extra in lacking.items()
    )
