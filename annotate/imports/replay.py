"""Store some problems again from their journal, without the imports that have been undone.

All that imports made of them is deleted, and the other entries go through the code that stored them
at first. So the result is what the project would hold if it had never seen those imports.

What was made here stays: people's work, pre-labels, audits. Those rows are detached, and each goes
back at the point in the replay at which it was made. Foreign keys are checked only at the commit.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import groupby
from typing import Any, NamedTuple

from django.db.models import Exists, F, Model, OuterRef, Q, QuerySet
from django.utils import timezone
from msgspec.structs import asdict, astuple

from annotate import sql
from annotate.formats.records import References
from annotate.gold import scoring
from annotate.imports import corrections, journal
from annotate.imports.journal import RESERVING_TABLES, WHOLE, WORK_TABLES, Content, Entry, Kind
from annotate.imports.own_exports import UNNAMED_FORMATS, OwnExports
from annotate.imports.report import ImportReport
from annotate.imports.store import RowIds
from annotate.imports.writer import Writer, rules_of, store_resplit
from annotate.models import (
    Acceptance,
    Annotation,
    Assignment,
    Gold,
    Import,
    JournalEntry,
    PoolEntry,
    Problem,
    Project,
    SourceRecord,
    Suggestion,
    Trace,
    TraceText,
    WithdrawnSuggestion,
)
from annotate.prelabels import withdrawn
from annotate.queue import ranking, slots
from annotate.review import cases
from annotate.traces import archive

# Every table with a row for a trace, so that a new one cannot be forgotten.
_OF_TRACES: list[Any] = [
    each.related_model
    for each in Trace._meta.get_fields(include_hidden=True)
    if each.auto_created and not each.concrete and each.related_model is not Trace
]
_REBUILT: tuple[Any, ...] = (TraceText, SourceRecord, JournalEntry)
_LABELS: tuple[Any, ...] = (Annotation, Suggestion, WithdrawnSuggestion)
_DELETED_AT_ONCE = 500


def is_worked_on(undone: Collection[int]) -> Q:
    """The condition for a trace that must stay, whichever import brought it."""
    own = {"trace": OuterRef("pk")}
    # The screen may be showing a trace that it has only reserved.
    in_hand = Q(state__in=("open", "reserved"), expires_at__gt=timezone.now())
    work = (
        Annotation.objects.filter(**own).exclude(import_id__in=undone),
        Assignment.objects.filter(in_hand | Q(draft__isnull=False), **own),
        Gold.objects.filter(**own).exclude(import_id__in=undone),
        PoolEntry.objects.filter(**own, is_sampled=True, acceptance__state=Acceptance.State.DONE),
        Trace.objects.filter(cut_from=OuterRef("pk")),
    )
    condition = Q(cut_from__isnull=False)
    for rows in work:
        condition |= Q(Exists(rows))
    return condition


def is_brought_by_another(undone: Collection[int]) -> Q:
    entries = JournalEntry.objects.filter(trace=OuterRef("pk"), kind__in=WHOLE)
    return Q(Exists(entries.exclude(origin__in=undone)))


class _OldTrace(NamedTuple):
    """What a trace had that no entry holds."""

    pk: int
    digest: str
    text_hash: int | None
    draw: str
    rank: float
    outcome: str
    is_archived: bool
    archive_chosen_at: Any
    cut_from: int | None
    text__final_answer: str | None


class Replay:
    """The caller holds the transaction and the project."""

    def __init__(self, project: Project, problem_ids: Collection[int]) -> None:
        self._project, self._problem_ids = project, problem_ids
        self._undone = undone_imports(project)
        self._files: dict[int, tuple[Writer, OwnExports]] = {}
        # The ids of the traces that are stored again, by digest.
        self._new: dict[str | None, int] = {}
        # By table: the id of each detached row, and the digest of its trace.
        self._detached: dict[Any, list[tuple[int, str]]] = {}
        # Entries that come before their trace does.
        self._waiting: list[Entry] = []
        # The new id of each trace, and each problem, whose id has changed.
        self.moved: dict[int, int] = {}
        self.moved_problems: dict[int, int] = {}
        self.has_removed_labels = False

    def run(self) -> None:
        traces = Trace.objects.filter(problem__in=self._problem_ids)
        slots.lock_among(traces.values("pk"))
        entries = JournalEntry.objects.filter(problem__in=self._problem_ids)
        gone = entries.filter(origin__in=self._undone)
        # Elsewhere the undone imports had no say in which split of a text is in use.
        self._contested = set(gone.values_list("trace__text_hash", flat=True))
        labels = _labels_of(traces)
        self._worked_on = set(
            traces.filter(is_worked_on(self._undone)).values_list("pk", flat=True)
        )
        unwanted = traces.exclude(is_brought_by_another(self._undone))
        _delete(set(unwanted.values_list("pk", flat=True)) - self._worked_on)

        self._old = {row[1]: _OldTrace(*row) for row in traces.values_list(*_OldTrace._fields)}
        everything = journal.read(entries.exclude(origin__in=self._undone, trace=None))
        problems = dict(
            Problem.objects.filter(pk__in=self._problem_ids).values_list("digest", "pk")
        )
        self._take_apart(traces)
        _replace_taken_ids(everything)
        self._store_all(everything)
        self._put_back(everything)
        again = self._project.problems.filter(digest__in=problems).values_list("digest", "pk")
        self.moved_problems = {problems[each]: pk for each, pk in again if problems[each] != pk}

        self.has_removed_labels = bool(labels - _labels_of(self._stored()))
        corrections.note_rewrite(self._project)

    def _stored(self) -> QuerySet[Trace]:
        return Trace.objects.filter(pk__in=self._new.values())

    def _take_apart(self, traces: QuerySet[Trace]) -> None:
        digests = {each.pk: each.digest for each in self._old.values()}
        self._references = withdrawn.references_of(digests)
        withdrawn.mark(self._project, traces)
        annotations = Annotation.objects.filter(trace__in=traces)
        self._annotations = {
            pk: state
            for pk, *state in annotations.values_list("pk", "superseded_at", "reports_split")
        }
        standing = annotations.filter(purpose="ruling", superseded_at=None)
        self._ruled = {digests[pk] for pk in standing.values_list("trace", flat=True)}
        made_here = annotations.filter(import_id=None)
        self._work = defaultdict(list)
        for pk, trace, name in made_here.values_list("pk", "trace", "annotator__name"):
            self._work[digests[trace]].append((pk, name))
        first = made_here.order_by("-pk").values_list("trace__problem__digest", "pk")
        self._first_work = dict(first)

        # People can change these two, so they are not stored again. But a place that is freed
        # goes to the next record that wants it.
        self._freed: dict[Any, set[str]] = {}
        table: Any
        for table in (Gold, PoolEntry):
            rows = table.objects.filter(trace__in=traces, import_id__in=self._undone)
            self._freed[table] = {digests[pk] for pk in rows.values_list("trace", flat=True)}
            sql.delete(rows)
        for table in _LABELS:
            sql.delete(table.objects.filter(trace__in=traces, import_id__isnull=False))
        for table in _OF_TRACES:
            if table not in _REBUILT and table.objects.filter(trace__in=traces).update(
                trace_id=-F("trace_id")
            ):
                rows = table.objects.filter(trace__lt=0)
                self._detached[table] = [
                    (pk, digests[-trace]) for pk, trace in rows.values_list("pk", "trace_id")
                ]
        sql.delete(TraceText.objects.filter(trace__in=traces))
        for table in (SourceRecord, JournalEntry, Trace):
            sql.delete(table.objects.filter(problem__in=self._problem_ids))
        sql.delete(Problem.objects.filter(pk__in=self._problem_ids))

    def _store_all(self, everything: list[Entry]) -> None:
        live = [e for e in everything if e.import_id not in self._undone and e.kind != Kind.KEPT]
        for _, batch in groupby(live, _batch_of):
            self._store(list(batch))
        # A reviewer's split waits for the trace that it was cut from, so that is kept first.
        resplit = {each.trace_digest for each in self._waiting if each.kind == Kind.RESPLIT}
        for later in (resplit, set()) if self._worked_on else ():
            kept = self._kept(everything, self._new.keys() | later)
            for _, batch in groupby(kept, lambda each: each.import_id):
                self._store(list(batch))
        for each in self._waiting:
            if each.kind == Kind.CORRECTION:
                self._correct(each, is_late=True)

    def _kept(self, everything: list[Entry], stored: set[str | None]) -> Iterator[Entry]:
        """Yield an entry for each trace that only its work keeps: its text, ids and fields."""
        now, last_ids = timezone.now(), journal.last_ids()
        for each in everything:
            old = self._old.get(each.trace_digest or "")
            if not (old and old.pk in self._worked_on) or old.digest in stored:
                continue
            if each.import_id and each.kind != Kind.LABELS:
                stored.add(old.digest)
                said, was = each.said(), each.record
                bare = Content(
                    final_answer=said.final_answer,
                    separators=said.separators,
                    split=said.split,
                    seen=said.seen,
                    is_archived=said.is_archived,
                )
                yield journal.entry_of(
                    journal.record_from(bare, was.problem, was.images, was.steps),
                    ids=RowIds(*astuple(each.ids)[:3]),
                    kind=Kind.KEPT,
                    import_id=each.import_id,
                    stored_at=now,
                    last_ids=last_ids,
                )

    def _store(self, batch: list[Entry]) -> None:
        """Store entries that were stored together, and then those that waited for them."""
        brought = {each.trace_digest for each in batch if each.kind == Kind.RECORD} - {None}
        ready: list[Entry] = []
        for each in batch:
            is_ready = each.trace_digest in brought or self._can_store(each)
            (ready if is_ready else self._waiting).append(each)
        if not ready:
            return
        first = ready[0]
        self._attach(dict(zip(WORK_TABLES, first.last_ids, strict=True)) | {Gold: sql.MAX_ID})
        if first.import_id:
            self._store_records(first.import_id, ready)
        elif first.kind == Kind.CORRECTION:
            self._correct(first)
        else:
            store_resplit(self._project, self._new[first.said().cut_from], first)
        self._new |= {e.trace_digest: e.trace_id for e in ready if e.trace_id}

        waiting, self._waiting = self._waiting, []
        for (_, is_ready), some in groupby(waiting, lambda e: (_batch_of(e), self._is_due(e))):
            if is_ready:
                self._store(list(some))
            else:
                self._waiting += some

    def _is_due(self, entry: Entry) -> bool:
        """A correction that has missed its turn waits to the end."""
        return entry.kind != Kind.CORRECTION and self._can_store(entry)

    def _can_store(self, entry: Entry) -> bool:
        if entry.kind == Kind.RESPLIT:
            return entry.said().cut_from in self._new
        if entry.kind == Kind.CORRECTION and entry.trace_digest is None:
            return self._project.problems.filter(digest=entry.problem_digest).exists()
        return entry.kind not in (Kind.LABELS, Kind.CORRECTION) or entry.trace_digest in self._new

    def _store_records(self, import_id: int, batch: list[Entry]) -> None:
        if import_id not in self._files:
            run = Import.objects.get(pk=import_id)
            run.project = self._project
            own = OwnExports(self._project, rules_of(run), max(self._new.values(), default=0))
            self._files[import_id] = Writer(run, ImportReport()), own
        writer, own = self._files[import_id]
        own.drop_known_rows(batch, ImportReport())
        for each in batch:
            self._leave_out_copies_of_work(each)
            if (digest := each.trace_digest) in self._old:
                if digest not in self._freed[Gold]:
                    each.record.gold = None
                if digest not in self._freed[PoolEntry]:
                    each.record.accepted = None
        writer.store(batch, batch[0].stored_at)

    def _leave_out_copies_of_work(self, entry: Entry) -> None:
        """An export that came back holds people's work, which is detached and so not recognised."""
        record, last_id = entry.record, entry.last_ids[0]
        if entry.trace_digest in self._new:
            return
        names = {name for pk, name in self._work.get(entry.trace_digest or "", ()) if pk <= last_id}
        record.annotations = [each for each in record.annotations if each.annotator not in names]
        record.history = [each for each in record.history if each.annotator not in names]
        if not (entry.had_known_labels and record.format in UNNAMED_FORMATS):
            return
        if names:
            record.annotations, record.suggestions = [], []
        elif entry.trace_digest not in self._old:
            entry.is_left_out |= self._first_work.get(entry.problem_digest, sql.MAX_ID) <= last_id

    def _correct(self, entry: Entry, *, is_late: bool = False) -> None:
        """One that `is_late` was made before its problem came, and yields to newer references."""
        problem = self._project.problems.filter(digest=entry.problem_digest).first()
        trace = self._new.get(entry.trace_digest)
        if problem is None or (entry.trace_digest and not trace):
            return
        said = entry.said()
        held = withdrawn.references_of([trace])[trace] if trace else problem.references
        values, replaced = asdict(held), asdict(said.replaced or References())
        for name, new in asdict(said.references).items():
            if new != replaced[name] and (not is_late or values[name] in (None, replaced[name])):
                values[name] = new
        changes = corrections.Changes()
        (changes.traces if trace else changes.problems)[trace or problem.pk] = References(**values)
        corrections.apply(self._project, changes)
        entry.problem_id, entry.trace_id = problem.pk, trace or 0
        journal.write([entry])

    def _attach(self, last_ids: dict[Any, int]) -> None:
        """Give the traces that are stored again their detached rows, up to these ids."""
        for table, last in last_ids.items():
            rows = self._detached.get(table, [])
            due = {pk: self._new[d] for pk, d in rows if pk <= last and d in self._new}
            if not due:
                continue
            if table is Suggestion:
                _make_room_for(due)
            sql.update(table, {pk: {"trace_id": trace} for pk, trace in due.items()})
            self._detached[table] = [row for row in rows if row[0] not in due]

    def _put_back(self, everything: list[Entry]) -> None:
        self._attach(dict.fromkeys(self._detached, sql.MAX_ID))
        for table, rows in self._detached.items():
            sql.delete(table.objects.filter(pk__in=[pk for pk, _ in rows]))
        if not self._new:
            return
        old = {self._new[d]: each for d, each in self._old.items() if d in self._new}
        self.moved = {each.pk: pk for pk, each in old.items() if pk != each.pk}
        self._restore_columns(old, everything)
        self._restore_archive(old)
        self._restore_annotations()
        for pk in (self._new[digest] for digest in self._freed[Gold] & self._new.keys()):
            key = Gold.objects.filter(pk=pk).first()
            scoring.rescore(pk, key.first_errors if key else None)
        withdrawn.update(self._project, self._stored())
        slots.recount(list(self._new.values()))
        if self.moved and self._project.order == Project.Order.SEQUENTIAL:
            ranking.rerank(self._project, list(self.moved.values()))
        cases.refresh_locked(self._project, list(self._new.values()))

    def _restore_columns(self, old: dict[int, _OldTrace], everything: list[Entry]) -> None:
        """A grade stands if its reference and answer do, and if no undone file gave it."""
        given = {
            e.trace_digest for e in everything if e.import_id in self._undone and e.record.outcome
        }
        references, new_ids = withdrawn.references_of(old), {e.pk: pk for pk, e in old.items()}
        stored = Trace.objects.filter(pk__in=old).values_list("pk", "outcome", "text__final_answer")
        rows = {}
        for pk, outcome, final_answer in stored:
            was, answer = old[pk], references[pk].answer
            graded = (self._references[was.pk].answer, was.text__final_answer)
            if answer and graded == (answer, final_answer) and was.digest not in given:
                outcome = outcome or was.outcome
            rows[pk] = {
                "draw": was.draw,
                "rank": was.rank,
                "outcome": outcome,
                "archive_chosen_at": was.archive_chosen_at,
                "cut_from_id": new_ids.get(was.cut_from or 0),
            }
        sql.update(Trace, rows)

    def _restore_archive(self, old: dict[int, _OldTrace]) -> None:
        """What people chose stands, and so does the split that they are working on."""
        by_state: dict[bool, list[int]] = {True: [], False: []}
        in_use = []
        for pk, was in old.items():
            is_chosen = was.archive_chosen_at or (was.pk in self._worked_on and not was.is_archived)
            if was.text_hash not in self._contested or (is_chosen and was.is_archived):
                by_state[was.is_archived].append(pk)
            elif is_chosen:
                in_use.append(pk)
        for state, ids in by_state.items():
            archive.set_archived(self._project, ids, state)
        archive.restore(self._project, in_use, may_replace=True)

    def _restore_annotations(self) -> None:
        """Keep the dismissals of reports, and the times at which annotations went out of use."""
        cases.keep_latest_rulings(self._new[digest] for digest in self._ruled & self._new.keys())
        stored = Annotation.objects.filter(trace__in=self._new.values())
        rows = {}
        for pk, superseded_at, reports in stored.values_list(
            "pk", "superseded_at", "reports_split"
        ):
            was_superseded_at, did_report = self._annotations.get(pk, (None, reports))
            state = (superseded_at and (was_superseded_at or superseded_at), did_report)
            if state != (superseded_at, reports):
                rows[pk] = {"superseded_at": state[0], "reports_split": state[1]}
        sql.update(Annotation, rows)


def delete_unneeded_traces(project: Project, problem_id: int) -> bool:
    """Delete some of the traces that a replay of a large problem would. Say if there were enough.

    It leaves at least one, so that the problem is still due, and those with another split.
    """
    undone = undone_imports(project)
    alike = Trace.objects.filter(text_hash=OuterRef("text_hash")).exclude(pk=OuterRef("pk"))
    needed = is_brought_by_another(undone) | is_worked_on(undone) | Q(Exists(alike))
    unneeded = Trace.objects.filter(problem=problem_id).exclude(needed)
    ids = list(unneeded.values_list("pk", flat=True)[: _DELETED_AT_ONCE + 1])
    if len(ids) <= _DELETED_AT_ONCE:
        return False
    slots.lock_among(Trace.objects.filter(pk__in=ids).values("pk"))
    some = unneeded.filter(pk__in=ids[1:])
    if _labels_of(some):
        origins = JournalEntry.objects.filter(trace__in=some).values("origin")
        Import.objects.filter(pk__in=origins).update(labels_removed_at=timezone.now())
    _delete(list(some.values_list("pk", flat=True)))
    corrections.note_rewrite(project)
    return True


def undone_imports(project: Project) -> set[int]:
    return set(project.imports.filter(undone_at__isnull=False).values_list("pk", flat=True))


def _labels_of(traces: QuerySet[Trace]) -> set[tuple[Any, ...]]:
    """Return the labels that imports and audits have given, and a model could learn."""
    imported = Annotation.objects.filter(trace__in=traces, digest__isnull=False, superseded_at=None)
    accepted = PoolEntry.objects.filter(PoolEntry.ACCEPTED, trace__in=traces)
    return {
        *imported.values_list("trace__digest", "digest"),
        *accepted.values_list("trace__digest"),
    }


def _delete(ids: Collection[int]) -> None:
    if ids:
        for table in _OF_TRACES:
            sql.delete(table.objects.filter(trace__in=ids))
        sql.delete(Trace.objects.filter(pk__in=ids))


def _batch_of(entry: Entry) -> tuple[Any, ...]:
    return (entry.import_id, entry.stored_at) if entry.import_id else (entry.pk,)


def _make_room_for(suggestions: dict[int, int]) -> None:
    """A source has one suggestion for a trace, and one that was made here outranks a file's."""
    runs = Suggestion.objects.filter(pk__in=suggestions).values_list("pk", "run")
    places = {(suggestions[pk], run) for pk, run in runs}
    others = Suggestion.objects.filter(trace__in=suggestions.values())
    taken = [pk for pk, *place in others.values_list("pk", "trace", "run") if (*place,) in places]
    sql.delete(Suggestion.objects.filter(pk__in=taken))


def _replace_taken_ids(entries: list[Entry]) -> None:
    """Give new ids where an entry has none, or where a row has taken one that it reserved."""
    table: type[Model]
    for at, table in enumerate(RESERVING_TABLES if entries else ()):
        lists = [astuple(each.ids)[at] for each in entries]
        if table is Problem:
            for ids in lists:
                ids[:] = ids or [0]
        wanted = [pk for ids in lists for pk in ids]
        taken = {0, *table._base_manager.only("pk").in_bulk(wanted)}
        [next_id] = sql.reserve_ids(table, 1)
        places = []
        for ids in lists:
            for place, pk in enumerate(ids):
                if pk in taken or pk >= next_id:
                    places.append((ids, place))
                taken.add(pk)
        for (ids, place), pk in zip(places, sql.reserve_ids(table, len(places)), strict=True):
            ids[place] = pk
