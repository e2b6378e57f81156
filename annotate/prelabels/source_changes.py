"""Rename or delete a source. Other rows refer to a source by its name, and this knows which."""

from collections.abc import Iterator
from typing import Any

import msgspec
from django.db.models import Exists, OuterRef, Q, QuerySet, TextField
from django.db.models.functions import Cast
from django.utils import timezone

from annotate import audit_log
from annotate.db import write_transaction
from annotate.errors import ConflictError, InvalidError
from annotate.models import (
    Acceptance,
    Assignment,
    Job,
    Project,
    ReviewCase,
    SeenSuggestion,
    SuggestionRun,
)
from annotate.models.suggestions import COMBINED
from annotate.prelabels import sources
from annotate.prelabels.job import KIND
from annotate.traces.search import LABEL_SOURCES
from annotate.words import pluralize
from inference.labellers.registry import LABELLERS

LONGEST_NAME = 200
# The settings and options, of runs, training and exports, whose value is the name of a source.
_NAMING_KEYS = {"machine_labels", "source", "scores"} | {
    name for labeller in LABELLERS.values() for name in labeller.builds_on
}


def rename(project: Project, run_id: int, name: str, based_on: str | None = None) -> SuggestionRun:
    """`based_on` is the name that the caller saw. Its method, model and settings stay."""
    name = name.strip()
    with write_transaction():
        project.lock()
        run = sources.find(project, run_id)
        if (old := run.name) == name:
            return run
        if based_on not in (None, old):
            raise ConflictError(f"Someone has renamed it “{old}” meanwhile. Nothing was changed.")
        if run.method == COMBINED:
            raise InvalidError("The combined estimate cannot be renamed.")
        _check_name(project, name)
        if job := _job_that_names(run):
            raise ConflictError(f"Job {job.pk} reads “{old}”. Wait for it, or cancel it.")
        run.name = name
        run.save(update_fields=["name"])
        _rename_in_labels(project, old, name)
        _rename_in_settings(project, old, name)
        project.note_label_change()
        summary, changes = f"Renamed the source {old} to {name}.", {"name": [old, name]}
        audit_log.record(project, "models", "source_renamed", summary, changes=changes)
    return run


def delete(project: Project, run_id: int) -> None:
    """The model's stored replies stay, so running it again costs no tokens."""
    with write_transaction():
        project.lock()
        run = sources.find(project, run_id)
        if reason := next(reasons_to_keep(run), None):
            raise ConflictError(f"“{run.name}” cannot be deleted. {reason}")
        _disputes(project, run.name).delete()
        count, _ = run.suggestions.all().delete()
        run.delete()
        project.note_label_change()
        summary = f"Deleted the source {run.name}, and its {pluralize(count, 'suggestion')}."
        audit_log.record(project, "models", "source_deleted", summary)


def reasons_to_keep(run: SuggestionRun) -> Iterator[str]:
    """Yield each reason why it cannot be deleted, with what to do about it."""
    if run.method == COMBINED:
        yield "The combined estimate follows from the other sources."
    else:
        yield from _labels_on(run)
        yield from _work_on(run)


def _labels_on(run: SuggestionRun) -> Iterator[str]:
    project, name = run.project, run.name
    labels = project.annotations.filter(purpose__in=("", "ruling"))
    if count := sum(rows.count() for rows, _ in _listing(labels, "suggested_by", name)):
        yield f"{pluralize(count, 'annotation')} had it in sight. Hide it instead."
    rated = run.suggestions.filter(trace=OuterRef("trace"))
    combined = project.suggestion_runs.filter(method=COMBINED).values("name")
    for audit in project.acceptances.filter(Q(source=name) | Q(source__in=combined)):
        is_own, entries = audit.source == name, audit.pool.filter(Exists(rated))
        what = "it" if is_own else "a combined estimate that includes it"
        if audit.is_under_way and (is_own or entries.exists()):
            yield f"An audit of {what} is under way. Wait for it to end, or cancel it."
        elif audit.accepted and (is_own or entries.filter(is_accepted=True).exists()):
            yield f"Labels were accepted from {what}. Undo that first, or hide it instead."
    on_screen = Assignment.objects.filter(
        annotator__project=project, state=Assignment.State.OPEN, expires_at__gt=timezone.now()
    )
    if list(_listing(on_screen, "shown", name)):
        yield "Someone is labelling a trace with it in sight. Hide it instead."


def _work_on(run: SuggestionRun) -> Iterator[str]:
    project, name = run.project, run.name
    if project.model_in_use and project.model_in_use.run_id == run.pk:
        yield "It is the reward model in use. Take that out of use first, or hide it instead."
    if _names(project.training_settings, name):
        yield "Training learns from it. Change the training setting machine_labels first."
    for other in _built_on_others(project):
        if _names(other.settings, name):
            yield f"The source “{other.name}” is built on it. Delete that one first."
    running = project.jobs.filter(state=Job.State.ACTIVE, arguments__run_id=run.pk).first()
    if job := running or _job_that_names(run):
        yield f"Job {job.pk} is using it. Wait for that, or cancel it."


def _check_name(project: Project, name: str) -> None:
    if not (0 < len(name) <= LONGEST_NAME and name.isprintable()):
        raise InvalidError(f"A source's name has 1 to {LONGEST_NAME} characters, on one line.")
    if name.lower() in (COMBINED, *LABEL_SOURCES):
        raise InvalidError(f"“{name}” has a meaning of its own. Choose another name.")
    if project.suggestion_runs.filter(name=name).exists():
        raise ConflictError(f"There is already a source “{name}”. Choose another name.")


def _job_that_names(run: SuggestionRun) -> Job | None:
    """Such a job has read the name already, and would no longer find the source."""
    active = run.project.jobs.filter(state=Job.State.ACTIVE)
    freezing = run.project.acceptances.filter(source=run.name, state=Acceptance.State.FREEZING)
    for job in active.select_related("snapshot").defer("result"):
        options = job.snapshot.options if hasattr(job, "snapshot") else None
        if _names([job.arguments, options], run.name) or freezing.filter(job=job).exists():
            return job
    return None


def _rename_in_labels(project: Project, old: str, new: str) -> None:
    handed_out = Assignment.objects.filter(annotator__project=project)
    for table, column in ((project.annotations.all(), "suggested_by"), (handed_out, "shown")):
        for rows, names in _listing(table, column, old):
            renamed = dict.fromkeys(new if each == old else each for each in names)
            rows.update(**{column: list(renamed)})
    seen = SeenSuggestion.objects.filter(trace__project=project)
    # A source that has been deleted may have had the new name.
    twice = seen.filter(trace=OuterRef("trace"), user=OuterRef("user"), source=new)
    seen.filter(~Exists(twice), source=old).update(source=new)
    seen.filter(source=old).delete()
    project.acceptances.filter(source=old).update(source=new)
    _disputes(project, old).update(detail=new)


def _rename_in_settings(project: Project, old: str, new: str) -> None:
    """A stopped job can be resumed. An active one is left alone, for jobs are locked first."""
    ended = project.jobs.exclude(state=Job.State.ACTIVE)
    for rows, column in (
        (Project.objects.filter(pk=project.pk), "training_settings"),
        (_built_on_others(project), "settings"),
        (project.versions.all(), "settings"),
        (project.snapshots.filter(sha256=""), "options"),
        (ended.exclude(state=Job.State.DONE), "arguments"),
        (ended.filter(kind=KIND), "result"),
    ):
        for pk, value in list(rows.values_list("pk", column)):
            if _names(value, old):
                rows.filter(pk=pk).update(**{column: _renamed(value, old, new)})


def _listing(
    rows: QuerySet[Any], column: str, name: str
) -> Iterator[tuple[QuerySet[Any], list[str]]]:
    """Yield each distinct list in a JSON column that holds the name, with the rows that have it.

    SQLite and PostgreSQL share no test for a member of a list, and there are few distinct ones.
    """
    rows = rows.filter(**{f"{column}__isnull": False}).annotate(as_text=Cast(column, TextField()))
    for text in list(rows.values_list("as_text", flat=True).distinct()):
        if name in (names := msgspec.json.decode(text) or ()):
            yield rows.filter(as_text=text), list(names)


def _built_on_others(project: Project) -> QuerySet[SuggestionRun]:
    methods = [name for name, labeller in LABELLERS.items() if labeller.builds_on]
    return project.suggestion_runs.filter(method__in=methods)


def _disputes(project: Project, name: str) -> QuerySet[ReviewCase]:
    return project.cases.filter(reason=ReviewCase.Reason.DISPUTED, detail=name)


def _names(value: Any, name: str) -> bool:
    return bool(_renamed(value, name, "") != value)


def _renamed(value: Any, old: str, new: str) -> Any:
    if isinstance(value, list):
        return [_renamed(each, old, new) for each in value]
    if isinstance(value, dict):
        # An import's `map` names the columns of its file.
        return value | {
            key: new if key in _NAMING_KEYS and each == old else _renamed(each, old, new)
            for key, each in value.items()
            if key != "map"
        }
    return value
