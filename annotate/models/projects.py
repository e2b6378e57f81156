"""Projects and their guidelines. `projects/settings.py` says which fields users can set."""

from typing import Any, ClassVar, cast

from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.utils import timezone

from annotate.formats.splitting import Method, SplitRule
from annotate.models.fields import JsonField
from inference.criteria import Criterion, criteria_in


def default_error_kinds() -> list[str]:
    return [
        "Calculation",
        "Logic",
        "Misread the problem",
        "Wrong fact or formula",
        "Unjustified claim",
        "Other",
    ]


def digest_at(share: float) -> str:
    """Return the text that this share of all hex digests sort before."""
    return f"{int(share * 16**8):08x}" if share < 1 else "g"


_SHARE = [MinValueValidator(0), MaxValueValidator(1)]


class _NotDeleted(models.Manager["Project"]):
    def get_queryset(self) -> models.QuerySet["Project"]:
        return super().get_queryset().filter(deleted_at=None)


class Project(models.Model):
    class Mode(models.TextChoices):
        FIRST_ERROR = "first_error", "Stop at the first error"
        EVERY_STEP = "every_step", "Rate every step"

    class Order(models.TextChoices):
        AUTO = "auto", "Automatic: the mix that measures best"
        UNCERTAIN = "uncertain", "Where the machines are least sure"
        ERRORS = "errors", "Most errors for the least reading"
        CONVINCING = "convincing", "Wrong answers that convince the machines"
        RANDOM = "random", "Random"
        SEQUENTIAL = "sequential", "As imported"

    class Splitting(models.TextChoices):
        AUTO = "auto", "Automatic"
        MARKERS = "markers", "At markers such as “Step 2:”"
        BLANK_LINES = "blank_lines", "At blank lines"
        LINES = "lines", "At line ends"
        SENTENCES = "sentences", "At sentence ends"
        PATTERN = "pattern", "At a pattern"

    class Resolution(models.TextChoices):
        MAJORITY = "majority", "The majority decides"
        DAWID_SKENE = "dawid_skene", "Dawid-Skene: weigh people by their record"

    slug = models.SlugField(max_length=64, unique=True)
    name = models.CharField(max_length=200)
    mode = models.CharField(max_length=20, choices=Mode, default=Mode.FIRST_ERROR)
    overlap = models.PositiveSmallIntegerField(
        default=1, validators=[MinValueValidator(1), MaxValueValidator(100)]
    )
    overlap_share = models.FloatField(default=1, validators=_SHARE)
    # That share as a bound on a part of a trace's draw, for SQL. `save` keeps it in step.
    overlap_end = models.CharField(max_length=8, default="g")
    extra_opinion = models.BooleanField(default=False)
    resolution = models.CharField(max_length=20, choices=Resolution, default=Resolution.MAJORITY)
    # What Dawid-Skene last made of each person.
    raw_skills = JsonField(null=True)
    spot_check_share = models.FloatField(default=0, validators=_SHARE)
    gold_share = models.FloatField(default=0.05, validators=_SHARE)
    practice_traces = models.PositiveSmallIntegerField(
        default=3, validators=[MaxValueValidator(1000)]
    )
    test_traces = models.PositiveSmallIntegerField(default=0, validators=[MaxValueValidator(1000)])
    test_tries = models.PositiveSmallIntegerField(
        default=2, validators=[MinValueValidator(1), MaxValueValidator(100)]
    )
    pass_mark = models.FloatField(default=0.75, validators=_SHARE)
    # The acceptance whose sample is at the head of the queue.
    audit = models.ForeignKey("Acceptance", models.SET_NULL, null=True, related_name="+")
    target_error = models.FloatField(
        default=0, db_default=0, validators=[MinValueValidator(0), MaxValueValidator(0.99)]
    )
    # The target is at its start, where people label at random.
    is_learning = models.BooleanField(default=False, db_default=False)
    # Traces have been sent to named people here. Until then the queue need not look for any.
    has_batches = models.BooleanField(default=False, db_default=False)
    # Counts the changes to labels that add no annotation, so that statistics know they are old.
    label_changes = models.BigIntegerField(default=0)
    order = models.CharField(max_length=20, choices=Order, default=Order.AUTO)
    focus = models.BooleanField(default=False)
    lease_minutes = models.FloatField(
        default=30, validators=[MinValueValidator(0.01), MaxValueValidator(7 * 24 * 60)]
    )
    blind_share = models.FloatField(default=0.1, validators=_SHARE)
    show_references = models.BooleanField(default=True)
    error_kinds = models.JSONField(default=default_error_kinds, blank=True)
    checklist = models.TextField(blank=True, db_default="")
    ask_checklist = models.BooleanField(default=True, db_default=True)
    guidelines_version = models.PositiveIntegerField(default=1)
    splitting = models.CharField(max_length=20, choices=Splitting, default=Splitting.AUTO)
    split_pattern = models.CharField(max_length=500, blank=True)
    judge_prompt = models.TextField(blank=True)
    free_checks = models.BooleanField(default=True, db_default=False)
    # The scheduler clears this count, and starts grading and the automatic runs.
    unprocessed_imports = models.PositiveIntegerField(default=0)
    # Counts the undos and corrections, so that work which read the project before one notices.
    rewrites = models.BigIntegerField(default=0, db_default=0)
    created_at = models.DateTimeField(default=timezone.now)
    deleted_at = models.DateTimeField(null=True)

    # Whether any trace has a combined estimate. Until then the orders that use one are random.
    has_estimates = models.BooleanField(default=False, db_default=False)
    model_in_use = models.ForeignKey("ModelVersion", models.SET_NULL, null=True, related_name="+")
    # The scheduler clears this count, and has the model in use score what it has not.
    scoring_requests = models.PositiveIntegerField(default=0)
    auto_retrain = models.BooleanField(default=True)
    retrain_every = models.PositiveIntegerField(default=0)
    retrain_hours = models.FloatField(
        default=0, validators=[MinValueValidator(0), MaxValueValidator(366 * 24)]
    )
    # For runs that are given none, the automatic ones above all.
    training_settings = JsonField(default=dict)
    # When training last started, and the newest annotation then.
    trained_at = models.DateTimeField(null=True)
    trained_through = models.BigIntegerField(default=0)

    objects: ClassVar[_NotDeleted] = _NotDeleted()
    including_deleted: ClassVar[models.Manager["Project"]] = models.Manager()

    def save(self, *args: Any, **kwargs: Any) -> None:
        self.overlap_end = digest_at(self.overlap_share)
        super().save(*args, **kwargs)

    @property
    def is_led_by_model(self) -> bool:
        is_plain = self.order in (self.Order.RANDOM, self.Order.SEQUENTIAL)
        return bool(self.target_error) or not is_plain

    @property
    def split_rule(self) -> SplitRule:
        return SplitRule(cast(Method, self.splitting), self.split_pattern)

    @property
    def asked_criteria(self) -> list[Criterion]:
        """Those that annotators answer."""
        return criteria_in(self.checklist) if self.ask_checklist else []

    def is_pass(self, right: int, of: int) -> bool:
        return of > 0 and right / of >= self.pass_mark

    def lock(self) -> None:
        """Keep imports and changes of settings out until the transaction ends, and reload."""
        self.refresh_from_db(from_queryset=Project.including_deleted.select_for_update(no_key=True))

    def request_scoring(self) -> None:
        calls = models.F("scoring_requests") + 1
        Project.objects.filter(pk=self.pk).update(scoring_requests=calls)

    def note_label_change(self) -> None:
        Project.objects.filter(pk=self.pk).update(label_changes=models.F("label_changes") + 1)


class Guidelines(models.Model):
    """One version of a project's guidelines. An edit adds a row."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="all_guidelines")
    version = models.PositiveIntegerField()
    text = models.TextField()
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["project", "version"], name="one_guidelines_version")
        ]
