"""The export page: preview a data set, download it, or keep it as a snapshot."""

import json
import math
from typing import Any, NamedTuple, get_args

import msgspec
from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_GET, require_http_methods
from msgspec import to_builtins
from msgspec.structs import replace

from annotate.accounts.access import access_for
from annotate.errors import UserError
from annotate.exports import snapshots
from annotate.exports.context import ExportOptions
from annotate.exports.exporter import Exporter
from annotate.exports.registry import EXPORTERS, AllExportOptions, Export
from annotate.formats.json_values import convert
from annotate.formats.records import Json, Split
from annotate.jobs.status import status_of
from annotate.models import Project, Role
from annotate.options import as_query
from annotate.projects.progress import standing_annotations
from annotate.traces.search import Filter
from annotate.views.forms import options
from annotate.views.request import SignedInRequest, filter_in, posted
from annotate.views.struct_forms import form_fields, given_values

_PREVIEW_SECONDS = 1.5
# The other filters come from the trace browser, in the address.
_SHARED_OPTIONS = ("split", *ExportOptions.__struct_fields__[len(Filter.__struct_fields__) :])
_USUAL_FORMATS = ("prm800k", "stepwise", "csv", "traces")
# The headings of the other formats, and whether those under each import again.
_GROUPS = {"Other data set formats": True, "Data for a training method": False}
_PREVIEW_ROWS, _PREVIEW_CHARACTERS, _PREVIEW_ITEMS = 3, 120, 20


class Format(NamedTuple):
    name: str
    exporter: type[Exporter]
    fields: list[forms.BoundField]


class ExportForm(forms.Form):
    """A format's own options are fields named `FORMAT.OPTION`."""

    format = forms.ChoiceField(choices=[(name, name) for name in EXPORTERS], initial="prm800k")
    name = forms.CharField(label="Name of the snapshot", max_length=100, required=False)

    def __init__(self, project: Project, where: Filter, data: Any) -> None:
        super().__init__(data, initial={"split": where.split, "neutral": "true"})
        runs = [(run.name, run.title) for run in project.suggestion_runs.defer("settings")]
        self.where, self.has_sources = where, bool(runs)
        choices = {
            "split": options("all", get_args(Split)),
            "machine_labels": [("", "no source"), *runs],
            "neutral": [("true", "true, or +"), ("false", "false, or −")],
        }
        fields = form_fields(ExportOptions, choices)
        self.fields |= {name: fields[name] for name in _SHARED_OPTIONS}
        for format_name, exporter in EXPORTERS.items():
            own = form_fields(exporter, exporter.choices(project))
            self.fields |= {f"{format_name}.{name}": field for name, field in own.items()}

    def usual_formats(self) -> list[Format]:
        return [self._format(name) for name in _USUAL_FORMATS]

    def other_formats(self) -> dict[str, list[Format]]:
        others = [self._format(name) for name in EXPORTERS if name not in _USUAL_FORMATS]
        return {
            title: [each for each in others if each.exporter.is_importable == is_importable]
            for title, is_importable in _GROUPS.items()
        }

    def _format(self, name: str) -> Format:
        exporter = EXPORTERS[name]
        return Format(name, exporter, [self[f"{name}.{own}"] for own in exporter.__struct_fields__])

    def has_other_format(self) -> bool:
        return self["format"].value() not in _USUAL_FORMATS

    def rare_options(self) -> list[forms.BoundField]:
        return [self[name] for name in _SHARED_OPTIONS if name != "machine_labels"]

    def has_rare_option(self) -> bool:
        chosen = {each.name: each.value() for each in self.rare_options()}
        return chosen.pop("neutral") == "false" or any(chosen.values())

    def clean(self) -> None:
        """The options of other formats are out of sight, and have no effect."""
        for name in [name for name in self.errors if "." in name]:
            if name.partition(".")[0] != self.cleaned_data.get("format"):
                del self.errors[name]

    def options(self) -> ExportOptions:
        data, chosen = self.cleaned_data, self.cleaned_data["format"]
        shared = {name: data[name] for name in _SHARED_OPTIONS}
        own = {name: data[f"{chosen}.{name}"] for name in EXPORTERS[chosen].__struct_fields__}
        given = to_builtins(self.where) | {"split": None} | given_values(shared | own)
        return convert(given, AllExportOptions)


@require_http_methods(["GET", "POST"])
def exports(request: SignedInRequest, slug: str) -> HttpResponse:
    access = access_for(request.user, slug, Role.RESEARCHER, read_only=True)
    project, where, counted = access.project, filter_in(request.GET), {}
    form = ExportForm(project, where, posted(request))
    accepted = project.acceptances.filter(accepted__gt=0)
    has_labels = standing_annotations(project).exists() or accepted.exists()
    if not has_labels:
        form.initial["format"] = "traces"
    if form.is_valid():
        chosen, name = form.cleaned_data["format"], form.cleaned_data["name"]
        counted = _counted(project, form, math.inf if "count" in request.POST else _PREVIEW_SECONDS)
        is_empty = counted.get("is_whole") and not counted["report"].rows
        if not ("count" in request.POST or "error" in counted or is_empty):
            try:
                how = form.options()
                if "snapshot" in request.POST:
                    snapshots.start(project, name, chosen, how, request.user)
                    messages.success(request, f"The snapshot {name} is queued.")
                    return redirect(request.get_full_path())
                Export(project, chosen, how)  # a choice that only a snapshot takes fails here
                return redirect(f"{reverse('api:export', args=[slug, chosen])}?{as_query(how)}")
            except UserError as error:
                form.add_error(None, str(error))
    elif not (form.is_bound or request.headers.get("HX-Request")):
        first = {"format": form["format"].initial, "split": where.split}
        counted = _counted(project, ExportForm(project, where, first), _PREVIEW_SECONDS)
    kept = [
        (snapshots.summary_of(each), None if each.sha256 else each.job and status_of(each.job))
        for each in project.snapshots.select_related("job").order_by("-pk")
    ]
    context = {
        "access": access,
        "form": form,
        "where": as_query(where),
        "has_data": project.problems.exists(),
        "has_labels": has_labels,
        "counted": counted,
        "where_but_split": as_query(replace(where, split=None)),
        "snapshots": kept,
        "is_busy": any(job and job.is_active for _, job in kept),
    }
    return render(request, "project/export.html", context)


@require_GET
def preview(request: SignedInRequest, slug: str) -> HttpResponse:
    """The page asks again whenever a choice changes."""
    access = access_for(request.user, slug, Role.RESEARCHER, read_only=True)
    form = ExportForm(access.project, filter_in(request.GET), request.GET)
    counted = _counted(access.project, form, _PREVIEW_SECONDS)
    context = {"access": access, "form": form, "counted": counted}
    return render(request, "exports/preview.html", context)


def _counted(project: Project, form: ExportForm, seconds: float) -> dict[str, Any]:
    """Say what the export would hold and lose, or why it cannot be made."""
    if not form.is_valid():
        return {
            "error": " ".join(f"{each.label}: {each.errors[0]}" for each in form if each.errors)
        }
    try:
        chosen = form.cleaned_data["format"]
        export = Export(project, chosen, replace(form.options(), server=""))
        is_whole = export.preview(seconds, _PREVIEW_ROWS)
    except UserError as error:
        return {"error": str(error)}
    rows = [_previewed(row, as_json=chosen != "csv") for row in export.first_rows]
    return {"format": chosen, "report": export.report, "is_whole": is_whole, "rows": rows}


def _previewed(row: Json, *, as_json: bool) -> dict[str, Any]:
    # A row may hold values that only the encoder understands.
    fields = msgspec.json.decode(msgspec.json.encode(row))
    shortened = {name: _shortened(value) for name, value in fields.items()}
    if as_json:
        return {name: json.dumps(value, ensure_ascii=False) for name, value in shortened.items()}
    return shortened


def _shortened(value: Any) -> Any:
    if isinstance(value, str) and len(value) > _PREVIEW_CHARACTERS:
        return value[:_PREVIEW_CHARACTERS] + "…"
    if isinstance(value, list):
        return [*map(_shortened, value[:_PREVIEW_ITEMS]), *["…"] * (len(value) > _PREVIEW_ITEMS)]
    if isinstance(value, dict):
        return {name: _shortened(inner) for name, inner in value.items()}
    return value
