"""The import and export pages."""

from typing import get_args

import msgspec
from django.http import HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_GET, require_http_methods

from annotate.corpus.exporting import EXPORTERS
from annotate.corpus.importing import dry_run
from annotate.corpus.report import ImportReport
from annotate.corpus.uploads import queue_import
from annotate.formats.records import Split
from annotate.jobs.status import status_of
from annotate.models import Role
from annotate.people.access import access_for
from annotate.projects.summary import summary_of
from annotate.web.forms import ImportForm
from annotate.web.request import SignedInRequest, posted

RECENT_IMPORTS = 10


@require_http_methods(["GET", "POST"])
def upload(request: SignedInRequest, slug: str) -> HttpResponse:
    access = access_for(request.user, slug, Role.RESEARCHER)
    project = access.project
    form, report = ImportForm(posted(request), request.FILES or None), None
    if form.is_valid():
        file = form.cleaned_data["file"]
        if "dry_run" in request.POST:
            report = dry_run(project, file.file, form.options())
        else:
            queue_import(project, file.file, file.name, form.options(), request.user)
    recent = [
        (
            run,
            run.report and msgspec.convert(run.report, ImportReport),
            run.job and status_of(run.job),
        )
        for run in project.imports.select_related("user", "job").order_by("-pk")[:RECENT_IMPORTS]
    ]
    is_busy = any(job and job.is_active for _, _, job in recent)
    context = {
        "access": access,
        "form": form,
        "report": report,
        "recent": recent,
        "is_busy": is_busy,
    }
    is_partial = "HX-Request" in request.headers
    return render(request, "parts/imports.html" if is_partial else "project/import.html", context)


@require_GET
def exports(request: SignedInRequest, slug: str) -> HttpResponse:
    access = access_for(request.user, slug, Role.RESEARCHER)
    context = {
        "access": access,
        "exporters": EXPORTERS,
        "splits": get_args(Split),
        "summary": summary_of(access.project),
    }
    return render(request, "project/export.html", context)
