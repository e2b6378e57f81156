"""The site admins' page of webhooks."""

from collections.abc import Callable
from datetime import timedelta
from functools import partial

from django import forms
from django.db.models import Exists, OuterRef
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils import timezone
from django.views.decorators.http import require_http_methods, require_POST

from annotate.accounts.access import require_admin
from annotate.errors import InvalidError
from annotate.models import Delivery, Project, Webhook
from annotate.views.request import SignedInRequest, posted
from annotate.webhooks import delivery, endpoints

_SHOWN = 10
# The page keeps itself up to date while an attempt is this near.
_SOON = timedelta(minutes=1)
_CHANGES: dict[str, Callable[[Webhook], None]] = {
    "test": endpoints.send_test,
    "retry": endpoints.send_failures_again,
    "pause": partial(endpoints.set_paused, is_paused=True),
    "resume": partial(endpoints.set_paused, is_paused=False),
    "delete": endpoints.delete,
}


class ProjectField(forms.ModelChoiceField[Project]):
    def label_from_instance(self, project: Project) -> str:
        return project.name


class WebhookForm(forms.ModelForm[Webhook]):
    project = ProjectField(
        Project.objects.order_by("name"), empty_label="Every project", required=False
    )

    class Meta:
        model = Webhook
        fields = ["name", "project", "url"]
        labels = {"url": "Address"}
        help_texts = {
            "url": "An address may contain a secret, so only its host is shown afterwards."
        }
        error_messages = {"name": {"unique": "Another webhook has that name."}}

    def clean_url(self) -> str:
        url: str = self.cleaned_data["url"]
        try:
            delivery.check_address(url)
        except InvalidError as error:
            raise forms.ValidationError(str(error)) from None
        return url


@require_http_methods(["GET", "POST"])
def webhook_list(request: SignedInRequest) -> HttpResponse:
    require_admin(request.user)
    form, added = WebhookForm(posted(request)), None
    if form.is_valid():
        form, added = WebhookForm(), endpoints.add(form.save(commit=False))
    failures = endpoints.failures().filter(webhook=OuterRef("pk"))
    webhooks = Webhook.objects.annotate(has_failures=Exists(failures))
    rows = [
        (each, delivery.origin_of(each.url), each.deliveries.order_by("-pk")[:_SHOWN])
        for each in webhooks.select_related("project").order_by("name")
    ]
    waiting = Delivery.objects.filter(state=Delivery.State.WAITING, webhook__is_paused=False)
    is_busy = waiting.filter(due_at__lt=timezone.now() + _SOON).exists()
    context = {"form": form, "added": added, "rows": rows, "is_busy": is_busy}
    return render(request, "webhooks/list.html", context)


@require_POST
def change(request: SignedInRequest, webhook_id: int) -> HttpResponse:
    require_admin(request.user)
    webhook, action = get_object_or_404(Webhook, pk=webhook_id), request.POST.get("action")
    if action not in _CHANGES:
        raise InvalidError("That is not something that can be done to a webhook.")
    _CHANGES[action](webhook)
    return redirect("webhooks")
