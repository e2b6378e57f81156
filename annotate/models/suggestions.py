from django.db import models

from annotate.models.fields import JsonField


class SuggestionRun(models.Model):
    """A named source of machine labels. What it is never changes."""

    project = models.ForeignKey("Project", models.CASCADE, related_name="suggestion_runs")
    name = models.CharField(max_length=200)
    method = models.CharField(max_length=200, blank=True)
    kind = models.CharField(max_length=20)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "name"], name="run_name_once")]


class Suggestion(models.Model):
    trace = models.ForeignKey("Trace", models.CASCADE, related_name="suggestions", db_index=False)
    run = models.ForeignKey(SuggestionRun, models.CASCADE, related_name="suggestions")
    ratings = JsonField(null=True)
    scores = JsonField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["trace", "run"], name="suggestion_once")]
