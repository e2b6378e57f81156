"""The Audits page, which starts one, and an audit's own page."""

from typing import Any
from urllib.parse import urlencode

from django import forms
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_GET, require_http_methods, require_POST

from annotate.acceptance import audit, pools, reports, verdicts
from annotate.accounts.access import access_for
from annotate.errors import ConflictError, InvalidError
from annotate.jobs.status import status_of
from annotate.models import Project, Role
from annotate.quality import notices
from annotate.views.request import SignedInRequest


class TermsForm(forms.Form):
    source = forms.ChoiceField()
    percent = forms.FloatField(
        label="Error limit, %",
        help_text="The share of all the unlabelled traces that may end with a wrong label.",
        min_value=pools.MIN_ERROR * 100,
        max_value=99,
    )
    audit = forms.IntegerField(
        label="Audit size",
        help_text="How many traces people label.",
        min_value=1,
        max_value=pools.MAX_AUDIT_SIZE,
    )

    def __init__(self, project: Project, given: dict[str, Any]) -> None:
        self.sources = [(run.name, run.title) for run in reversed(pools.auditable(project))]
        usual = {"percent": f"{pools.DEFAULT_MAX_ERROR * 100:g}", "audit": pools.DEFAULT_AUDIT_SIZE}
        super().__init__(usual | {"source": self.sources[0][0] if self.sources else ""} | given)
        self.fields["source"] = forms.ChoiceField(choices=self.sources)

    def chosen(self) -> pools.AuditOptions:
        given = self.cleaned_data
        return pools.AuditOptions(
            given["source"], round(given["percent"] / 100, 12), given["audit"]
        )


@require_http_methods(["GET", "POST"])
def accept(request: SignedInRequest, slug: str) -> HttpResponse:
    access = access_for(request.user, slug, Role.RESEARCHER)
    project, is_sent = access.project, request.method == "POST"
    form = TermsForm(project, (request.POST if is_sent else request.GET).dict())
    acceptances = reports.listed(project).acceptances
    under_way, estimate, obstacle = audit.under_way(project), None, ""
    # A hidden field says "estimate", unless the button that starts the audit overrides it.
    intent = request.POST.get("intent")
    if intent == "estimate":
        terms = {name: request.POST.get(name, "") for name in form.fields}
        return redirect(f"{request.path}?{urlencode(terms)}")
    try:
        if not (under_way or project.target_error) and form.is_valid():
            estimate = reports.estimate(project, form.chosen())
        # The terms may have been edited since their estimate, to ones that can accept nothing.
        is_hopeless = intent == "start" and estimate and not estimate.can_accept
        if is_sent and form.is_valid() and not is_hopeless:
            acceptance, _ = audit.start_audit(project, form.chosen(), request.user, again=True)
            return redirect("acceptance", slug, acceptance.pk)
    except (InvalidError, ConflictError) as error:
        obstacle = str(error)
    context = {
        "access": access,
        "form": form,
        "estimate": estimate,
        "obstacle": obstacle,
        "under_way": under_way,
        "acceptances": acceptances,
    }
    return render(request, "acceptance/start.html", context)


@require_GET
def acceptance_page(request: SignedInRequest, slug: str, acceptance_id: int) -> HttpResponse:
    access = access_for(request.user, slug, Role.RESEARCHER)
    acceptance = audit.get_acceptance(access.project, acceptance_id)
    context = {"access": access, "acceptance": acceptance, "report": reports.report_on(acceptance)}
    job = acceptance.job and status_of(acceptance.job)
    is_targets = acceptance.target_mode and not acceptance.is_imported
    context |= {"job": job, "stops_target": is_targets and access.project.target_error}
    context["notices"] = notices.of_queue(access.project)
    return render(request, "acceptance/acceptance.html", context)


@require_POST
def change(request: SignedInRequest, slug: str, acceptance_id: int) -> HttpResponse:
    project = access_for(request.user, slug, Role.RESEARCHER).project
    acceptance = audit.get_acceptance(project, acceptance_id)
    if (action := verdicts.ACTIONS.get(request.POST.get("action", ""))) is None:
        raise InvalidError(f"The action is one of: {', '.join(verdicts.ACTIONS)}.")
    action(acceptance)
    return redirect("acceptance", slug, acceptance_id)
