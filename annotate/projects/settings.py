"""A project's settings, and creating a project with them.

Each setting is a field of `Project` and one entry in `SECTIONS`. That entry gives the settings
page, `steplabel project --set` and the API, which all go through `change`.
"""

import json
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from enum import Flag, auto
from typing import Any, NamedTuple, cast

from django import forms
from django.core.exceptions import ValidationError
from django.db import models

from annotate import audit_log
from annotate.db import write_transaction
from annotate.errors import ConflictError, InvalidError, NotFoundError
from annotate.formats.splitting import SplitRule, check_rule
from annotate.models import Project
from annotate.queue import ranking, rebuild
from annotate.words import pluralize
from inference.criteria import criteria_in

_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class Effect(Flag):
    """What must be worked out again when a setting changes."""

    NONE = 0
    ANNOTATIONS_NEEDED = auto()
    RANKS = auto()
    LABELS = auto()
    STAGES = auto()
    TARGET = auto()
    FREE_CHECKS = auto()


@dataclass(frozen=True)
class Setting:
    """Its type, default, choices and limits are those of the model's field of the same name."""

    name: str
    label: str
    help: str = ""
    effect: Effect = Effect.NONE
    # For a setting that the model's own form field does not suit.
    field: forms.Field | None = None
    # Takes its value and the cleaned values before it. Raises `InvalidError` or `ValueError`.
    clean: Callable[[Any, dict[str, Any]], Any] | None = None
    # For a setting that is not stored just as it is shown.
    read: Callable[[Project], Any] | None = None
    write: Callable[[Project, Any], None] | None = None
    # For a long text: what the command prints in its place. The command also takes it as @FILE.
    summary: Callable[[Project], str] | None = None
    is_on_page: bool = True

    def form_field(self) -> forms.Field:
        if self.field:
            field = deepcopy(self.field)
        else:
            column = cast("models.Field[Any, Any]", Project._meta.get_field(self.name))
            field = cast(forms.Field, column.formfield())
            field.validators += [each for each in column.validators if each not in field.validators]
        field.label, field.help_text = self.label, self.help
        return field

    def value_in(self, project: Project) -> Any:
        value = self.read(project) if self.read else getattr(project, self.name)
        return int(value) if isinstance(value, float) and value.is_integer() else value


class Section(NamedTuple):
    """A heading of the settings page. Links to it end in `#anchor`."""

    title: str
    anchor: str
    settings: list[Setting]
    about: str = ""


class LinesField(forms.CharField):
    widget = forms.Textarea(attrs={"rows": 6})

    def prepare_value(self, value: Any) -> Any:
        return "\n".join(value) if isinstance(value, list) else value

    def clean(self, value: Any) -> list[str]:
        lines = super().clean("\n".join(map(str, value)) if isinstance(value, list) else value)
        return list(dict.fromkeys(line.strip() for line in lines.splitlines() if line.strip()))


def guidelines_of(project: Project) -> str:
    return project.all_guidelines.get(version=project.guidelines_version).text


def judge_prompt_from(text: str) -> str:
    from inference.labellers import judge

    return text.replace("\r\n", "\n") or judge.DEFAULT_PROMPT


def _text_area(rows: int, max_length: int) -> forms.Field:
    return forms.CharField(
        widget=forms.Textarea(attrs={"rows": rows}), max_length=max_length, required=False
    )


def _add_guidelines(project: Project, text: str) -> None:
    if text != guidelines_of(project):
        project.guidelines_version += 1
        project.all_guidelines.create(version=project.guidelines_version, text=text)


def _clean_split_pattern(pattern: str, others: dict[str, Any]) -> str:
    check_rule(SplitRule(others.get("splitting", "auto"), pattern))
    return pattern


def _clean_judge_prompt(text: str, _: dict[str, Any]) -> str:
    from inference.labellers import judge

    prompt = judge_prompt_from(text)
    if fault := judge.fault_of(prompt):
        raise InvalidError(f"{fault}.")
    return "" if prompt == judge.DEFAULT_PROMPT else prompt


_GENERAL = [
    Setting("name", "Name"),
    Setting(
        "mode",
        "Mode",
        "Stopping at the first error is quicker. Rating every step also labels what follows it.",
        Effect.LABELS | Effect.TARGET,
    ),
    Setting(
        "show_references",
        "Show the reference answer and solution to annotators",
        effect=Effect.LABELS,
    ),
    Setting(
        "free_checks",
        "Run the free checks that suit the traces",
        "After each import, these checks make suggestions with no model: arithmetic, tool calls, "
        "self-consistency and, up to 2,000 traces, logic. Stop one that has begun on the "
        "Pre-labels page.",
        Effect.FREE_CHECKS,
    ),
    Setting(
        "judge_prompt",
        "The judge's prompt",
        "{problem}, {steps}, {guidelines} and {answer} are filled in for each trace, and "
        "instructions for the reply's format are added. Clear the text to get the default back.",
        field=_text_area(14, 20_000),
        clean=_clean_judge_prompt,
        read=lambda project: judge_prompt_from(project.judge_prompt),
        summary=lambda project: "edited" if project.judge_prompt else "the default",
        is_on_page=False,  # it is edited on the pre-labels page, where it can be tried
    ),
]
_QUEUE = [
    Setting(
        "order",
        "Order",
        "Which traces people get first. The first four orders need suggestions, and are random "
        "until there are some. Finding convincing wrong answers also needs reference answers.",
        Effect.RANKS,
    ),
    Setting(
        "blind_share",
        "Blind share",
        "The share of traces, from 0 to 1, that is drawn at random and shown without suggestions. "
        "Sources are measured against these labels. Held-out problems are always blind.",
        Effect.RANKS,
    ),
    Setting(
        "lease_minutes",
        "Minutes that a trace stays reserved",
        "If an annotator leaves a trace untouched for this long, it can go to someone else.",
    ),
    Setting(
        "focus",
        "Focus: ask only for the step that the sources are least sure of",
        "That one rating trains the reward model, but someone else must still finish the trace.",
    ),
]
_SPLITTING = [
    Setting(
        "splitting",
        "Split raw responses into steps",
        "This applies to later imports and generated traces. Stored traces never change.",
    ),
    Setting(
        "split_pattern",
        "The pattern to split at",
        "A regular expression, for splitting at a pattern. A step starts at each match.",
        # White space at either end of a pattern is part of it.
        field=forms.CharField(max_length=500, strip=False, required=False),
        clean=_clean_split_pattern,
    ),
]
_RETRAINING = [
    Setting(
        "auto_retrain",
        "Retrain the reward model as the labels grow",
        "This trains the quick preset, which takes seconds. A schedule below replaces it.",
    ),
    Setting(
        "retrain_every",
        "Retrain after this many annotations",
        "These runs use the saved training settings. 0 turns this schedule off.",
    ),
    Setting(
        "retrain_hours",
        "Retrain after this many hours",
        "It retrains only if there are new labels. 0 turns this schedule off.",
    ),
]
_TARGET = [
    Setting(
        "target_error",
        "Target error",
        "The share of the finished project's labels that may differ from what people would have "
        "said, such as 0.1 for 10%. A target replaces the order and the blind share. 0 turns it "
        "off.",
        Effect.TARGET | Effect.RANKS | Effect.LABELS,
        field=forms.FloatField(
            min_value=0,
            max_value=0.99,
            error_messages={"max_value": "Give a share below 1, such as 0.1 for 10%%."},
        ),
    )
]
_OVERLAP = [
    Setting(
        "overlap",
        "Overlap",
        "How many people label each trace.",
        Effect.ANNOTATIONS_NEEDED | Effect.RANKS | Effect.LABELS,
    ),
    Setting(
        "overlap_share",
        "Share of traces with that overlap",
        "A number from 0 to 1. Each of the other traces is labelled by one person.",
        Effect.ANNOTATIONS_NEEDED | Effect.LABELS,
    ),
    Setting(
        "resolution", "When annotators disagree", "A tie always goes to review.", Effect.LABELS
    ),
    Setting(
        "spot_check_share",
        "Share of traces to spot check",
        "A number from 0 to 1. These traces go to review once they are labelled.",
        Effect.LABELS,
    ),
    Setting(
        "extra_opinion",
        "Ask one more person about a disputed trace",
        effect=Effect.ANNOTATIONS_NEEDED | Effect.LABELS,
    ),
]
_GOLD = [
    Setting(
        "gold_share",
        "Share of hidden gold",
        "The share of each annotator's work, from 0 to 1, that is gold but looks like any other "
        "trace. It stops when they have seen all the gold.",
    ),
    Setting(
        "pass_mark",
        "Pass mark",
        "The share of the qualification test, from 0 to 1, that must be right. Annotators are "
        "paused when their accuracy on hidden gold is significantly below it.",
        Effect.STAGES,
    ),
    Setting(
        "test_traces", "Traces in the qualification test", "0 turns the test off.", Effect.STAGES
    ),
    Setting(
        "test_tries",
        "Tries at the qualification test",
        "Each try uses gold that the annotator has not seen.",
        Effect.STAGES,
    ),
    Setting(
        "practice_traces",
        "Practice traces",
        "New annotators start with this many gold traces, and see the answer after each.",
        Effect.STAGES,
    ),
]
_CHECKLIST = [
    Setting(
        "checklist",
        "Criteria",
        "Write one criterion on each line, so that yes is the good answer. In brackets before it, "
        "you can give a weight (essential, pitfall, important, optional or a number) and say "
        "whether it applies to the trace or to each step. For example: [important, step] Cites "
        "its source.",
        field=LinesField(max_length=50_000, required=False),
        clean=lambda lines, _: [each.line for each in criteria_in("\n".join(lines))],
        read=lambda project: project.checklist.splitlines(),
        write=lambda project, lines: setattr(project, "checklist", "\n".join(lines)),
        summary=lambda project: pluralize(len(project.checklist.splitlines()), "line"),
    ),
    Setting("ask_checklist", "Ask annotators these criteria"),
]
_INSTRUCTIONS = [
    Setting(
        "error_kinds",
        "Kinds of error",
        "Write one kind on each line. Annotators can pick one for a step.",
        field=LinesField(max_length=2000, required=False),
    ),
    Setting(
        "guidelines",
        "Guidelines",
        "You can use Markdown and maths. Each annotation records which version its annotator saw.",
        field=_text_area(16, 100_000),
        clean=lambda text, _: text.replace("\r\n", "\n"),
        read=guidelines_of,
        write=_add_guidelines,
        summary=lambda project: f"version {project.guidelines_version}",
    ),
]
SECTIONS = [
    Section("General", "general", _GENERAL),
    Section(
        "Labelling to a target",
        "target",
        _TARGET,
        "People label only as many traces as the target needs. The rest take the label of the "
        "combined estimate, after an audit.",
    ),
    Section("Guidelines", "instructions", _INSTRUCTIONS),
    Section("Queue", "queue", _QUEUE),
    Section("Overlap and review", "overlap", _OVERLAP),
    Section(
        "Gold",
        "gold",
        _GOLD,
        "Gold traces have a known first error. They train new annotators, and check their work.",
    ),
    Section(
        "Checklist",
        "checklist",
        _CHECKLIST,
        "Yes-or-no questions that people or a model answer, besides rating the steps.",
    ),
    Section("Splitting", "splitting", _SPLITTING),
    Section("Retraining", "retraining", _RETRAINING),
]
SETTINGS = {each.name: each for section in SECTIONS for each in section.settings}


class SettingsForm(forms.Form):
    def __init__(self, data: Any, initial: Any = None, *, for_page: bool = False) -> None:
        super().__init__(data, initial=initial)
        asked = (each for each in SETTINGS.values() if each.is_on_page or not for_page)
        self.fields = {each.name: each.form_field() for each in asked}

    def sections(self) -> list[tuple[Section, list[forms.BoundField]]]:
        return [
            (section, [self[each.name] for each in section.settings if each.name in self.fields])
            for section in SECTIONS
        ]

    def clean(self) -> None:
        for name, value in list(self.cleaned_data.items()):
            if clean := SETTINGS[name].clean:
                try:
                    self.cleaned_data[name] = clean(value, self.cleaned_data)
                except (InvalidError, ValueError) as error:
                    self.add_error(name, str(error))


def settings_of(project: Project) -> dict[str, Any]:
    return {name: setting.value_in(project) for name, setting in SETTINGS.items()}


def change(project: Project, changes: Mapping[str, Any]) -> None:
    """Apply all of `changes` or none. Values may be text, as on a command line.

    On a large project the queue follows later, by a worker or by `rebuild.run_pending`.
    """
    from annotate.acceptance import sample
    from annotate.gold import stages

    if "retrain_every" in changes or "retrain_hours" in changes:
        # Whoever names a schedule gets just that one, so 0 means never.
        changes = {"auto_retrain": False, **changes}
    with write_transaction():
        project.lock()
        before = settings_of(project)
        for name, value in _validate(before, changes).items():
            if write := SETTINGS[name].write:
                write(project, value)
            else:
                setattr(project, name, value)
        project.save()
        changed = audit_log.changes_between(before, settings_of(project))
        effects = {effect for name in changed for effect in SETTINGS[name].effect}
        _apply_effects(project, effects)
        if changed:
            summary = f"Changed the settings: {', '.join(changed)}."
            audit_log.record(project, "settings", "changed", summary, changes=changed)
    # A page's transaction still holds traces here, and a submission locks its annotator first.
    ranking.restart_searches_on_commit(project)
    if Effect.STAGES in effects:
        stages.assess_everyone(project)
    if Effect.LABELS in effects:
        sample.recheck(project)


def _apply_effects(project: Project, effects: set[Effect]) -> None:
    """Those that belong in the transaction of the change."""
    from annotate.acceptance import target_settings

    if Effect.TARGET in effects:
        target_settings.apply(project)
    recount, rerank = Effect.ANNOTATIONS_NEEDED in effects, Effect.RANKS in effects
    if recount or rerank:
        rebuild.request(project, recount=recount, rerank=rerank)
    if Effect.LABELS in effects:
        project.note_label_change()
    if Effect.FREE_CHECKS in effects and project.free_checks:
        ranking.announce_traces(project)


def _validate(current: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    if unknown := [name for name in changes if name not in current]:
        raise InvalidError(f"“{unknown[0]}” is not a setting. Settings: {', '.join(current)}.")
    form = SettingsForm(current | {name: _from_json(name, new) for name, new in changes.items()})
    if not form.is_valid():
        raise InvalidError(" ".join(_explain(form[name]) for name in form.errors))
    return form.cleaned_data


def _from_json(name: str, value: Any) -> Any:
    """Refuse what a form field would misread, such as "no" for a checkbox."""
    field = SETTINGS[name].form_field()
    if isinstance(field, forms.BooleanField):
        if str(value).lower() not in _TRUTH:
            raise InvalidError(f"{name}: Write true or false.")
        return _TRUTH[str(value).lower()]
    is_lines = isinstance(field, LinesField)
    parts = value if is_lines and isinstance(value, list) else [value]
    if any(isinstance(part, dict | list) for part in parts):
        expected = "a list of lines" if is_lines else "a single value"
        raise InvalidError(f"{name}: {json.dumps(value)[:60]} is not {expected}.")
    if isinstance(value, int) and abs(value) > 2**63:
        raise InvalidError(f"{name}: The number is too large.")
    return value


def _explain(field: forms.BoundField) -> str:
    choices = ", ".join(str(value) for value, _ in getattr(field.field, "choices", ()))
    return f"{field.name}: {f'Choose from {choices}.' if choices else field.errors[0]}"


def find(slug: str) -> Project:
    project = Project.objects.filter(slug=slug).first()
    if project is None:
        known = ", ".join(Project.objects.order_by("slug").values_list("slug", flat=True)[:20])
        raise NotFoundError(f"There is no project “{slug}”. Projects: {known or 'none yet'}.")
    return project


def check_slug(slug: str) -> None:
    try:
        Project._meta.get_field("slug").clean(slug, None)
    except ValidationError:
        raise InvalidError(
            f"“{slug}” cannot name a project. Use up to 64 letters, digits, - and _."
        ) from None


def create(slug: str, changes: Mapping[str, Any] | None = None) -> Project:
    from inference.labellers import judge

    check_slug(slug)
    with write_transaction():
        project, is_new = Project.including_deleted.get_or_create(
            slug=slug, defaults={"name": slug}
        )
        if project.deleted_at:
            raise InvalidError(
                f"A deleted project is still called “{slug}”. Bring it back, or choose another."
            )
        if not is_new:
            raise ConflictError(f"There is already a project “{slug}”.")
        project.all_guidelines.create(version=1, text=judge.DEFAULT_GUIDELINES)
        audit_log.record(project, "settings", "created", "Created the project.")
        if changes:
            change(project, changes)
    return project


def find_or_create(slug: str) -> Project:
    try:
        return Project.objects.filter(slug=slug).first() or create(slug)
    except ConflictError:
        return find(slug)
