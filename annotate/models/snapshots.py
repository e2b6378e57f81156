from django.db import models
from django.utils import timezone

from annotate.models.fields import JsonField


class Snapshot(models.Model):
    """A named export. Once it has a `sha256`, the bytes in storage never change."""

    project = models.ForeignKey("Project", models.CASCADE, related_name="snapshots", db_index=False)
    name = models.CharField(max_length=100)
    format = models.CharField(max_length=30)
    user = models.ForeignKey("User", models.SET_NULL, null=True, related_name="+")
    job = models.OneToOneField("Job", models.SET_NULL, null=True, related_name="snapshot")
    created_at = models.DateTimeField(default=timezone.now)
    path = models.CharField(max_length=100, blank=True)
    size = models.BigIntegerField(null=True)
    sha256 = models.CharField(max_length=64, blank=True)
    options = JsonField()
    report = JsonField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "name"], name="snapshot_once")]
