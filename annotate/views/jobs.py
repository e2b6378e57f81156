"""The jobs page, and a job's own page."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec
from django import forms
from django.core.paginator import Paginator
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_GET, require_POST
from django_htmx.http import HttpResponseClientRedirect

from annotate.accounts.access import Access, access_for, require_job_control
from annotate.combined import refit
from annotate.errors import InvalidError, NotFoundError
from annotate.exports import snapshots
from annotate.exports.context import ExportReport
from annotate.imports import undo, uploads
from annotate.imports.report import ImportReport
from annotate.jobs import lifecycle
from annotate.jobs.status import JobStatus, statuses_of
from annotate.models import Job, Role
from annotate.prelabels import generation, outcomes, resuming, trials
from annotate.prelabels.job import KIND, TRIAL, PrelabelResult, ScoringTally
from annotate.prelabels.runs import MAX_COUNT, roughly
from annotate.reward_models import best_of_n, rescore
from annotate.reward_models.progress import TrainResult
from annotate.views import sources
from annotate.views.request import SignedInRequest

PAGE_SIZE = 25
# As many as the overview shows.
LATEST = 4
Result = (
    ImportReport
    | undo.UndoReport
    | ExportReport
    | generation.GenerationResult
    | PrelabelResult
    | outcomes.GradingResult
    | TrainResult
)
_RESULTS: dict[str, type[Result]] = {
    Job.TRAIN: TrainResult,
    best_of_n.KIND: TrainResult,
    rescore.KIND: ScoringTally,
    refit.KIND: refit.CombiningResult,
    uploads.KIND: ImportReport,
    undo.KIND: undo.UndoReport,
    snapshots.KIND: ExportReport,
    generation.KIND: generation.GenerationResult,
    outcomes.KIND: outcomes.GradingResult,
    KIND: PrelabelResult,
    TRIAL: PrelabelResult,
}


class ResumeForm(forms.Form):
    token_budget = forms.IntegerField(
        label="New token budget",
        help_text="It includes the tokens that are spent already.",
        min_value=1,
        max_value=MAX_COUNT,
        required=False,
    )


class Row(NamedTuple):
    job: JobStatus
    result: Result | None


def table_of(jobs: Iterable[Job]) -> dict[str, Any]:
    """Return the context of `jobs/table.html`."""
    rows = [
        Row(job, msgspec.convert(job.result, _RESULTS[job.kind]) if job.result else None)
        for job in statuses_of(jobs)
    ]
    return {"rows": rows, "is_busy": any(row.job.is_active for row in rows)}


@require_GET
def job_list(request: SignedInRequest, slug: str) -> HttpResponse:
    access = access_for(request.user, slug, Role.RESEARCHER)
    size = LATEST if "latest" in request.GET else PAGE_SIZE
    page = Paginator(access.project.jobs.order_by("-pk"), size).get_page(request.GET.get("page"))
    return render(request, "jobs/list.html", {"access": access, "page": page} | table_of(page))


@require_GET
def job_page(request: SignedInRequest, slug: str, job_id: int) -> HttpResponse:
    return _job_page(request, *_job(request, slug, job_id), ResumeForm())


def _job_page(request: SignedInRequest, access: Access, job: Job, form: ResumeForm) -> HttpResponse:
    (row,) = table_of([job])["rows"]
    context = {"access": access, "job": row.job, "result": row.result, "started_by": job.user}
    if job.expected_tokens and job.state != Job.State.DONE:
        context["expected_tokens"] = roughly(job.expected_tokens)
    if not row.job.is_active:
        context["misses"] = job.misses.count()
        context["stopped_early"] = job.proof == Job.Proof.FAILED
    if job.kind == KIND and job.state == Job.State.FAILED:
        sources_left = access.project.suggestion_runs.values_list("pk", flat=True)
        context["source_id"] = sources_left.filter(pk=job.arguments["run_id"]).first()
    if job.kind == TRIAL and not row.job.is_active:
        context["tried"] = trials.tried_traces(job)
    if job.kind == KIND and not row.job.is_active:
        context["figures"] = address = sources.figures_after(job)
        is_awaited = "HX-Request" in request.headers and job.arguments.get("labelled_only")
        if address and is_awaited and row.job.state == "done" and not job.result["failed"]:
            return HttpResponseClientRedirect(address)
    return render(request, "jobs/job.html", context | {"form": form})


@require_POST
def change(request: SignedInRequest, slug: str, job_id: int) -> HttpResponse:
    access, job = _job(request, slug, job_id)
    require_job_control(request.user, job)
    form = ResumeForm(request.POST)
    if (action := request.POST.get("action")) == "cancel":
        lifecycle.cancel(job)
    elif form.is_valid():
        budget = form.cleaned_data["token_budget"]
        try:
            resuming.resume(job, resuming.Resumption(budget, action == "retry", action == "force"))
        except InvalidError as error:
            job.refresh_from_db()
            form.add_error("token_budget" if job.token_budget else None, str(error))
    if action != "cancel" and form.errors:
        return _job_page(request, access, job, form)
    return redirect("job", slug, job_id)


def _job(request: SignedInRequest, slug: str, job_id: int) -> tuple[Access, Job]:
    access = access_for(request.user, slug, Role.RESEARCHER)
    if (job := access.project.jobs.filter(pk=job_id).first()) is None:
        raise NotFoundError(f"This project has no job {job_id}.")
    return access, job
