"""The import page, and the preview between choosing a file and storing it."""

from dataclasses import replace
from pathlib import PurePath
from tempfile import TemporaryFile
from typing import IO, Any, get_args
from urllib.parse import quote, unquote

from django import forms
from django.conf import settings
from django.core import signing
from django.core.files.storage import default_storage
from django.core.paginator import Paginator
from django.http import FileResponse, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_GET, require_http_methods

from annotate.accounts.access import access_for
from annotate.errors import InvalidError, NotFoundError
from annotate.formats.label_studio.proposal import MEANINGS, Proposal
from annotate.formats.records import Split
from annotate.formats.rejects import RejectedRows
from annotate.imports import history, uploads
from annotate.imports.importer import ImportChoices, ImportOptions, dry_run
from annotate.imports.uploads import Layout, StagedFile, layout_of, preview_of
from annotate.models import Project, Role
from annotate.templatetags.wording import COLUMN_LABELS, VALUE_LABELS
from annotate.views.forms import fingerprint_of, options
from annotate.views.limits import upload_too_large
from annotate.views.request import SignedInRequest, posted
from annotate.views.struct_forms import form_fields, given_values
from annotate.views.trace_tables import table_of
from annotate.words import pluralize

_CHOICES = {name: list(labels.items()) for name, labels in VALUE_LABELS.items()} | {
    "split": options("80/10/10 by problem", get_args(Split))
}
_HELP = {
    "map": "Write Steplabel's name and then the file's, as in ratings=marks.",
    "ignore": "A ticked field is never taken for a part of the trace.",
    "source": "A name for the model or method that made the file's labels.",
    "match": "For labels that name their stored traces by other fields than an id: task, trial.",
    "join_by": "The field that links replies to their problems in a zip, as in question_id=id.",
    "encoding": "Only if the file is not Unicode, such as cp1252.",
    "rate": "For choices that are not listed above, as in Fine=correct.",
}

RECENT_IMPORTS = 10
PREVIEWED_STEPS = 60


class UploadForm(forms.Form):
    file = forms.FileField(
        allow_empty_file=True,
        help_text="JSON Lines, JSON, CSV, TSV, Excel or Parquet. It may be in a gzip or zip file.",
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["file"].widget.attrs |= {
            "data-most-bytes": settings.LIMITS.upload_bytes,
            "data-too-large": upload_too_large(),
        }


class ChoicesForm(forms.Form):
    def __init__(
        self, project: Project, data: Any, layout: Layout, proposal: Proposal | None = None
    ) -> None:
        super().__init__(data.copy())
        self.project = project
        splitting = f"As the project does: {project.splitting.replace('_', ' ')}"
        choices = _CHOICES | {"splitting": [("", splitting), *Project.Splitting.choices]}
        self.fields = form_fields(ImportChoices, choices) | {
            # A space or a tab means something in these two.
            "split_pattern": forms.CharField(
                label="Pattern", max_length=500, strip=False, required=False
            ),
            "delimiter": forms.CharField(max_length=10, strip=False, required=False),
        }
        self.has_sheets = len(layout.sheets) > 1
        if self.has_sheets:
            sheets = [("", "Guess"), *((name, name) for name in layout.sheets)]
            self.fields["sheet"] = forms.ChoiceField(choices=sheets, required=False)
        self._add_ratings(proposal)
        self._add_columns(layout.fields)
        for name, text in _HELP.items():
            self.fields[name].help_text = text

    def _add_columns(self, columns: list[str]) -> None:
        offered = [(name, name[:60]) for name in columns]
        self.fields["ignore"] = forms.MultipleChoiceField(
            label=self.fields["ignore"].label,
            choices=offered,
            widget=forms.CheckboxSelectMultiple,
            required=False,
        )
        for ours, label in COLUMN_LABELS.items() if columns else ():
            self.fields[f"map_{ours}"] = forms.ChoiceField(
                label=label, choices=[("", "Guess"), *offered], required=False
            )
        # Another sheet or delimiter gives other columns, so choices among the old ones lapse.
        data: Any = self.data
        for name in ("ignore", *(f"map_{ours}" for ours in COLUMN_LABELS)):
            if kept := [each for each in data.pop(name, []) if each in columns]:
                data.setlist(name, kept)

    def _add_ratings(self, proposal: Proposal | None) -> None:
        """Offer Label Studio's controls, and a rating for each choice of the one that is taken."""
        data: Any = self.data
        counts: dict[str, int] = {}
        if proposal:
            control = data.setdefault("ratings_from", proposal.ratings_from)
            offered = [("", "None: leave the steps unlabelled"), *proposal.offered()]
            self.fields["ratings_from"] = forms.ChoiceField(
                label=self.fields["ratings_from"].label, choices=offered, required=False
            )
            counts = proposal.counts(control)
            for choice, meaning in proposal.meanings(control).items():
                data.setdefault(f"rate:{quote(control, '')}:{quote(choice, '')}", meaning)
        prefix = f"rate:{quote(data.get('ratings_from', ''), '')}:"
        self.choices = {n: unquote(n[len(prefix) :]) for n in sorted(data) if n.startswith(prefix)}
        for name, choice in self.choices.items():
            self.fields[name] = forms.ChoiceField(
                label=f"“{choice}” means",
                choices=[(meaning, meaning) for meaning in MEANINGS],
                help_text=f"Chosen {pluralize(counts.get(choice, 0), 'time')}",
            )

    def rates(self) -> list[forms.BoundField]:
        return [self[name] for name in self.choices]

    def columns(self) -> list[forms.BoundField]:
        return [self[name] for name in self.fields if name.startswith("map_")]

    def clean(self) -> None:
        data = given_values(self.cleaned_data)
        pairs = data.pop("map", [])
        picked = [f"{o}={data.pop(f'map_{o}')}" for o in COLUMN_LABELS if f"map_{o}" in data]
        rates = [
            f"{choice}={data.pop(name)}" for name, choice in self.choices.items() if name in data
        ]
        data["rate"] = rates + data.get("rate", [])
        try:
            self.options = ImportChoices(map=pairs + picked, **data).options(self.project)
        except InvalidError as error:
            raise forms.ValidationError(str(error)) from None


@require_http_methods(["GET", "POST"])
def upload(request: SignedInRequest, slug: str) -> HttpResponse:
    access = access_for(request.user, slug, Role.RESEARCHER)
    form = UploadForm(posted(request), request.FILES or None)
    if form.is_valid():
        file = form.cleaned_data["file"]
        ticket = signing.dumps(uploads.stage(file.file, file.name), salt=_salt(access.project))
        return redirect("preview", slug, ticket)
    context = {"access": access, "form": form} | _recent(access.project, request.GET.get("page"))
    return render(request, "project/import.html", context)


@require_http_methods(["GET", "POST"])
def preview(request: SignedInRequest, slug: str, ticket: str) -> HttpResponse | FileResponse:
    """The file is imported only with the very choices that the page has just shown."""
    access = access_for(request.user, slug, Role.RESEARCHER)
    project, file = access.project, _staged(access.project, ticket)
    with file.opened() as stream:
        saved_as = (request.POST.get(name) or None for name in ("encoding", "delimiter", "sheet"))
        layout = layout_of(stream, *saved_as)
    form = ChoicesForm(project, request.POST, layout)
    context: dict[str, Any] = {"access": access, "form": form, "file": file}
    if form.is_valid():
        if request.POST.get("import") == fingerprint_of(form):
            uploads.queue_import(project, file, form.options, request.user)
            return redirect("import", slug)
        if "rejected" in request.POST:
            return _rejected_rows(project, file, form.options)
        # Only a reading with no mapping of choices finds all the controls that there are.
        with file.opened() as stream:
            shown = preview_of(project, stream, replace(form.options, ratings_from=""))
        if proposal := shown.report.proposal:
            form = ChoicesForm(project, request.POST, layout, proposal)
            context |= {"form": form, "proposal": proposal}
        if proposal and form.is_valid() and form.options.ratings_from:
            with file.opened() as stream:
                shown = preview_of(project, stream, form.options)
        context |= {"preview": shown, "fingerprint": fingerprint_of(form)}
        context["tables"] = [(each, table_of(each, most=PREVIEWED_STEPS)) for each in shown.traces]
    return render(request, "project/preview.html", context)


@require_GET
def rejected(request: SignedInRequest, slug: str, import_id: int) -> FileResponse:
    project = access_for(request.user, slug, Role.RESEARCHER).project
    run = project.imports.filter(pk=import_id).exclude(rejects_path="").first()
    if run is None:
        raise NotFoundError("That import has no file of rejected records.")
    if not default_storage.exists(run.rejects_path):
        raise NotFoundError(
            f"That file is gone: rejected records are kept for {uploads.KEPT_REJECTED.days} days. "
            "A preview of the original file offers them again."
        )
    suffix = PurePath(run.rejects_path).suffix
    return _download(default_storage.open(run.rejects_path), run.file_name, suffix)


def _recent(project: Project, number: str | None) -> dict[str, Any]:
    page = Paginator(history.newest_first(project), RECENT_IMPORTS).get_page(number)
    recent = history.listed(project, list(page))
    return {"recent": recent, "page": page, "is_busy": any(each.is_busy for each in recent)}


def _salt(project: Project) -> str:
    return f"upload to {project.pk}"


def _staged(project: Project, ticket: str) -> StagedFile:
    try:
        file = StagedFile(*signing.loads(ticket, salt=_salt(project)))
    except signing.BadSignature:
        raise NotFoundError("There is no such upload.") from None
    if not default_storage.exists(file.path):
        raise NotFoundError("That upload has been imported, or is over a day old. Send it again.")
    return file


def _rejected_rows(project: Project, file: StagedFile, options: ImportOptions) -> FileResponse:
    rejects = RejectedRows(written := TemporaryFile())  # noqa: SIM115 (the response closes it)
    with file.opened() as stream:
        dry_run(project, stream, options, rejects=rejects)
    written.seek(0)
    return _download(written, file.name, rejects.suffix)


def _download(file: IO[bytes], original: str, suffix: str) -> FileResponse:
    stem = "".join(filter(str.isprintable, PurePath(original).stem))
    return FileResponse(file, as_attachment=True, filename=f"{stem}-rejected{suffix}")
