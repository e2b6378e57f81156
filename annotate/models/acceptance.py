"""Audits of machine labels, and the labels that they accepted."""

from django.db import models
from django.utils import timezone

from annotate.models.fields import JsonField
from annotate.models.jobs import RecurringJob
from annotate.words import pluralize


def as_limit(share: float) -> str:
    """A limit is never rounded: 2.5% is not 2%."""
    return f"{share * 100:g}%"


def promise_of_target(max_error: float, mode: str, is_imported: bool = False) -> str:
    project = "the project that they came from" if is_imported else "the finished project"
    start = f"With 95% confidence, at most {as_limit(max_error)} of the"
    if mode == "every_step":
        return (
            f"{start} steps of {project} differ from what its people would have said. A step "
            "differs if only one side calls it incorrect."
        )
    return f"{start} traces of {project} have another first error than its people would have found."


class Acceptance(models.Model):
    """An audit of a source on a frozen pool, and the machine labels that it let through."""

    class State(models.TextChoices):
        FREEZING = "freezing"
        AUDITING = "auditing"
        DONE = "done"
        CANCELLED = "cancelled"
        UNDONE = "undone"

    UNDER_WAY = (State.FREEZING, State.AUDITING)

    project = models.ForeignKey("Project", models.CASCADE, related_name="acceptances")
    user = models.ForeignKey("User", models.SET_NULL, null=True, related_name="+")
    job = models.ForeignKey("Job", models.SET_NULL, null=True, related_name="+")
    # The name of the run. Its labels are copied into the pool, so nothing can change them.
    source = models.CharField(max_length=200)
    max_error = models.FloatField()
    # The project's mode, if its `target_error` began this audit. Empty if a researcher did.
    target_mode = models.CharField(max_length=20, blank=True, default="", db_default="")
    # A target's audit chooses its sample in rounds, so until it ends this is an estimate.
    audit_size = models.PositiveIntegerField()
    rounds = models.PositiveIntegerField(default=0, db_default=0)
    # Its sample is fixed up to this turn. The next round may put later draws back.
    last_turn = models.PositiveIntegerField(default=0, db_default=0)
    state = models.CharField(max_length=10, choices=State, default=State.FREEZING)
    frozen_at = models.DateTimeField(default=timezone.now)
    ended_at = models.DateTimeField(null=True)
    pool_size = models.PositiveIntegerField(default=0)
    # Which audit of its pool this is, from 1. It decides the share of the risk.
    attempt = models.PositiveIntegerField(default=1)
    # How many it let through. People may have labelled or archived some of them since.
    accepted = models.PositiveIntegerField(default=0)
    # When its labels went out of use, because it was undone or fell into doubt.
    withdrawn_at = models.DateTimeField(null=True)
    # It came in a file. The audit was another project's, and only its accepted labels are here.
    is_imported = models.BooleanField(default=False)
    # The share of the accepted traces that the audit expects to be wrong.
    estimated_error = models.FloatField(null=True)
    result = JsonField(null=True)

    @property
    def error_limit(self) -> str:
        return as_limit(self.max_error)

    @property
    def promise(self) -> str:
        if self.target_mode:
            return promise_of_target(self.max_error, self.target_mode, self.is_imported)
        people = "the people who audited it" if self.is_imported else "this project's people"
        return (
            f"With 95% confidence, at most {self.error_limit} of the whole pool of "
            f"{pluralize(self.pool_size, 'trace')} will have a different first error from the one "
            f"that {people} would have found."
        )

    @property
    def is_in_doubt(self) -> bool:
        """The labels of its sample have so changed that it would no longer accept all it did."""
        return self.state == self.State.DONE and self.accepted > 0 and self.withdrawn_at is not None

    @property
    def is_under_way(self) -> bool:
        return self.state in self.UNDER_WAY


class PoolEntry(models.Model):
    """A trace of a frozen pool, and the source's label for it. Null where the source abstained."""

    acceptance = models.ForeignKey(Acceptance, models.CASCADE, related_name="pool", db_index=False)
    trace = models.ForeignKey("Trace", models.CASCADE, related_name="pool_entries", db_index=False)
    confidence = models.FloatField(null=True)
    is_sampled = models.BooleanField(default=False, db_default=False)
    # Set a page at a time before the verdict, and left after an undo. So filter by `ACCEPTED`.
    is_accepted = models.BooleanField(default=False, db_default=False)
    # In a target's sample: its place in the order, from 1, and the size of all that it was drawn
    # from. The size is null if it was not drawn at random, but picked as one of the least sure.
    turn = models.PositiveIntegerField(null=True)
    drawn_from = models.FloatField(null=True)
    ratings = JsonField(null=True)
    # The `Import` that brought it.
    import_id = models.BigIntegerField(null=True)

    ACCEPTED = models.Q(is_accepted=True, acceptance__accepted__gt=0)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["acceptance", "trace"], name="in_pool_once")]
        indexes = [
            models.Index(
                fields=["acceptance", "trace"], condition=models.Q(is_sampled=True), name="sample"
            ),
            models.Index(fields=["trace"], condition=models.Q(is_accepted=True), name="accepted"),
        ]


class AuditCheck(RecurringJob):
    """What a project held when `acceptance.schedule` last looked at its audits and its target."""

    project = models.OneToOneField(
        "Project", models.CASCADE, primary_key=True, related_name="audit_check"
    )
    seen = models.CharField(max_length=200, blank=True)
