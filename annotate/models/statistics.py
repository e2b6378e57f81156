from django.db import models

from annotate.models.fields import JsonField


class Statistics(models.Model):
    """A project's slow figures, as a job last worked them out."""

    project = models.OneToOneField(
        "Project", models.CASCADE, primary_key=True, related_name="statistics"
    )
    job = models.ForeignKey("Job", models.SET_NULL, null=True, related_name="+")
    computed_at = models.DateTimeField(null=True)
    seconds_taken = models.FloatField(default=0)
    # The project's newest annotation and its `label_changes` when the work began.
    last_annotation_id = models.BigIntegerField(default=0)
    label_changes = models.BigIntegerField(default=0)
    figures = JsonField(null=True)
