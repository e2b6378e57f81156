"""Annotators, the traces that are handed to them, and what they submit."""

from django.db import models
from django.utils import timezone

from annotate.formats.ratings import verdict_of
from annotate.models.fields import JsonField


class Annotator(models.Model):
    """Someone whose annotations are in a project: an account, or a name in an imported file."""

    class Stage(models.TextChoices):
        PRACTICE = "practice", "in practice"
        TEST = "test", "taking the qualification test"
        FAILED = "failed", "failed the qualification test"
        WORKING = "working", "working"
        PAUSED = "paused", "paused"
        SET_ASIDE = "set_aside", "set aside"

    # In these stages their work is out of use until a reviewer decides.
    HELD = (Stage.FAILED, Stage.PAUSED)
    STOPPED = (*HELD, Stage.SET_ASIDE)

    project = models.ForeignKey("Project", models.CASCADE, related_name="annotators")
    user = models.ForeignKey("User", models.PROTECT, null=True, related_name="annotators")
    # What exports call them. For an account it is the pseudonym.
    name = models.CharField(max_length=200)
    # They have had every queued trace below this rank, so their search starts here.
    queue_rank = models.FloatField(null=True)
    stage = models.CharField(
        max_length=10, choices=Stage, default=Stage.WORKING, db_default=Stage.WORKING
    )
    # Where restoring their work returns them to.
    stage_before = models.CharField(max_length=10, choices=Stage, default=Stage.WORKING)
    # Their pause was automatic, so it ends by itself if the keys or the pass mark change.
    is_paused_by_gold = models.BooleanField(default=False, db_default=False)
    # Only hidden gold that they answered after this counts towards a pause.
    judged_since = models.DateTimeField(null=True)
    # A reviewer let them work without passing the qualification test.
    is_test_waived = models.BooleanField(default=False, db_default=False)
    # Only assignments with higher ids count in the qualification test.
    judged_after = models.BigIntegerField(default=0, db_default=0)
    # The tries that count as used up before `judged_after`.
    failed_tries = models.PositiveSmallIntegerField(default=0, db_default=0)
    # How many were right, and of how many. `gold.stages` derives it from their answers.
    test_result = JsonField(null=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["project", "name"], name="annotator_name_once"),
            models.UniqueConstraint(fields=["project", "user"], name="annotator_user_once"),
        ]

    @property
    def is_new(self) -> bool:
        return self.stage in (self.Stage.PRACTICE, self.Stage.TEST)

    @property
    def is_stopped(self) -> bool:
        return self.stage in self.STOPPED

    @property
    def owes_test(self) -> bool:
        """Whether the project has a qualification test that they have yet to pass."""
        has_passed = self.test_result and self.project.is_pass(*self.test_result)
        return bool(self.project.test_traces) and not (has_passed or self.is_test_waived)

    @property
    def shown_name(self) -> str:
        """What the team sees. Exports keep to `name`."""
        return self.user.username if self.user else self.name


class Assignment(models.Model):
    """A trace handed to a person."""

    class State(models.TextChoices):
        RESERVED = "reserved"  # fetched ahead, and not yet shown
        OPEN = "open"
        SUBMITTED = "submitted"
        SKIPPED = "skipped"

    PENDING = (State.RESERVED, State.OPEN)
    BLIND, CHANCE, SENT = "blind", "chance", "sent"
    PRACTICE, QUALIFICATION, GOLD = "practice", "screening", "gold"

    trace = models.ForeignKey("Trace", models.CASCADE, related_name="assignments", db_index=False)
    annotator = models.ForeignKey(
        Annotator, models.CASCADE, related_name="assignments", db_index=False
    )
    state = models.CharField(max_length=10, choices=State)
    # Which of the trace's `overlap` slots it fills. Null once handed back or lost to another.
    slot = models.PositiveSmallIntegerField(null=True)
    expires_at = models.DateTimeField()
    # Why this trace was chosen: the project's order, `BLIND`, `CHANCE` for auto's random share, or
    # `SENT` for a trace of a batch that is not blind.
    reason = models.CharField(max_length=20)
    # The step, from 1, that the estimate was least sure of. In focus only it needs a rating.
    pointed_step = models.PositiveIntegerField(null=True)
    is_focused = models.BooleanField(default=False)
    mode = models.CharField(max_length=20)
    # The names of the runs whose suggestions were sent to the person.
    shown = JsonField(default=list)
    # The combined estimate of those runs, as it was sent. The stored one changes with each refit.
    estimate = JsonField(null=True)
    # Empty, or which kind of try at gold it is. Hidden gold has the `reason` of ordinary work.
    purpose = models.CharField(max_length=10, blank=True, default="", db_default="")
    # Whether the latest revision meets the gold's key. Null where it says nothing either way.
    is_right = models.BooleanField(null=True)
    # Once its try at the qualification test is over, the id of that try's last assignment.
    test_try = models.BigIntegerField(null=True)
    # An answer, a test result or a ruling waits for the person to read it.
    is_unread = models.BooleanField(default=False, db_default=False)
    draft = JsonField(null=True)
    # Names the latest draft or submission, so that a write can say which one it builds on.
    version = models.CharField(max_length=64, blank=True, default="", db_default="")

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["trace", "slot"], name="slot_filled_once"),
            models.UniqueConstraint(fields=["trace", "annotator"], name="trace_once_a_person"),
        ]
        indexes = [
            models.Index(fields=["annotator", "state"], name="assignment_in_hand"),
            models.Index(
                fields=["annotator"], condition=models.Q(purpose__gt=""), name="tries_at_gold"
            ),
            models.Index(fields=["annotator"], condition=models.Q(is_unread=True), name="unread"),
        ]

    @property
    def is_pending(self) -> bool:
        return self.state in self.PENDING

    @property
    def is_exercise(self) -> bool:
        """Whether it is practice or the qualification test, where the person knows it is gold."""
        return self.purpose in (self.PRACTICE, self.QUALIFICATION)

    @property
    def is_blind(self) -> bool:
        return self.reason == self.BLIND


class Annotation(models.Model):
    """One person's pass over a trace. Rows are added; what they say never changes."""

    CURRENT_OR_HELD = models.Q(superseded_at=None) | models.Q(is_held=True)
    # The notes of a trace that was skipped.
    SKIP_NOTE = models.Q(finish="give_up", assignment=None, digest=None)

    project = models.ForeignKey(
        "Project", models.CASCADE, related_name="annotations", db_index=False
    )
    trace = models.ForeignKey("Trace", models.CASCADE, related_name="annotations", db_index=False)
    annotator = models.ForeignKey(
        Annotator, models.CASCADE, related_name="annotations", db_index=False
    )
    # Made here, it has an assignment. Imported, it has the digest of its content.
    assignment = models.ForeignKey(
        Assignment, models.CASCADE, null=True, related_name="annotations", db_index=False
    )
    revision = models.PositiveIntegerField(default=1)
    digest = models.CharField(max_length=32, null=True)  # noqa: DJ001 (nulls don't collide)

    finish = models.CharField(max_length=12)
    first_error = models.PositiveIntegerField(null=True)
    rated_steps = models.PositiveIntegerField()
    active_ms = models.BigIntegerField(null=True)
    mode = models.CharField(max_length=20, blank=True)
    guidelines_version = models.PositiveIntegerField(null=True)
    blind = models.BooleanField(default=False)
    # A note says that a step is badly split, and no reviewer has dismissed that.
    reports_split = models.BooleanField(default=False, db_default=False)
    purpose = models.CharField(max_length=10, blank=True, default="", db_default="")
    # It is superseded only because its annotator was stopped. That includes work that `is_held`.
    is_set_aside = models.BooleanField(default=False, db_default=False)
    # It is out of use only until a reviewer decides, so it still fills its place in the queue.
    is_held = models.BooleanField(default=False, db_default=False)
    # When the person made it, which an imported file may not say.
    made_at = models.DateTimeField(null=True)
    stored_at = models.DateTimeField(default=timezone.now)
    superseded_at = models.DateTimeField(null=True)

    ratings = JsonField()
    suggested_by = JsonField(null=True)
    notes = JsonField()
    checks = JsonField(null=True)
    comment = models.TextField(blank=True)
    references = JsonField(null=True)
    origin = JsonField(null=True)
    # The `Import` whose journal holds it.
    import_id = models.BigIntegerField(null=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["assignment", "revision"], name="revision_once"),
            models.UniqueConstraint(fields=["trace", "digest"], name="imported_once"),
        ]
        indexes = [
            models.Index(fields=["project", "id"], name="annotation_by_project"),
            models.Index(fields=["annotator", "made_at"], name="annotation_by_person"),
            models.Index(fields=["project", "id"], condition=models.Q(blind=True), name="blind"),
            models.Index(
                fields=["project"], condition=models.Q(reports_split=True), name="split_reports"
            ),
            models.Index(
                fields=["project", "superseded_at"],
                condition=models.Q(is_set_aside=True),
                name="set_aside",
            ),
        ]

    @property
    def verdict(self) -> str:
        return verdict_of(self.finish, self.first_error)
