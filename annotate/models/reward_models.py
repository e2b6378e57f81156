"""Versions of a project's reward model, and the features that the small ones read."""

from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING

import msgspec
from django.db import models
from django.utils import timezone

from annotate.models.fields import JsonField

if TYPE_CHECKING:
    from training.report import Report


class ModelVersion(models.Model):
    """One reward model of a project. Once it is finished, what it is never changes."""

    class Check(models.TextChoices):
        PASSED = "passed"
        WORSE = "worse"
        UNCHECKED = "unchecked"
        # An outcome model, which goes into use only by an admin's choice.
        COMPARISON = "comparison"

    project = models.ForeignKey("Project", models.CASCADE, related_name="versions", db_index=False)
    number = models.PositiveIntegerField()
    job = models.OneToOneField("Job", models.SET_NULL, null=True, related_name="version")
    # Of the snapshot and of what was asked for. The same again would give the same model.
    fingerprint = models.CharField(max_length=32)
    last_annotation_id = models.BigIntegerField()
    # All that people had rated by then, held-out steps too.
    steps_labelled = models.BigIntegerField()
    created_at = models.DateTimeField(default=timezone.now)
    # When the project's labels were last seen to be those of its snapshot.
    labels_read_at = models.DateTimeField(default=timezone.now)

    finished_at = models.DateTimeField(null=True)
    check_result = models.CharField(max_length=12, choices=Check, blank=True)
    verdict = models.TextField(blank=True)
    threshold = models.FloatField(default=0.5)

    # The version that was in use when this one was last promoted. Rolling back returns to it.
    replaced = models.ForeignKey("self", models.SET_NULL, null=True, related_name="+")
    run = models.OneToOneField("SuggestionRun", models.SET_NULL, null=True, related_name="version")

    # A trained model has settings, and a ready-made one an origin.
    settings = JsonField(null=True)
    origin = JsonField(null=True)
    raw_report = JsonField(null=True)
    # Rows of update, training loss and validation loss.
    losses = JsonField(default=list)
    # Its latest best-of-N report, which unlike the rest follows the project as it grows.
    best_of_n = JsonField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "number"], name="version_once")]

    @property
    def name(self) -> str:
        return f"v{self.number}"

    @property
    def source(self) -> str:
        """What its suggestions go by, once it has been in use."""
        return self.run.name if self.run else ""

    @property
    def preset(self) -> str:
        return "ready-made" if self.origin else str(self.settings["preset"])

    @property
    def base(self) -> str:
        return str(self.origin["name"] if self.origin else self.settings["base"])

    def outdated_since(self) -> datetime | None:
        """Return when the latest of its labels was held, set aside, withdrawn or removed, if any.

        It is derived, so the model is sound again as soon as that work is restored.
        """
        if self.origin or not self.settings["alpha"]:  # it learnt no step's label here
            return None
        read_at = self.labels_read_at
        annotations = self.project.annotations.filter(
            is_set_aside=True,
            superseded_at__gt=read_at,
            pk__lte=self.last_annotation_id,
            purpose__in=("", "ruling"),
        ).exclude(finish="give_up")
        audits = self.project.acceptances.filter(ended_at__lte=read_at, withdrawn_at__gt=read_at)
        undone = self.project.imports.filter(started_at__lte=read_at, labels_removed_at__gt=read_at)
        times = (
            undone.aggregate(last=models.Max("labels_removed_at"))["last"],
            annotations.aggregate(last=models.Max("superseded_at"))["last"],
            audits.aggregate(last=models.Max("withdrawn_at"))["last"],
        )
        return max(filter(None, times), default=None)

    @cached_property
    def report(self) -> "Report":
        from training.report import Report

        return msgspec.convert(self.raw_report, Report)


class TraceFeatures(models.Model):
    """All that `quick` needs to score a trace. Derived, so any row may be deleted at any time."""

    trace = models.OneToOneField("Trace", models.CASCADE, primary_key=True, related_name="+")
    # Of the code that worked them out. See `reward_models/stored_features.py`.
    version = models.BigIntegerField()
    packed = models.BinaryField()
