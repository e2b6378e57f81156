"""Machine labels, the runs that made them, and cached replies."""

from functools import cached_property

import msgspec
from django.db import models

from annotate.formats.records import Ratings
from annotate.models.fields import JsonField
from inference.evidence import Evidence

# The method of the runs that hold a reward model's scores.
REWARD_MODEL = "prm"
# The method, and the name, of the run that weighs all the others.
COMBINED = "combined"


class SuggestionRun(models.Model):
    """A named source of machine labels. What it is never changes; only whether it is shown."""

    project = models.ForeignKey("Project", models.CASCADE, related_name="suggestion_runs")
    name = models.CharField(max_length=200)
    method = models.CharField(max_length=200, blank=True)
    kind = models.CharField(max_length=20)
    model = models.CharField(max_length=500, blank=True)
    is_shown = models.BooleanField(default=True)
    settings = JsonField(null=True)
    extra_body = JsonField(null=True)
    # The `Import` that first named it.
    import_id = models.BigIntegerField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "name"], name="run_name_once")]

    @property
    def title(self) -> str:
        from inference.labellers import registry

        method, _, rest = self.name.partition(":")
        if method == REWARD_MODEL:
            return f"Reward model {rest}".strip()
        if self.method == self.name == COMBINED:
            return "Combined estimate"
        if method not in registry.LABELLERS:
            return self.name
        return registry.LABELLERS[method].title + (f" ({rest})" if rest else "")


class Suggestion(models.Model):
    """What a run says of a trace. With an `abstention`, that it has nothing to say, and why."""

    trace = models.ForeignKey("Trace", models.CASCADE, related_name="suggestions", db_index=False)
    run = models.ForeignKey(
        SuggestionRun, models.CASCADE, related_name="suggestions", db_index=False
    )
    abstention = models.CharField(max_length=20, blank=True)
    ratings = JsonField(null=True)
    scores = JsonField(null=True)
    raw_evidence = JsonField(null=True)
    # Set where it compares a problem's traces: it is outdated once theirs is another.
    siblings_checksum = models.BigIntegerField(null=True)
    # A digest of the reference that it rests on. See `prelabels/withdrawn.py`.
    rests_on = models.CharField(max_length=32, null=True)  # noqa: DJ001 (null is not known yet)
    # The `Import` whose journal holds it.
    import_id = models.BigIntegerField(null=True)
    # Far larger than the rest, so it is deferred unless it is wanted.
    transcripts = JsonField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["trace", "run"], name="suggestion_once")]
        indexes = [models.Index(fields=["run", "abstention"], name="suggestion_by_run")]

    @cached_property
    def evidence(self) -> Evidence:
        return msgspec.convert(self.raw_evidence or {}, Evidence)

    @property
    def implied_ratings(self) -> Ratings | None:
        """Scores stand in for ratings only where they are chances of being correct."""
        from inference import comparison

        if self.ratings is None and self.scores and self.run.kind == "correctness":
            return comparison.ratings_from(self.scores)
        ratings: Ratings | None = self.ratings
        return ratings


class WithdrawnSuggestion(models.Model):
    """A suggestion that rests on a reference which its trace no longer has."""

    trace = models.ForeignKey("Trace", models.CASCADE, related_name="+")
    run = models.ForeignKey(SuggestionRun, models.CASCADE, related_name="+")
    rests_on = models.CharField(max_length=32)
    import_id = models.BigIntegerField(null=True)
    # The other columns of its row, with its id.
    columns = JsonField()


class SeenSuggestion(models.Model):
    """A page other than the labelling screen has shown a person what this source says."""

    trace = models.ForeignKey("Trace", models.CASCADE, related_name="+", db_index=False)
    user = models.ForeignKey("User", models.CASCADE, related_name="+", db_index=False)
    source = models.CharField(max_length=200)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["trace", "user", "source"], name="seen_once")
        ]


class AutomaticRun(models.Model):
    """A run that goes on to the traces of each later import."""

    run = models.OneToOneField(SuggestionRun, models.CASCADE, related_name="automatic")
    server = models.ForeignKey("ModelServer", models.CASCADE, null=True, related_name="+")
    token_budget = models.BigIntegerField(null=True)
    last_trace_id = models.BigIntegerField()
    is_due = models.BooleanField(default=False)


class StoredReply(models.Model):
    """Samples that were paid for, under the key of their request."""

    project = models.ForeignKey("Project", models.CASCADE, related_name="+", db_index=False)
    key = models.CharField(max_length=32)
    first_index = models.PositiveIntegerField()
    samples = JsonField()

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["project", "key", "first_index"], name="reply_once")
        ]
