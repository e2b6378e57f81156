"""Change stored traces: queue first, archive or restore a selection, and split one again.

Splitting again makes a new trace. The old one is archived with its labels.
"""

from collections.abc import Sequence
from functools import partial
from typing import Literal

from django.db.models import Q
from django.utils import timezone
from msgspec.structs import replace

from annotate import audit_log
from annotate.db import write_transaction
from annotate.errors import ConflictError, InvalidError, NotFoundError
from annotate.formats.limits import MAX_STEPS
from annotate.formats.records import TraceRecord
from annotate.formats.resplit import resplit_steps
from annotate.gold import stages
from annotate.imports import before_journal, journal
from annotate.imports.journal import Content, Kind
from annotate.imports.writer import store_resplit
from annotate.models import Assignment, Problem, Project, Trace
from annotate.projects import progress
from annotate.queue import ranking
from annotate.traces import archive, batches, identity
from annotate.traces.load import load_traces
from annotate.traces.search import Filter, Selection
from annotate.words import pluralize

ActionName = Literal["queue_first", "archive", "restore"]
ACTIONS: dict[ActionName, str] = {
    "queue_first": "moved to the front of the queue",
    "archive": "archived",
    "restore": "restored",
}
_EVENTS = {"queue_first": "queued_first", "archive": "archived", "restore": "restored"}
_JUST_UNDONE = "An import has just been undone, and this trace with it."


def apply_action(
    project: Project, name: ActionName, conditions: Filter, newest_id: int | None = None
) -> int:
    """Return how many traces it applied to. Any that arrived after `newest_id` is left alone."""
    apply = _queue_first if name == "queue_first" else archive.archive
    if name == "restore":
        conditions = replace(conditions, status=conditions.status or "archived")
        # Only a trace named by its id replaces another split, which may be a reviewer's work.
        apply = partial(archive.restore, may_replace=len(conditions.trace) == 1)
    count = 0
    for found in Selection(project, conditions).windows():
        ids = [each for each in found.ids if newest_id is None or each <= newest_id]
        with write_transaction():
            project.lock()
            if changed := apply(project, ids):
                if name != "queue_first":
                    _note_choice(project, ids, is_archived=name == "archive")
                _record(project, name, conditions, ids, changed)
        count += changed
    if count and name != "queue_first":
        stages.assess_everyone(project)  # gold in the archive counts against no one
    progress.clear_cache(project)
    if name != "queue_first":
        ranking.announce_traces(project)
    return count


def action_message(name: ActionName, count: int) -> str:
    return f"{pluralize(count, 'trace')} {ACTIONS[name]}."


def _record(
    project: Project, name: ActionName, conditions: Filter, ids: list[int], count: int
) -> None:
    only = Trace.objects.get(pk=ids[0]).digest if len(ids) == 1 else ""
    audit_log.record(
        project, "labels", _EVENTS[name], action_message(name, count), trace=only, where=conditions
    )


def _note_choice(project: Project, ids: list[int], *, is_archived: bool) -> None:
    """Undoing an import leaves these as they are."""
    chosen = project.traces.filter(pk__in=ids, is_archived=is_archived)
    chosen.update(archive_chosen_at=timezone.now())


def _queue_first(project: Project, ids: list[int]) -> int:
    unsent = Trace.objects.filter(~ranking.IS_SENT, pk__in=ids)
    waiting = list(unsent.filter(annotations_needed__gt=0).values_list("pk", flat=True))
    ranking.move_to_front(project, waiting)
    return len(waiting)


def resplit(old: Trace, texts: Sequence[str]) -> Trace:
    if len(texts) > MAX_STEPS:
        raise InvalidError(f"A trace has at most {MAX_STEPS:,} steps.")
    project, record = old.project, load_traces([old.pk]).get(old.pk)
    if record is None:
        raise NotFoundError(_JUST_UNDONE)
    steps, separators = resplit_steps(record.steps or [], record.separators, texts)
    record = replace(record, steps=steps, separators=separators, is_archived=False)
    if (digest := identity.trace_digest(record)) == old.digest:
        raise InvalidError("Those are the steps that the trace already has.")
    with write_transaction():
        project.lock()
        old = as_it_stands(old)
        if project.gold.filter(trace=old).exists():
            raise ConflictError(
                "It is gold, and its key names these steps. Make it ordinary first."
            )
        other = archive.other_splits_in_use(old.pk).first()
        if other and other.digest != digest:
            raise ConflictError(f"It has been split again already, as {other.digest}. Edit that.")
        said = Content(separators=separators, cut_from=old.digest)
        stored = journal_entry(old, Kind.RESPLIT, record, said)
        store_resplit(project, old.pk, stored)
        if stored.trace_is_new and not ranking.batch_at(old.rank):
            Trace.objects.filter(pk=stored.trace_id).update(rank=old.rank)
        # The new steps may be those of an earlier trace, as when a split is taken back.
        archive.archive(project, [old.pk])
        archive.restore(project, [stored.trace_id], may_replace=False)
        batches.follow_resplit(old, stored.trace_id)
        _note_choice(project, [old.pk], is_archived=True)
        _note_choice(project, [stored.trace_id], is_archived=False)
        ranking.announce_traces(project)
        new = Trace.objects.get(pk=stored.trace_id)
        summary = f"Split the trace again, into {pluralize(len(steps), 'step')}, and archived it."
        audit_log.record(project, "labels", "resplit", summary, trace=old.digest, new_trace=digest)
        summary = "Put this split in place of another."
        audit_log.record(
            project, "labels", "resplit", summary, trace=new.digest, old_trace=old.digest
        )
    return new


def as_it_stands(trace: Trace) -> Trace:
    """Read it again, with the project locked. An undo may have changed its id, or removed it."""
    if (stored := trace.project.traces.filter(digest=trace.digest).first()) is None:
        raise NotFoundError(_JUST_UNDONE)
    return stored


def journal_entry(of: Trace, kind: str, record: TraceRecord, said: Content) -> journal.Entry:
    """Call it before the change that it records."""
    before_journal.enter(Problem.objects.filter(pk=of.problem_id))
    entry = journal.entry_of(record, kind=kind, last_ids=journal.last_ids())
    journal.reserve([entry])
    return journal.with_content(entry, said)


def open_warning(trace: Trace) -> str:
    """Say who is working on these steps, and so would lose that work to a new split."""
    opened = trace.assignments.filter(state=Assignment.State.OPEN).select_related("annotator__user")
    live = opened.filter(Q(expires_at__gt=timezone.now()) | Q(draft__isnull=False))
    if not (names := sorted(each.annotator.shown_name for each in live)):
        return ""
    return (
        f"{', '.join(names)} {'has' if len(names) == 1 else 'have'} trace {trace.digest[:8]} open. "
        "What they submit stays with its old steps, and is not used as a label. They are told so."
    )


def keep_steps(trace: Trace) -> None:
    """Dismiss the reports of a bad split. The annotators' notes stay."""
    with write_transaction():
        if count := trace.annotations.filter(reports_split=True).update(reports_split=False):
            summary = f"Dismissed {pluralize(count, 'report')} of a bad split."
            audit_log.record(trace.project, "labels", "split_kept", summary, trace=trace.digest)


def reported_steps(trace: Trace) -> list[int]:
    reports = trace.annotations.filter(reports_split=True, superseded_at=None)
    return sorted(
        {note["step"] for each in reports for note in each.notes if note.get("bad_split")}
    )
