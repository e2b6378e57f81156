"""What webhooks are told. Call these in the transaction that makes the change."""

from collections.abc import Iterable
from typing import Any

import msgspec
from django.conf import settings
from django.db.models import Q
from django.urls import reverse
from django.utils import timezone

from annotate.addresses import full_url
from annotate.models import Delivery, Job, ModelVersion, Project, Webhook

TEST = "webhook.test"
# Jobs that follow other work, or are watched on a page. So is every job that has no project.
_HOUSEKEEPING = ("freeze", "grade", "rerank", "score", "trial")


def job_ended(job: Job) -> None:
    """Without `cause` and `result`, which can quote a trace by way of a model or a file."""
    if job.project is None or job.kind in _HOUSEKEEPING:
        return
    facts = ("id", "kind", "title", "state", "unit", "done", "total", "tokens")
    data = {name: getattr(job, name) for name in facts}
    data["failed"] = (job.result or {}).get("failed", 0)
    _announce(job.project, f"job.{job.state}", data, "job", job.pk)


def model_changed(project: Project, action: str, new: ModelVersion | None) -> None:
    """Call while `project.model_in_use` is still the one that `new` replaces."""
    now, before = (each.number if each else None for each in (new, project.model_in_use))
    _announce(project, f"model.{action}", {"version": now, "previous": before}, "models")


def test(webhook: Webhook) -> None:
    _queue([webhook], TEST, {"webhook": webhook.name})


def _announce(project: Project, event: str, data: dict[str, Any], page: str, *ids: int) -> None:
    if listening := Webhook.objects.filter(Q(project=None) | Q(project=project)):
        site = settings.PUBLIC_URL
        url = full_url(site, reverse(page, args=[project.slug, *ids])) if site else None
        _queue(listening, event, {"project": project.slug, **data, "url": url})


def _queue(webhooks: Iterable[Webhook], event: str, data: dict[str, Any]) -> None:
    body = msgspec.json.encode({"type": event, "timestamp": timezone.now(), "data": data}).decode()
    Delivery.objects.bulk_create(
        Delivery(webhook=webhook, event=event, body=body) for webhook in webhooks
    )
