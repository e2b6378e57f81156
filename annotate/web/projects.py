"""The list of projects, and a project's overview, guidelines and settings."""

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_GET, require_http_methods

from annotate.machine import sources
from annotate.machine.reward import triggers
from annotate.models import Role
from annotate.people.access import access_for, projects_for, require_admin
from annotate.projects import progress, settings
from annotate.web.charts import bar_chart
from annotate.web.forms import NewProjectForm
from annotate.web.jobs import LATEST, table_of
from annotate.web.request import SignedInRequest, posted


@require_GET
def home(request: SignedInRequest) -> HttpResponse:
    projects = [(each, progress.progress_of(each)) for each in projects_for(request.user)]
    return render(request, "home.html", {"projects": projects})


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
    # Annotators see their own figures: the others' would hint at what to expect.
    project, only = access.project, None if access.can_review else request.user
    findings = progress.findings_of(project, only)
    context = {
        "access": access,
        "progress": progress.progress_of(project),
        "annotations": progress.standing_annotations(project, only).count(),
        "archived": progress.archived(project).count(),
        "findings": findings,
        "chart": bar_chart(findings.first_errors),
        "people": progress.people_of(project, only),
    }
    if access.can_review:
        context["bad_splits"] = progress.bad_splits(project)
        context["comparisons"] = sources.against_blind(project)
    if access.can_manage:
        context["annotations_to_go"] = triggers.annotations_to_go(project)
        context |= table_of(project.jobs.order_by("-pk")[:LATEST])
    return render(request, "project/overview.html", context)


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
    form = settings.SettingsForm(posted(request), initial=settings.settings_of(access.project))
    del form.fields["judge_prompt"]  # it is edited where it can be tried
    if form.is_valid():
        settings.change(access.project, form.cleaned_data)
        messages.success(request, "The settings are saved.")
        return redirect("settings", slug)
    return render(request, "project/settings.html", {"access": access, "form": form})
