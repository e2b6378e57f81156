"""Traces that were sent to named people. `queue/routing.py` says how they are handed out."""

from django.db import models
from django.utils import timezone


class TraceBatch(models.Model):
    """One selection of traces that a researcher sent. A job's `Batch` is another thing."""

    project = models.ForeignKey("Project", models.CASCADE, related_name="trace_batches")
    sender = models.ForeignKey("User", models.SET_NULL, null=True, related_name="+")
    name = models.CharField(max_length=100, blank=True)
    note = models.TextField(blank=True)
    sent_at = models.DateTimeField(default=timezone.now)
    # Set once the last of its traces is back in the ordinary queue.
    taken_back_at = models.DateTimeField(null=True)


class Recipient(models.Model):
    batch = models.ForeignKey(TraceBatch, models.CASCADE, related_name="recipients", db_index=False)
    user = models.ForeignKey("User", models.CASCADE, related_name="+")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["batch", "user"], name="recipient_once")]


class SentTrace(models.Model):
    """A trace was sent in a batch. Its rank says whether it still waits for that batch's people."""

    batch = models.ForeignKey(TraceBatch, models.CASCADE, related_name="sent", db_index=False)
    trace = models.ForeignKey("Trace", models.CASCADE, related_name="sendings")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["batch", "trace"], name="sent_once")]


class UndrawnTrace(models.Model):
    """A trace that was handed out because of a batch, and that no random draw has reached yet.

    Until one does, its label measures no source or reward model, and calibrates nothing.
    """

    project = models.ForeignKey("Project", models.CASCADE, related_name="+", db_index=False)
    trace = models.OneToOneField("Trace", models.CASCADE, related_name="undrawn")
    # A copy of the trace's. Null if no later draw would be a fair one.
    draw = models.CharField(max_length=32, null=True)  # noqa: DJ001 (null is in no range)
    is_blind = models.BooleanField()

    class Meta:
        indexes = [models.Index(fields=["project", "draw"], name="undrawn_by_draw")]
