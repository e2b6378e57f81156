"""The models page, and a version's own page. Researchers look; site admins act."""

from contextlib import nullcontext
from typing import Any

from django import forms
from django.contrib import messages
from django.core.paginator import Paginator
from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import redirect, render
from django.views.decorators.http import require_GET, require_http_methods, require_POST

from annotate.accounts.access import access_for, admin_access_for, require_admin
from annotate.errors import ConflictError, InvalidError
from annotate.models import Job, ModelVersion, Project, Role
from annotate.ops import health
from annotate.reward_models import (
    best_of_n,
    model_files,
    registry,
    rescore,
    schedule,
    train_requests,
)
from annotate.reward_models.train_requests import machine_sources
from annotate.storage import StorageError
from annotate.views import editing, reward_model_plots
from annotate.views.jobs import table_of
from annotate.views.request import SignedInRequest
from annotate.views.struct_forms import form_fields
from training.config import PRESETS, TrainingSettings

_FIRST = ("preset", "base")
_NEEDS_TORCH = "needs torch where the training worker runs: pip install '.[ml]'"

PAGE_SIZE, _MAX_PLOTTED = 15, 30


class TrainingForm(forms.Form):
    def __init__(self, project: Project, data: Any = None) -> None:
        super().__init__(data, initial=project.training_settings)
        sources = machine_sources(project)
        choices = {
            "preset": [("", "Automatic"), *((name, name) for name in PRESETS)],
            "machine_labels": [("", "None"), *((run.name, run.title) for run in sources)],
        }
        self.fields.update(form_fields(TrainingSettings, choices, with_help=True))
        if not _has_torch():
            self._offer_only_quick()

    def _offer_only_quick(self) -> None:
        """What is saved stays on offer, for its worker may only be stopped."""
        preset, offered = self.fields["preset"], ("", "quick", self.initial.get("preset"))
        preset.widget.choices = [each for each in preset.widget.choices if each[0] in offered]
        preset.help_text = f"Any other preset {_NEEDS_TORCH}"
        if not self.initial.get("base"):
            self.fields["base"].widget = forms.HiddenInput()

    def first_fields(self) -> list[forms.BoundField]:
        return [self[name] for name in _FIRST if not self[name].is_hidden]

    def other_fields(self) -> list[forms.BoundField]:
        return [each for each in self if each.name not in _FIRST]

    def has_hidden_error(self) -> bool:
        return any(each.errors for each in self.other_fields())

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in self.cleaned_data.items() if value is not None}


class ReadyMadeForm(forms.Form):
    name = forms.CharField(
        label="Model",
        max_length=500,
        help_text="A hub name, a folder that the training worker can read, or its name on vLLM.",
    )
    url = forms.CharField(
        label="vLLM's address",
        max_length=500,
        required=False,
        help_text="Give this if vLLM serves it as a pooling model. Otherwise the worker loads it.",
    )
    key_variable = forms.CharField(
        label="The variable that holds the server's key", max_length=64, required=False
    )

    def __init__(self, data: Any) -> None:
        super().__init__(data)
        if not _has_torch():
            self.fields["name"].help_text = "Its name on vLLM, or the folder of a quick model."
            self.fields[
                "url"
            ].help_text = (
                f"vLLM must serve it as a pooling model. Loading it in a worker {_NEEDS_TORCH}"
            )


def _has_torch() -> bool:
    return "ml" in health.extras_on(Job.Queue.TRAINING)


@require_http_methods(["GET", "POST"])
def model_list(request: SignedInRequest, slug: str) -> HttpResponse:
    access = access_for(request.user, slug, Role.RESEARCHER)
    project, action = access.project, request.POST.get("action", "train")
    is_adding, is_sent = action == "add", request.method == "POST"
    if is_sent:
        require_admin(request.user)
    ready_made = ReadyMadeForm(request.POST if is_adding else None)
    is_saving = action == "save"
    with editing.locking(request, project) if is_saving else nullcontext():
        training = TrainingForm(project, request.POST if is_sent and not is_adding else None)
        # A run takes the settings that were on the page, whatever has been saved since.
        is_run = training.is_bound and not is_saving
        edit = editing.unmerged(training) if is_run else editing.merge(training)
        form = ready_made if is_adding else training
        try:
            if form.is_valid():
                _act(request, project, form, action)
                return redirect("models", slug)
        except (InvalidError, ConflictError) as error:
            form.add_error(None, str(error))
    forms = {"training": training, "edit": edit, "ready_made": ready_made, "presets": PRESETS}
    context = {"access": access} | forms | _registry(project, request.GET.get("page"))
    return render(request, "models/list.html", context, status=edit.status)


@require_GET
def version_page(request: SignedInRequest, slug: str, number: int) -> HttpResponse:
    access = access_for(request.user, slug, Role.RESEARCHER)
    version = registry.numbered(access.project, number)
    context = {
        "access": access,
        "version": version,
        "has_files": _may_have_files(version),
        "loss": reward_model_plots.loss_plot(version),
        "calibration": reward_model_plots.calibration_plot(version),
    }
    return render(request, "models/version.html", context | _best_of_n(version))


@require_POST
def measure_best_of_n(request: SignedInRequest, slug: str, number: int) -> HttpResponse:
    project = access_for(request.user, slug, Role.RESEARCHER).project
    best_of_n.ask_for(registry.numbered(project, number), request.user)
    return redirect("model", slug, number)


@require_POST
def promote(request: SignedInRequest, slug: str, number: int) -> HttpResponse:
    project = admin_access_for(request.user, slug).project
    version = registry.numbered(project, number)
    with editing.locking(request, project):
        in_use = project.model_in_use
        if in_use != version and editing.is_stale(request, in_use.name if in_use else ""):
            _report_stale(request, project, f"{version.name} was not promoted")
        else:
            registry.promote(project, version)
    return redirect("models", slug)


@require_POST
def roll_back(request: SignedInRequest, slug: str) -> HttpResponse:
    project = admin_access_for(request.user, slug).project
    with editing.locking(request, project):
        in_use = project.model_in_use
        names = (each.name if each else "" for each in (in_use, in_use and in_use.replaced))
        if editing.is_stale(request, ">".join(names)):
            _report_stale(request, project, "Nothing was rolled back")
        else:
            registry.roll_back(project)
    return redirect("models", slug)


@require_GET
def files(request: SignedInRequest, slug: str, number: int) -> HttpResponseBase:
    project = admin_access_for(request.user, slug).project
    return model_files.download_response(registry.numbered(project, number))


def _report_stale(request: SignedInRequest, project: Project, outcome: str) -> None:
    name = project.model_in_use.name if project.model_in_use else "no model"
    cause = f"the model in use changed while that page was open. Now {name} is in use"
    messages.error(request, f"{outcome}, because {cause}.")


def _best_of_n(version: ModelVersion) -> dict[str, Any]:
    report, job = best_of_n.report_of(version), best_of_n.jobs_of(version).first()
    curves = report and report.curves
    return table_of([job] if job and job.state != Job.State.DONE else []) | {
        "reranking": report,
        "measured_at": job and job.ended_at,
        "can_rerank": bool(report) or best_of_n.has_candidates(version.project),
        "is_costly": best_of_n.is_costly(version),
        "accuracy_plot": curves and reward_model_plots.accuracy_plot(curves),
        "accuracy_rows": curves and curves.table(),
    }


def _may_have_files(version: ModelVersion) -> bool:
    """The page opens though storage is down. The download then says why it cannot."""
    try:
        return not model_files.is_external(version)
    except StorageError:
        return True


def _act(
    request: SignedInRequest, project: Project, form: TrainingForm | ReadyMadeForm, action: str
) -> None:
    if isinstance(form, ReadyMadeForm):
        train_requests.register_pretrained(
            project, train_requests.Origin(**form.cleaned_data), request.user
        )
    elif action == "save":
        train_requests.save_settings(project, form.given())
        messages.success(request, "Automatic retraining will use these settings.")
    else:
        train_requests.start(project, form.given(), request.user)


def _registry(project: Project, page: str | None) -> dict[str, Any]:
    versions, in_use = registry.versions_of(project).defer("losses"), project.model_in_use
    ids = list(versions.values_list("pk", flat=True))
    plotted = versions.filter(
        pk__in=[*ids[:: len(ids) // _MAX_PLOTTED + 1], project.model_in_use_id or 0]
    )
    own_jobs = project.jobs.order_by("-pk")
    latest = [own_jobs.filter(kind=kind).first() for kind in (Job.TRAIN, rescore.KIND)]
    jobs = table_of(job for job in latest if job)
    training = project.versions.filter(job__state=Job.State.ACTIVE).first()
    curve_of = training or in_use
    return jobs | {
        "is_busy": jobs["is_busy"] or project.scoring_requests > 0,
        "page": Paginator(versions, PAGE_SIZE).get_page(page),
        "in_use": in_use,
        "next_run": schedule.next_run(project),
        "curve_of": curve_of,
        "loss": curve_of and reward_model_plots.loss_plot(curve_of),
        "quality": reward_model_plots.quality_plot(list(plotted), project.model_in_use_id),
        "calibration": in_use and reward_model_plots.calibration_plot(in_use),
    }
