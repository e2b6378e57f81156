"""The list of projects, and a project's overview, guidelines and settings."""

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_GET, require_http_methods, require_POST

from annotate.accounts.access import access_for, admin_access_for, projects_for, require_admin
from annotate.errors import InvalidError
from annotate.models import Role
from annotate.projects import deletion, settings
from annotate.projects.next_steps import next_steps
from annotate.projects.progress import progress_for
from annotate.queue import rebuild
from annotate.views import editing
from annotate.views.forms import NewProjectForm
from annotate.views.overview import measured_sources, overview_for
from annotate.views.request import SignedInRequest, posted


@require_GET
def home(request: SignedInRequest) -> HttpResponse:
    accesses = (access_for(request.user, each.slug) for each in projects_for(request.user))
    projects = [(access.project, progress_for(access)) for access in accesses]
    deleted = deletion.recoverable() if request.user.is_admin else ()
    context = {"projects": projects, "deleted": deleted, "kept": deletion.KEPT}
    return render(request, "home.html", context)


@require_http_methods(["GET", "POST"])
def new(request: SignedInRequest) -> HttpResponse:
    require_admin(request.user)
    form = NewProjectForm(posted(request))
    if form.is_valid():
        values = dict(form.cleaned_data)
        project = settings.create(values.pop("slug"), values)
        return redirect("import", project.slug)
    return render(request, "project/new.html", {"form": form})


@require_GET
def overview(request: SignedInRequest, slug: str) -> HttpResponse:
    access = access_for(request.user, slug)
    if "next" in request.GET:
        steps = next_steps(access, progress_for(access))
        return render(request, "overview/next.html", {"next_steps": steps})
    if "sources" in request.GET and access.can_review:
        context = {"access": access, "sources": measured_sources(access.project)}
        return render(request, "overview/sources.html", context)
    return render(request, "project/overview.html", overview_for(access))


@require_GET
def guidelines(request: SignedInRequest, slug: str) -> HttpResponse:
    access = access_for(request.user, slug)
    template = (
        "parts/guidelines.html" if "HX-Request" in request.headers else "project/guidelines.html"
    )
    context = {"access": access, "guidelines": settings.guidelines_of(access.project)}
    return render(request, template, context)


@require_http_methods(["GET", "POST"])
def edit(request: SignedInRequest, slug: str) -> HttpResponse:
    access = access_for(request.user, slug, Role.RESEARCHER)
    with editing.locking(request, access.project):
        stored = settings.settings_of(access.project)
        form = settings.SettingsForm(posted(request), stored, for_page=True)
        edit = editing.merge(form)
        if form.is_valid():
            try:
                settings.change(access.project, form.cleaned_data)
            except InvalidError as error:
                access.project.refresh_from_db()
                form.add_error(None, str(error))
    if form.is_valid():
        rebuild.run_pending(access.project, rebuild.REQUEST_SECONDS)
        messages.success(request, "The settings are saved.")
        return redirect("settings", slug)
    context = {"access": access, "form": form, "edit": edit, "kept": deletion.KEPT}
    return render(request, "project/settings.html", context, status=edit.status)


@require_POST
def delete(request: SignedInRequest, slug: str) -> HttpResponse:
    project = admin_access_for(request.user, slug).project
    try:
        deletion.delete(project, request.POST.get("name", ""))
    except InvalidError as error:
        messages.error(request, str(error))
        return redirect("settings", slug)
    messages.success(request, f"{project.name} is deleted. You can bring it back below.")
    return redirect("home")


@require_POST
def undelete(request: SignedInRequest, slug: str) -> HttpResponse:
    require_admin(request.user)
    messages.success(request, f"{deletion.undelete(slug).name} is back.")
    return redirect("overview", slug)
