"""Long work, and the processes that do it."""

from django.db import models
from django.utils import timezone

from annotate.models.fields import JsonField


class Job(models.Model):
    """Long work. This row and its batches are the truth; a broker message only wakes a worker."""

    class State(models.TextChoices):
        ACTIVE = "active"
        DONE = "done"
        FAILED = "failed"
        CANCELLED = "cancelled"
        STOPPED = "stopped"  # by its budget, or with the command that ran it

    class Queue(models.TextChoices):
        GENERAL = "general"
        PRELABEL = "prelabel"
        TRAINING = "training"
        # Short runs that decide what annotators get next, and must not wait behind an import.
        RANKING = "ranking"

    class Proof(models.TextChoices):
        """Whether its first items were of use. While that is due, only one worker has the job."""

        DUE = "due"
        PASSED = "passed"
        FAILED = "failed"

    # The kind of job that makes a model version. It is an admin's, and a project has one at a time.
    TRAIN = "train"

    project = models.ForeignKey("Project", models.CASCADE, null=True, related_name="jobs")
    user = models.ForeignKey("User", models.SET_NULL, null=True, related_name="+")
    kind = models.CharField(max_length=20)
    title = models.CharField(max_length=300)
    queue = models.CharField(max_length=20, choices=Queue, default=Queue.GENERAL)
    # Run by the command that made it, whose keys and packages the workers may lack.
    is_foreground = models.BooleanField(default=False)
    state = models.CharField(max_length=10, choices=State, default=State.ACTIVE)
    cause = models.TextField(blank=True)
    proof = models.CharField(max_length=10, choices=Proof, blank=True)
    # Jobs with the same key take turns on a worker, and those with different keys run at once.
    server_key = models.CharField(max_length=32, blank=True)
    # What a worker that has the job finds wrong with its model server.
    trouble = models.TextField(blank=True)

    unit = models.CharField(max_length=10, blank=True)
    total = models.BigIntegerField(default=0)
    done = models.BigIntegerField(default=0)
    tokens = models.BigIntegerField(default=0)
    token_budget = models.BigIntegerField(null=True)
    expected_tokens = models.BigIntegerField(null=True)

    created_at = models.DateTimeField(default=timezone.now)
    # The pace is measured from here, so that waiting and earlier stops don't count.
    started_at = models.DateTimeField(null=True)
    done_at_start = models.BigIntegerField(default=0)
    served_at = models.DateTimeField(null=True)
    ended_at = models.DateTimeField(null=True)

    arguments = JsonField(default=dict)
    result = JsonField(null=True)

    class Meta:
        indexes = [
            models.Index(fields=["queue"], condition=models.Q(state="active"), name="job_active")
        ]
        constraints = [
            models.UniqueConstraint(
                fields=["project"],
                condition=models.Q(kind="train", state="active"),
                name="one_training_run",
            )
        ]


class RecurringJob(models.Model):
    """A row for work that `jobs.unlisted` starts again and again. Its key is its project."""

    job = models.ForeignKey(Job, models.SET_NULL, null=True, related_name="+")
    # By the last run. The next waits in proportion.
    seconds_taken = models.FloatField(default=0)

    class Meta:
        abstract = True


class Batch(models.Model):
    """What is left of one part of a job. The row goes when its last item is done."""

    job = models.ForeignKey(Job, models.CASCADE, related_name="batches", db_index=False)
    # Names one attempt, by one process. Empty while the batch waits.
    holder = models.CharField(max_length=300, blank=True)
    # The end of the holder's lease or, with no holder, of the back-off.
    due_at = models.DateTimeField()
    failures = models.PositiveSmallIntegerField()
    items = JsonField()

    class Meta:
        indexes = [
            models.Index(fields=["job", "holder", "id"], name="batch_by_holder"),
            models.Index(fields=["due_at"], condition=models.Q(holder__gt=""), name="batch_held"),
        ]


class Miss(models.Model):
    """An item on which a job with a model failed or abstained, kept so that it can be retried."""

    job = models.ForeignKey(Job, models.CASCADE, related_name="misses")
    item = models.BigIntegerField()


class Presence(models.Model):
    """A site, worker, scheduler or scorer that has been heard from. No job depends on it."""

    process = models.CharField(max_length=300, primary_key=True)
    # The queues that it works on, and "scheduler" if it is one.
    duties = JsonField()
    gpus = JsonField()
    version = models.CharField(max_length=40)
    seen_at = models.DateTimeField()
    # The optional installs that it has: "ml" and "vllm".
    extras = JsonField(default=list)
