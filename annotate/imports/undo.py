"""Take an import back: say what that would do, and do it a few problems to a transaction.

The import is first marked as undone, and its entries then leave the journal as `replay.py` stores
their problems again. So whatever is left of it is still to do, and undoing it again goes on there.
"""

import math
import time
from array import array
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import msgspec
from django.db.models import Count, Exists, F, Max, OuterRef, Q, QuerySet, Sum, TextField
from django.db.models.functions import Cast
from django.utils import timezone
from msgspec import Struct

from annotate import audit_log, sql
from annotate.acceptance import verdicts
from annotate.db import Transaction, bulk_pragmas, read_snapshot, write_transaction
from annotate.errors import ConflictError
from annotate.formats.limits import bounded_batches
from annotate.gold.answers import after_key_change
from annotate.imports import before_journal, journal
from annotate.imports.journal import Kind
from annotate.imports.replay import (
    Replay,
    delete_unneeded_traces,
    is_brought_by_another,
    is_worked_on,
    undone_imports,
)
from annotate.imports.store_labels import sources_of
from annotate.jobs import lifecycle
from annotate.jobs.runner import JobRunner
from annotate.models import (
    Acceptance,
    Annotation,
    Assignment,
    Batch,
    Gold,
    Import,
    Job,
    JournalEntry,
    PoolEntry,
    Problem,
    Project,
    Suggestion,
    Trace,
    User,
    WithdrawnSuggestion,
)
from annotate.models.suggestions import COMBINED
from annotate.prelabels import generation
from annotate.prelabels import job as prelabel_job
from annotate.queue import ranking
from annotate.traces import identity
from annotate.traces.load import PAGE_CHARACTERS, length_of
from annotate.words import pluralize

KIND = "undo"
_PROBLEMS_A_PAGE = 200
# Each entry counts as this many characters more, so that a page has at most a few hundred.
_ENTRY_CHARACTERS = 5000
_ROWS_AT_ONCE = 500


class UndoReport(Struct, kw_only=True):
    """What there was to take back when it began.

    `traces` are removed, `shared` ones stay because another import brought them too, and `kept`
    ones stay for the work on them. `labelled_since` counts the annotations that people have made
    here of all these, by name, and `in_hand` the traces that someone has open or has a draft of.
    `annotations`, `suggestions` and `gold` count those that no other import brought.
    """

    import_id: int = msgspec.field(name="import")
    files: list[str]
    traces: int = 0
    shared: int = 0
    kept: int = 0
    problems_without_trace: int = 0
    annotations: int = 0
    suggestions: int = 0
    gold: int = 0
    corrected: int = 0
    # Made here, on traces that are removed.
    prelabels: int = 0
    corrected_here: int = 0
    labelled_since: dict[str, int] = {}
    in_hand: int = 0
    cancels_audit: bool = False
    dry_run: bool = False

    @property
    def title(self) -> str:
        first, more = self.files[0], len(self.files) - 1
        name = "standard input" if first == "-" else first
        return name + (f" and {pluralize(more, 'more file')}" if more else "")

    def people(self) -> str:
        counts = self.labelled_since
        said = "No one has labelled its traces since."
        if counts:
            names = ", ".join(f"{name} {count:,}" for name, count in counts.items())
            made = pluralize(sum(counts.values()), "annotation")
            said = f"People have made {made} of its traces ({names}). That work is kept."
        if self.in_hand:
            said += f" Someone is in the middle of {pluralize(self.in_hand, 'trace')}."
        return said

    def summary(self) -> str:
        counts = {
            "trace": self.traces,
            "lone problem": self.problems_without_trace,
            "imported annotation": self.annotations,
            "imported suggestion": self.suggestions,
            "gold key": self.gold,
            "corrected reference": self.corrected,
        }
        parts = ", ".join(pluralize(count, noun) for noun, count in counts.items() if count)
        verb = "Undoing it takes back" if self.dry_run else "Took back"
        return f"{verb} {parts or 'no trace or label'}."

    def details(self) -> list[str]:
        lines = (
            (self.shared, "trace", "Keeps {} that another import brought too."),
            (self.kept, "trace", "Keeps {} for people's work, without this import's references."),
            (self.prelabels, "pre-label", "Removes {} of the traces that go."),
            (
                self.corrected_here,
                "reference",
                "Removes {} that people corrected here, with the traces that go.",
            ),
            (
                self.in_hand,
                "open trace",
                "Undo it again later to remove what is left unlabelled of {}.",
            ),
        )
        said = [text.format(pluralize(count, noun)) for count, noun, text in lines if count]
        if self.cancels_audit:
            said.append("Cancels the audit that is under way, because that covers its traces.")
        return said


def plan(run: Import) -> UndoReport:
    """`run` is the import's first file. Raise `ConflictError` if it cannot be undone."""
    project, files = run.project, list(run.files)
    ids = [each.pk for each in files]
    if run.rules is None and run.undone_at is None:
        before_journal.check_undoable(run)
    undone = [*ids, *undone_imports(project)]
    entries = JournalEntry.objects.filter(origin__in=ids)
    report = UndoReport(import_id=run.pk, files=[each.file_name for each in files], dry_run=True)
    with read_snapshot():
        traces = Trace.objects.filter(pk__in=entries.values("trace"))
        alone = traces.exclude(is_brought_by_another(undone))
        removed = alone.exclude(is_worked_on(undone))
        report.traces, only_its = removed.count(), alone.count()
        report.kept, report.shared = only_its - report.traces, traces.count() - only_its
        bare = entries.filter(trace=None, steps__isnull=True).values("problem")
        others = JournalEntry.objects.filter(problem=OuterRef("pk")).alias(by=F("origin") + 0)
        report.problems_without_trace = Problem.objects.filter(
            ~Exists(others.exclude(by__in=undone)),
            ~Exists(Trace.objects.filter(problem=OuterRef("pk"))),
            pk__in=bare,
        ).count()
        made_here = Suggestion.objects.filter(trace__in=removed, import_id=None, abstention="")
        report.prelabels = made_here.exclude(run__method=COMBINED).count()
        report.corrected_here = _count_lost_corrections(entries, undone)
        its = Q(import_id__in=ids) | (Q(import_id=None) if run.rules is None else Q())
        _count_labels(report, traces, its, undone)
        _count_work(report, traces)
        report.cancels_audit = bool(_audits_under_way(project, ids))
    if run.undone_at is None and (report.shared or not only_its):
        report.corrected = sum((each.report or {}).get("corrected", 0) for each in files)
    return report


def _count_lost_corrections(entries: QuerySet[JournalEntry], undone: list[int]) -> int:
    """A correction that was made here keeps no trace, and goes with the last that it is for."""
    staying = Trace.objects.filter(is_brought_by_another(undone) | is_worked_on(undone))
    of_problem = JournalEntry.objects.filter(problem=OuterRef("problem"), kind__in=journal.WHOLE)
    problem_stays = Exists(of_problem.exclude(origin__in=undone)) | Exists(
        staying.filter(problem=OuterRef("problem"))
    )
    made_here = JournalEntry.objects.filter(
        origin=None, kind=Kind.CORRECTION, problem__in=entries.values("problem")
    )
    lost = made_here.exclude(Exists(staying.filter(pk=OuterRef("trace"))))
    return lost.exclude(problem_stays, trace=None).values("problem", "trace").distinct().count()


def _count_labels(report: UndoReport, traces: QuerySet[Trace], its: Q, undone: list[int]) -> None:
    """Count those that it brought, unless another import brought the same."""
    ids = array("q", traces.values_list("pk", flat=True).iterator())
    for some in lifecycle.in_batches(ids, _ROWS_AT_ONCE):
        others: set[tuple[Any, ...]] = set()
        live = JournalEntry.objects.filter(trace__in=some).exclude(origin__in=undone)
        for trace, content in live.values_list("trace", "content").iterator(20):
            said = msgspec.convert(content, journal.Content)
            others.update((trace, identity.annotation_digest(each)) for each in said.annotations)
            others.update((trace, e.source, repr((e.ratings, e.scores))) for e in said.suggestions)
            others.update([(trace, repr(said.gold.first_errors))] if said.gold else [])
        own = its & Q(trace__in=some)
        annotations = Annotation.objects.filter(own, superseded_at=None, digest__isnull=False)
        report.annotations += len(set(annotations.values_list("trace", "digest")) - others)
        suggestions = Suggestion.objects.filter(own, import_id__isnull=False)
        rows = suggestions.values_list("trace", "run__name", "ratings", "scores")
        report.suggestions += sum((*row[:2], repr(row[2:])) not in others for row in rows)
        keys = Gold.objects.filter(own, import_id__isnull=False).values_list("pk", "first_errors")
        report.gold += sum((trace, repr(key)) not in others for trace, key in keys)


def _count_work(report: UndoReport, traces: QuerySet[Trace]) -> None:
    work = Annotation.objects.filter(Annotation.CURRENT_OR_HELD, trace__in=traces, digest=None)
    names = work.values_list("annotator__user__username").annotate(count=Count("pk"))
    report.labelled_since = dict(names.order_by("-count", "annotator__user__username"))
    pending = Assignment.objects.filter(trace__in=traces, state__in=("open", "reserved"))
    live = pending.filter(Q(expires_at__gt=timezone.now()) | Q(draft__isnull=False))
    report.in_hand = live.values("trace").distinct().count()


def begin(run: Import) -> UndoReport:
    """Stop the import, if it is still running, and mark it."""
    report = plan(run)
    report.dry_run = False
    for job in Job.objects.filter(pk__in=run.files.values("job"), state=Job.State.ACTIVE):
        lifecycle.end(job, Job.State.CANCELLED, "Its import was undone.")
    for audit in _audits_under_way(run.project, list(run.files.values_list("pk", flat=True))):
        with suppress(ConflictError):  # it has ended meanwhile
            verdicts.cancel(audit, stops_target=False)
    with write_transaction():
        run.project.lock()
        is_first = run.files.filter(undone_at=None).update(undone_at=timezone.now())
        run.files.update(undo_ended_at=None)
        if is_first or report.traces:
            summary = f"Undid import {run.pk}, of {report.title}. {report.summary()}"
            counts = msgspec.to_builtins(report)
            del counts["labelled_since"], counts["files"], counts["dry_run"]
            audit_log.record(run.project, "labels", "import_undone", summary, **counts)
    return report


def queue(run: Import, report: UndoReport, user: User | None) -> Job:
    """Leave an undo that has begun to a worker."""
    job = Job(project=run.project, user=user, kind=KIND, title=f"Undo import {run.pk}")
    job.arguments, job.result = {"import_id": run.pk}, msgspec.to_builtins(report)
    return lifecycle.add(job)


def work(runner: JobRunner, whole: Batch) -> None:
    finish(
        Import.objects.get(pk=runner.job.arguments["import_id"]), transaction=runner.while_active
    )
    with runner.committing():
        runner.finish(whole)


@bulk_pragmas()
def finish(
    run: Import, seconds: float = math.inf, transaction: Transaction = write_transaction
) -> bool:
    """Go on with an undo that has begun. Return whether it got to the end in time."""
    deadline = time.monotonic() + seconds
    project, files = run.project, list(run.files)
    ids = [each.pk for each in files]
    if run.rules is None:
        before_journal.claim_labels(run)
    heirs = _hand_over_sources(project, files, transaction)
    # What these said of a source was refused while it was the undone import's.
    refused = [heir.pk for heir, was_refused in heirs.values() if was_refused]
    for import_id in (*ids, *refused):
        for page in _pages_of(project, import_id, transaction):
            if time.monotonic() > deadline:
                return False
            with transaction():
                project.lock()
                (replay := Replay(project, page)).run()
                if replay.has_removed_labels:
                    run.files.update(labels_removed_at=timezone.now())
            _follow_moves(project, prelabel_job.KIND, replay.moved)
            _follow_moves(project, generation.KIND, replay.moved_problems)
    _remove_unshown_images(project, transaction)
    with transaction():
        project.lock()
        for pk, (heir, _) in heirs.items():
            project.suggestion_runs.filter(pk=pk).update(import_id=heir.pk)
        _remove_leftovers(project)
        project.note_label_change()
        ranking.announce_traces(project)
    after_key_change(project)
    with transaction():
        run.files.update(undo_ended_at=timezone.now())
    return True


def _pages_of(project: Project, import_id: int, transaction: Transaction) -> Iterator[list[int]]:
    """Yield its problems, in pages that are bounded by their entries and their text."""
    entries, last = JournalEntry.objects.filter(origin=import_id).order_by("problem"), 0
    problems = entries.values_list("problem", flat=True).distinct()
    size = Sum(length_of("content", "steps", "trace__text__raw_steps") + _ENTRY_CHARACTERS)
    while some := list(problems.filter(problem__gt=last)[:_PROBLEMS_A_PAGE]):
        of_problems = JournalEntry.objects.filter(problem__in=some)
        sizes = Counter(dict(of_problems.values_list("problem").annotate(size=size)))
        for pk in some:
            is_large = sizes[pk] > PAGE_CHARACTERS
            while is_large:
                with transaction():
                    project.lock()
                    is_large = delete_unneeded_traces(project, pk)
        yield from bounded_batches(some, sizes.__getitem__, _PROBLEMS_A_PAGE, PAGE_CHARACTERS)
        last = some[-1]


def _audits_under_way(project: Project, ids: list[int]) -> list[Acceptance]:
    """An audit's promise is about its frozen pool, which must not lose traces before it ends."""
    traces = JournalEntry.objects.filter(origin__in=ids).values("trace")
    covers = Exists(PoolEntry.objects.filter(acceptance=OuterRef("pk"), trace__in=traces))
    is_drawn = Q(covers, state=Acceptance.State.AUDITING)
    return list(project.acceptances.filter(is_drawn | Q(state=Acceptance.State.FREEZING)))


def _hand_over_sources(
    project: Project, files: list[Import], transaction: Transaction
) -> dict[int, tuple[Import, bool]]:
    """Describe each source that these made as the next import to name it did.

    Return that import by the source's id, and whether it described the source otherwise.
    """
    heirs: dict[int, tuple[Import, bool]] = {}
    made = project.suggestion_runs.filter(import_id__in=[each.pk for each in files])
    owners = dict(made.values_list("pk", "import_id"))
    as_made = {
        source.run_id: source.columns
        for each in files
        for source in sources_of(each).values()
        if owners.get(source.run_id) == each.pk
    }
    later = project.imports.filter(undone_at=None, sources__isnull=False).defer("report")
    for heir in later.order_by("pk") if as_made else ():
        for source in sources_of(heir).values():
            if source.run_id in as_made:
                differs = source.columns != as_made[source.run_id]
                own = Suggestion.objects.filter(run=source.run_id, import_id=None)
                if source.run_id not in heirs and differs and not own.exists():
                    with transaction():
                        made.filter(pk=source.run_id).update(**source.columns)
                heirs.setdefault(source.run_id, (heir, differs))
    return heirs


def _follow_moves(project: Project, kind: str, moved: dict[int, int]) -> None:
    """A job that has yet to reach a trace or a problem passes over its old id."""
    jobs = project.jobs.filter(kind=kind).exclude(state=Job.State.DONE)
    for job in jobs if moved else ():
        with write_transaction():
            batches = lifecycle.lock(job).batches.values_list("items", flat=True)
            if ids := [moved[pk] for pk in chain.from_iterable(batches.iterator()) if pk in moved]:
                lifecycle.add_batches(job, [ids])
                Job.objects.filter(pk=job.pk).update(total=F("total") + len(ids))


def _remove_leftovers(project: Project) -> None:
    """These belong to no one trace: names from files, sources, and other projects' audits."""
    sql.delete(
        project.annotators.filter(
            ~Exists(Annotation.objects.filter(annotator=OuterRef("pk"))), user=None
        )
    )
    unused = project.suggestion_runs.filter(
        ~Exists(Suggestion.objects.filter(run=OuterRef("pk"))),
        ~Exists(WithdrawnSuggestion.objects.filter(run=OuterRef("pk"))),
        import_id__in=project.imports.exclude(undone_at=None).values("pk"),
        automatic=None,
    )
    for source in unused:
        if not project.jobs.filter(state=Job.State.ACTIVE, arguments__run_id=source.pk).exists():
            source.delete()
    for audit in project.acceptances.filter(is_imported=True, state=Acceptance.State.DONE):
        audit.accepted = audit.pool.filter(is_accepted=True).count()
        if audit.accepted:
            audit.save(update_fields=["accepted"])
        else:
            audit.delete()


def _remove_unshown_images(project: Project, transaction: Transaction) -> None:
    """Only the rows go. Tidying removes the files that have none."""
    with read_snapshot():
        if not (unshown := set(project.images.values_list("name", flat=True))):
            return
        last = JournalEntry.objects.aggregate(last=Max("pk", default=0))["last"]
        unshown -= _images_of(project.problems.all(), project.traces.all())
    while unshown:
        names = {unshown.pop() for _ in range(min(len(unshown), _ROWS_AT_ONCE))}
        with transaction():
            project.lock()
            new = JournalEntry.objects.filter(pk__gt=last)
            problems = project.problems.filter(pk__in=new.values("problem"))
            shown = _images_of(problems, project.traces.filter(pk__in=new.values("trace")))
            sql.delete(project.images.filter(name__in=names - shown))


def _images_of(problems: QuerySet[Problem], traces: QuerySet[Trace]) -> set[str]:
    of_problems = problems.filter(images__isnull=False).values_list("images", flat=True)
    texts = traces.alias(as_text=Cast("text__raw_steps", TextField()))
    of_traces = texts.filter(as_text__contains='"images"').values_list("text__raw_steps", flat=True)
    of_steps = (step.get("images", ()) for steps in of_traces.iterator(20) for step in steps)
    return set(chain.from_iterable(chain(of_problems.iterator(), of_steps)))
