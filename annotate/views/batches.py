"""The Batches page, and the page that sends a selection of traces to named people."""

from typing import Any

from django import forms
from django.contrib import messages
from django.core.paginator import Paginator
from django.db.models import Q
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_GET, require_http_methods, require_POST

from annotate.accounts.access import Access, access_for
from annotate.errors import ConflictError, InvalidError
from annotate.formats.json_values import convert
from annotate.models import Role
from annotate.options import as_query
from annotate.traces import batch_progress, batches
from annotate.traces.batches import LONGEST_NAME, LONGEST_NOTE, SendOptions
from annotate.traces.search import batch_numbered
from annotate.views.request import SignedInRequest, filter_in, posted

PAGE_SIZE = 20


class SendForm(forms.Form):
    people = forms.MultipleChoiceField(
        widget=forms.CheckboxSelectMultiple,
        error_messages={
            "required": "Tick at least one person.",
            "invalid_choice": "%(value)s has been removed or paused, and cannot be sent traces.",
        },
    )
    name = forms.CharField(
        label="Name (optional)",
        required=False,
        max_length=LONGEST_NAME,
        widget=forms.TextInput({"placeholder": "Organic chemistry"}),
    )
    note = forms.CharField(
        label="Note (optional)",
        required=False,
        max_length=LONGEST_NOTE,
        widget=forms.Textarea({"rows": 3}),
        help_text="These people see the name and the note on their overview.",
    )

    def __init__(self, access: Access, data: Any) -> None:
        super().__init__(data)
        project = access.project
        # Of a site's admins, only those who take part here are offered.
        takes_part = Q(pk=access.user.pk) | Q(pk__in=project.memberships.values("user"))
        takes_part |= Q(pk__in=project.annotators.values("user"))
        able = batches.members_of(project).exclude(pk__in=batches.stopped_users(project))
        names = sorted(able.filter(takes_part).values_list("username", flat=True), key=str.casefold)
        self.fields["people"].choices = [(name, name) for name in names]  # type: ignore[attr-defined]


@require_GET
def batch_list(request: SignedInRequest, slug: str) -> HttpResponse:
    access = access_for(request.user, slug, Role.RESEARCHER)
    newest = batch_progress.newest_first(access.project)
    page = Paginator(newest, PAGE_SIZE).get_page(request.GET.get("page"))
    context = {"access": access, "page": page, "batches": [*map(batch_progress.progress_of, page)]}
    return render(request, "batches/list.html", context)


@require_http_methods(["GET", "POST"])
def send(request: SignedInRequest, slug: str) -> HttpResponse:
    access = access_for(request.user, slug, Role.RESEARCHER)
    project, where = access.project, filter_in(request.GET)
    newest_id = convert(request.GET["newest_id"], int) if request.GET.get("newest_id") else None
    form = SendForm(access, posted(request))
    if form.is_valid():
        try:
            asked = SendOptions(where=where, **form.cleaned_data)
            report = batches.send(project, asked, request.user, newest_id)
        except (ConflictError, InvalidError) as error:
            form.add_error(None, str(error))
        else:
            messages.success(request, " ".join([report.summary(), *report.notes]))
            return redirect("batches", slug)
    context = {
        "access": access,
        "form": form,
        "where": as_query(where),
        "report": batches.preview(project, where, newest_id=newest_id),
    }
    return render(request, "batches/send.html", context)


@require_POST
def take_back(request: SignedInRequest, slug: str, batch_id: int) -> HttpResponse:
    project = access_for(request.user, slug, Role.RESEARCHER).project
    messages.success(request, batches.take_back(batch_numbered(project, batch_id)).summary())
    return redirect("batches", slug)
