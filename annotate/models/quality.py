"""Gold, review cases and stored statistics."""

from django.db import models
from django.utils import timezone

from annotate.formats.records import GoldKey
from annotate.models.fields import JsonField
from annotate.models.jobs import RecurringJob


class Gold(models.Model):
    """A trace whose first error is known. It tests people, and is out of the queue and training."""

    trace = models.OneToOneField("Trace", models.CASCADE, primary_key=True, related_name="gold")
    project = models.ForeignKey("Project", models.CASCADE, related_name="gold")
    created_at = models.DateTimeField(default=timezone.now)
    # Most people miss it, so it counts against no one until a reviewer has looked.
    is_flagged = models.BooleanField(default=False, db_default=False)
    # A reviewer has seen the tries up to this assignment, and stands by the key.
    confirmed_through = models.BigIntegerField(default=0, db_default=0)
    first_errors = JsonField()
    explanation = models.TextField(blank=True)
    # The `Import` that gave the key, until a reviewer saves it.
    import_id = models.BigIntegerField(null=True)

    @property
    def key(self) -> GoldKey:
        return GoldKey(self.first_errors, self.explanation)


class ReviewCase(models.Model):
    """One reason why a trace awaits a ruling. `review.cases` derives these rows."""

    class Reason(models.TextChoices):
        """The most pressing is first."""

        TIE = "tie", "Tie"
        BAD_PROBLEM = "bad_problem", "Bad problem"
        FLAG = "flag", "Flagged"
        PAUSED = "paused", "Paused annotator"
        DISAGREEMENT = "disagreement", "Disagreement"
        SPOT_CHECK = "spot_check", "Spot check"
        DISPUTED = "disputed", "Disputed by a model"

    project = models.ForeignKey("Project", models.CASCADE, related_name="cases", db_index=False)
    trace = models.ForeignKey("Trace", models.CASCADE, related_name="cases", db_index=False)
    reason = models.CharField(max_length=20, choices=Reason)
    # The lowest is served first.
    rank = models.FloatField()
    # Other reviewers are given other cases meanwhile.
    held_by = models.ForeignKey(
        "User", models.SET_NULL, null=True, related_name="+", db_index=False
    )
    held_until = models.DateTimeField(null=True)
    detail = models.TextField(blank=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["trace", "reason"], name="case_once")]
        indexes = [models.Index(fields=["project", "rank", "trace"], name="review_queue")]


class Statistics(RecurringJob):
    """A project's slow figures, as a job last worked them out."""

    project = models.OneToOneField(
        "Project", models.CASCADE, primary_key=True, related_name="statistics"
    )
    computed_at = models.DateTimeField(null=True)
    # The project's newest annotation and its `label_changes` when the work began.
    last_annotation_id = models.BigIntegerField(default=0)
    label_changes = models.BigIntegerField(default=0)
    figures = JsonField(null=True)
