"""A project's fitted combiner, the priorities that it gives traces, and rebuilding the queue."""

from typing import TYPE_CHECKING

import msgspec
from django.db import models

from annotate.models.fields import JsonField
from annotate.models.jobs import RecurringJob

if TYPE_CHECKING:
    from training import combined


class CombinedFit(RecurringJob):
    """How a project's sources are weighed, as `combined.refit` last worked it out."""

    project = models.OneToOneField(
        "Project", models.CASCADE, primary_key=True, related_name="combined_fit"
    )
    computed_at = models.DateTimeField(null=True)
    # What the project held when the work began.
    last_annotation_id = models.BigIntegerField(default=0)
    last_suggestion_id = models.BigIntegerField(default=0)
    label_changes = models.BigIntegerField(default=0)
    imports = models.BigIntegerField(default=0)
    # The settings and the runs that it was fitted with. Null makes the next run start again.
    basis = JsonField(null=True)
    raw_combiner = JsonField(null=True)
    # Rises with each fit that changes the estimates.
    version = models.PositiveIntegerField(default=0, db_default=0)
    # The ranges of problems' ids that a pass over all traces has yet to estimate, or null.
    pending = JsonField(null=True)
    # How many labels have changed since the last pass began.
    changed_labels = models.PositiveIntegerField(default=0, db_default=0)
    # Some traces have no estimate yet that rests on this basis, and on all their suggestions.
    is_partial = models.BooleanField(default=False, db_default=False)
    # A checksum of each labelled trace that it learnt, by the trace's id.
    learnt = JsonField(default=dict)

    @property
    def combiner(self) -> "combined.Combiner | None":
        from training import combined

        return msgspec.convert(self.raw_combiner, combined.Combiner) if self.raw_combiner else None


class TracePriority(models.Model):
    """A trace's priority under every order, so a change of order needs no new estimates."""

    trace = models.OneToOneField("Trace", models.CASCADE, primary_key=True, related_name="priority")
    # The trace's outcome when it was estimated.
    outcome = models.CharField(max_length=10, blank=True, db_default="")
    # That of the `CombinedFit` which estimated it.
    version = models.PositiveIntegerField(db_default=0)
    # Counted from 1.
    uncertain_step = models.PositiveIntegerField(null=True)
    # The share of the estimated label that is expected to be wrong. Null until it is calibrated.
    risk = models.FloatField(null=True)
    # The priority under each order, from 0 to 1.
    auto = models.FloatField()
    uncertain = models.FloatField()
    errors = models.FloatField()
    convincing = models.FloatField()


class QueueRebuild(RecurringJob):
    """How far `queue.rebuild` has come through a project's traces."""

    project = models.OneToOneField("Project", models.CASCADE, primary_key=True, related_name="+")
    # The last trace that is done. Null when all are.
    after = models.BigIntegerField(null=True)
    recounts = models.BooleanField(default=False)
    reranks = models.BooleanField(default=False)
