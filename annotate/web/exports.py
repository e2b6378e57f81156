"""The export page: download a data set, count what it would hold, or keep it as a snapshot."""

from typing import Any, get_args

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_http_methods
from msgspec.structs import asdict

from annotate.corpus import snapshots
from annotate.corpus.exporting import EXPORTERS, Export, ExportOptions
from annotate.corpus.filters import Filter
from annotate.errors import UserError
from annotate.formats.queries import as_query
from annotate.formats.records import Split
from annotate.jobs.status import status_of
from annotate.models import Project, Role
from annotate.people.access import access_for
from annotate.projects.summary import summary_of
from annotate.web.forms import options
from annotate.web.request import SignedInRequest, filter_in, posted


class ExportForm(forms.Form):
    format = forms.ChoiceField(choices=[(name, name) for name in EXPORTERS], initial="prm800k")
    split = forms.ChoiceField(choices=options("all", get_args(Split)), required=False)
    neutral = forms.TypedChoiceField(
        label="With two labels, neutral is",
        choices=[("true", "true, or +"), ("false", "false, or −")],
        coerce=lambda value: value == "true",
    )
    blind_only = forms.BooleanField(label="Of people's labels, only blind ones", required=False)
    label_source = forms.BooleanField(
        label="Say in each row whether its label is human, assisted or a machine's", required=False
    )
    forgive_corrected = forms.BooleanField(
        label="Count a step that is corrected later as neutral", required=False
    )
    name = forms.CharField(label="Name of the snapshot", max_length=100, required=False)

    def __init__(self, project: Project, where: Filter, data: Any) -> None:
        super().__init__(data, initial={"split": where.split})
        self.where = where
        runs = [(run.name, run.title) for run in project.suggestion_runs.defer("settings")]
        self.fields["machine_labels"] = forms.ChoiceField(
            label="Add machine labels by", choices=[("", "none"), *runs], required=False
        )

    def options(self) -> ExportOptions:
        data = {k: v for k, v in self.cleaned_data.items() if k not in ("format", "name")}
        data["split"] = data["split"] or None
        return ExportOptions(**asdict(self.where) | data)


@require_http_methods(["GET", "POST"])
def exports(request: SignedInRequest, slug: str) -> HttpResponse:
    access = access_for(request.user, slug, Role.RESEARCHER)
    project, where, report = access.project, filter_in(request.GET), None
    form = ExportForm(project, where, posted(request))
    if form.is_valid():
        chosen, name = form.cleaned_data["format"], form.cleaned_data["name"]
        try:
            how = form.options()
            if "snapshot" in request.POST:
                snapshots.start(project, name, chosen, how, request.user)
                messages.success(request, f"The snapshot {name} is queued.")
                return redirect(request.get_full_path())
            export = Export(project, chosen, how)
            if "count" not in request.POST:
                address = reverse("api:export", args=[slug, chosen])
                return redirect(f"{address}?{as_query(how)}")
            report = export.count()
        except UserError as error:
            form.add_error(None, str(error))
    kept = [
        (snapshots.summary_of(each), None if each.sha256 else each.job and status_of(each.job))
        for each in project.snapshots.select_related("job").order_by("-pk")
    ]
    context = {
        "access": access,
        "form": form,
        "where": as_query(where),
        "exporters": EXPORTERS,
        "summary": summary_of(project),
        "report": report,
        "snapshots": kept,
        "is_busy": any(job and job.is_active for _, job in kept),
    }
    return render(request, "project/export.html", context)
