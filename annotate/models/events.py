from django.db import models
from django.utils import timezone

from annotate.models.fields import JsonField


class Event(models.Model):
    """One entry of the audit trail. Rows are added, and changed only to forget a person's name."""

    # Null for what concerns the whole site.
    project = models.ForeignKey(
        "Project", models.CASCADE, null=True, related_name="events", db_index=False
    )
    at = models.DateTimeField(default=timezone.now)
    # Null for a command, or for what Steplabel did by itself.
    user = models.ForeignKey("User", models.PROTECT, null=True, related_name="+", db_index=False)
    # The doorway: page, api, command or worker.
    via = models.CharField(max_length=10)
    topic = models.CharField(max_length=10)
    action = models.CharField(max_length=30)
    # The opaque id of the trace that it concerns, if one.
    trace = models.CharField(max_length=32, blank=True)
    summary = models.TextField()
    details = JsonField(null=True)

    class Meta:
        indexes = [
            models.Index(fields=["project", "id"], name="event_by_project"),
            models.Index(fields=["project", "topic", "id"], name="event_by_topic"),
        ]
