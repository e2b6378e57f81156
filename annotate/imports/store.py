"""Store a batch of problems and traces, each once, with the ids and fields that they came under."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from operator import attrgetter
from typing import Any

import msgspec
from django.db import connection
from django.db.models import Exists, Model, OuterRef, Q
from django.db.models.functions import Greatest

from annotate.formats.records import CONTEXT_KINDS, References, Step, TraceRecord
from annotate.formats.resplit import are_two_splits
from annotate.formats.splitting import Splitting
from annotate.imports.report import ImportReport
from annotate.models import (
    Annotation,
    Assignment,
    PoolEntry,
    Problem,
    Project,
    SourceRecord,
    Trace,
    TraceText,
)
from annotate.prelabels import withdrawn
from annotate.queue import draws, ranking, slots
from annotate.sql import insert, update
from annotate.traces import identity, images
from annotate.traces.archive import set_archived, splits_in_use, splittings_of

_OTHER_SPLIT = "The problem is already in another split, and stays there."
_OTHER_REFERENCES = (
    "The trace is already stored with another reference answer or solution, which stays in use. "
    "This record's is kept in its meta. To correct the stored one, import with "
    "--other-references replace."
)
_GRADED = "The trace has a reference answer, so it is graded by that and not by its `outcome`."
_OTHER_OUTCOME = "The trace is already stored with another outcome, which stays."
_PROBLEM_COLUMNS = ("id", "split", *References.__struct_fields__)
_text_of, _kind_of = attrgetter("text"), attrgetter("kind")

_MAX_COUNT = 2**31 - 1
_KEYS_AT_ONCE = 1000

_ARCHIVED = "The trace is already stored, and archived. It stays so, with any labels that came now."
_REPLACES = (
    "The text was already stored in other steps, on which no one had worked. "
    "Those are archived, and these are in use."
)
_OTHER_SPLIT_STAYS = (
    "The text is already stored in other steps, which people have worked on and which stay in use. "
    "These are archived, with any labels that came now. Restoring one puts it in use instead."
)


class RowIds(msgspec.Struct, array_like=True):
    """The ids that a record's rows take, if they are new. It has at most one problem and trace."""

    problems: list[int] = []
    traces: list[int] = []
    source_records: list[int] = []
    annotations: list[int] = []
    suggestions: list[int] = []


@dataclass
class StoredRecord:
    """A record, and the rows that it turned out to be."""

    record: TraceRecord
    problem_digest: str
    trace_digest: str | None
    ids: RowIds = field(default_factory=RowIds)
    problem_id: int = 0
    trace_id: int = 0
    problem_is_new: bool = False
    trace_is_new: bool = False
    contradicts_problem: bool = False
    known_text_hash: int | None = None

    @property
    def has_one_opinion(self) -> bool:
        """The usual label. A new trace is stored with it counted, which saves rewriting its row."""
        given = self.record.annotations
        return len(given) == 1 and not given[0].purpose and given[0].finish in slots.OPINIONS

    def text_hash(self) -> int:
        if self.known_text_hash is None:
            texts = map(_text_of, self.record.steps or ())
            self.known_text_hash = identity.text_hash(self.problem_digest, texts)
        return self.known_text_hash


def by_digest(
    project: Project, digests: Collection[str | None], table: type[Model], *columns: str
) -> dict[str, list[Any]]:
    """Return these columns of the project's problems or traces, looking up each in the index.

    Given a list, PostgreSQL reads through the whole of a project that its statistics do not know.
    """
    if not digests:
        return {}
    select = f"SELECT t.digest, {', '.join(f't.{name}' for name in columns)} FROM"
    rows = f"{table._meta.db_table} t WHERE t.digest = wanted.value AND t.project_id = (SELECT %s)"
    if connection.vendor == "postgresql":
        wanted = "json_array_elements_text(%s::json) wanted"
        query = f"SELECT found.* FROM {wanted}, LATERAL ({select} {rows} LIMIT 1) found"
    else:
        query = f"{select} json_each(%s) wanted CROSS JOIN {rows}"
    with connection.cursor() as cursor:
        cursor.execute(query, [msgspec.json.encode(list(digests)).decode(), project.pk])
        return {digest: values for digest, *values in cursor.fetchall()}


def store_traces(project: Project, batch: Sequence[StoredRecord], report: ImportReport) -> None:
    key = draws.site_key()
    images.store_rows(project, (each.record for each in batch))
    _store_problems(project, batch, key, report)
    with_steps = [each for each in batch if each.trace_digest]
    _store_new_traces(project, with_steps, key)
    repeated = [each for each in with_steps if not each.trace_is_new]
    _merge_repeats(repeated, report)

    report.added += len(with_steps) - len(repeated)
    report.duplicates += len(repeated)
    report.problems_without_trace += len(batch) - len(with_steps)


def _store_problems(
    project: Project, batch: Sequence[StoredRecord], key: bytes, report: ImportReport
) -> None:
    """A problem takes its references from the first record that has them."""
    stored = by_digest(project, {each.problem_digest for each in batch}, Problem, *_PROBLEM_COLUMNS)
    known = {key: dict(zip(_PROBLEM_COLUMNS, row, strict=True)) for key, row in stored.items()}
    new: dict[str, dict[str, Any]] = {}
    gained: dict[int, dict[str, Any]] = {}
    answered = []
    for each in batch:
        record, digest = each.record, each.problem_digest
        if digest not in known:
            known[digest] = new[digest] = {
                "id": each.ids.problems[0],
                "project_id": project.pk,
                "digest": digest,
                "text_digest": identity.text_digest(record.problem) if record.images else None,
                "text": record.problem,
                "images": record.images or None,
                "split": record.split or draws.split_for(record.problem, key),
                "answer": record.references.answer,
                "reference_solution": record.references.reference_solution,
            }
            continue
        row = known[digest]
        if record.split not in (None, row["split"]):
            report.warn(_OTHER_SPLIT)
        held = References(row["answer"], row["reference_solution"])
        each.contradicts_problem = contradict(record.references, held)
        if not each.contradicts_problem and (both := filled(held, record.references)) != held:
            row |= msgspec.structs.asdict(both)
            if digest not in new:
                gained[row["id"]] = msgspec.structs.asdict(both)
                if both.answer and not held.answer:
                    answered.append(row["id"])
    if gained:
        traces = Trace.objects.filter(problem__in=gained)
        withdrawn.mark(project, traces)
        update(Problem, gained)
        withdrawn.update(project, traces)
        # Stated outcomes give way to grading.
        stated = Trace.objects.filter(problem__in=answered, text__references__isnull=True)
        stated.exclude(outcome="").update(outcome="")
    insert(Problem, list(new.values()))
    for each in batch:
        each.problem_is_new = each.problem_digest in new
        each.problem_id = known[each.problem_digest]["id"]
        if each.contradicts_problem and each.trace_digest is None:
            _keep_references_in_meta(each.record, report)


def _store_new_traces(project: Project, batch: Sequence[StoredRecord], key: bytes) -> None:
    maybe_stored = {each.trace_digest for each in batch if not each.problem_is_new}
    ids: dict[str | None, int] = {
        digest: pk for digest, [pk] in by_digest(project, maybe_stored, Trace, "id").items()
    }
    new: dict[str | None, StoredRecord] = {}
    for each in batch:
        if each.trace_digest not in ids and each.trace_digest not in new:
            each.trace_is_new = True
            new[each.trace_digest] = each
    insert(Trace, [_trace_row(project, each, key) for each in new.values()])
    ids |= {digest: each.ids.traces[0] for digest, each in new.items()}
    for each in batch:
        each.trace_id = ids[each.trace_digest]
    insert(TraceText, [_text_row(each) for each in new.values()])


def _trace_row(project: Project, each: StoredRecord, key: bytes) -> dict[str, Any]:
    steps = each.record.steps or ()
    rateable = len(steps) - sum(map(CONTEXT_KINDS.__contains__, map(_kind_of, steps)))
    draw = draws.draw_for(str(each.trace_digest), key)
    needed = draws.overlap_of(project, draw) - each.has_one_opinion
    return {
        "id": each.ids.traces[0],
        "project_id": project.pk,
        "problem_id": each.problem_id,
        "digest": each.trace_digest,
        "text_hash": each.text_hash(),
        "draw": draw,
        "rateable_steps": rateable,
        "rank": ranking.first_rank(project, each.ids.traces[0]),
        "annotations_needed": needed if rateable and not each.record.is_archived else 0,
        "is_archived": each.record.is_archived,
        "outcome": "" if each.record.stated_outcome else each.record.outcome or "",
    }


def _text_row(each: StoredRecord) -> dict[str, Any]:
    record = each.record
    return {
        "trace_id": each.trace_id,
        "raw_steps": record.steps,
        "separators": record.separators,
        "final_answer": record.final_answer,
        "references": record.references if each.contradicts_problem else None,
    }


def _merge_repeats(repeated: list[StoredRecord], report: ImportReport) -> None:
    """A trace seen again may bring more alternatives, or dispute the references."""
    if not repeated:
        return
    traces = Trace.objects.select_related("text", "problem").in_bulk(
        {each.trace_id for each in repeated}
    )
    for each in repeated:
        record, trace = each.record, traces[each.trace_id]
        if contradict(record.references, trace.references):
            _keep_references_in_meta(record, report)
            for annotation in (*record.annotations, *record.history):
                annotation.references = annotation.references or record.references
        text = trace.text
        gained = _add_alternatives(text.steps, record.steps or [])
        if gained or (text.final_answer is None and record.final_answer is not None):
            text.raw_steps = msgspec.to_builtins(text.steps)
            text.final_answer = text.final_answer or record.final_answer
            text.save(update_fields=["raw_steps", "final_answer"])
            if trace.references.answer:
                Trace.objects.filter(pk=trace.pk).update(outcome="")


def store_outcomes(batch: Sequence[StoredRecord], report: ImportReport) -> None:
    """A stated outcome stands where there is no reference to grade by."""
    stated = [(e.trace_id, outcome) for e in batch if (outcome := e.record.stated_outcome)]
    if not stated:
        return
    rows = Trace.objects.filter(pk__in={pk for pk, _ in stated})
    held = {
        pk: outcome
        for pk, outcome, answer, own in rows.values_list(
            "pk", "outcome", "problem__answer", "text__references"
        )
        if not (answer if own is None else own["answer"])
    }
    new = defaultdict(list)
    for pk, outcome in stated:
        if pk not in held:
            report.warn(_GRADED)
        elif held[pk] in ("", "unknown"):
            held[pk] = outcome
            new[outcome].append(pk)
        elif held[pk] != outcome:
            report.warn(_OTHER_OUTCOME)
    for outcome, ids in new.items():
        Trace.objects.filter(pk__in=ids).update(outcome=outcome)


def _add_alternatives(steps: list[Step], seen_again: list[Step]) -> bool:
    gained = False
    for step, again in zip(steps, seen_again, strict=True):
        if more := [text for text in again.alternatives if text not in step.alternatives]:
            step.alternatives = (*step.alternatives, *more)
            gained = True
    return gained


def _keep_references_in_meta(record: TraceRecord, report: ImportReport) -> None:
    report.warn(_OTHER_REFERENCES)
    given = {k: v for k, v in msgspec.structs.asdict(record.references).items() if v is not None}
    for source_record in record.seen:
        source_record.meta = given | source_record.meta


def contradict(one: References, other: References) -> bool:
    pairs = zip(msgspec.structs.astuple(one), msgspec.structs.astuple(other), strict=True)
    return any(None not in pair and pair[0] != pair[1] for pair in pairs)


def filled(held: References, given: References) -> References:
    pairs = zip(msgspec.structs.astuple(held), msgspec.structs.astuple(given), strict=True)
    return References(*(new if old is None else old for old, new in pairs))


def store_source_records(import_id: int, batch: Sequence[StoredRecord]) -> None:
    rows = _source_rows(import_id, batch)
    new = {each.trace_id for each in batch if each.trace_is_new}
    keys = [key for key, row in rows.items() if row["trace_id"] not in new]
    earlier = _stored_source_records(keys)
    by_times = defaultdict(list)
    for pk, problem_id, digest, last_import_id, count_so_far in earlier:
        if row := rows.pop((problem_id, digest), None):
            times = row["count"] + (count_so_far if last_import_id == import_id else 0)
            by_times[min(times, _MAX_COUNT)].append(pk)
    for times, ids in by_times.items():
        SourceRecord.objects.filter(pk__in=ids).update(
            count=Greatest("count", times), last_import=import_id, count_in_last_import=times
        )
    insert(SourceRecord, list(rows.values()))


def _stored_source_records(keys: list[tuple[int, str]]) -> Iterator[tuple[int, int, str, int, int]]:
    """Look up each pair in the index. The ORM cannot, and a problem may have many thousands."""
    with connection.cursor() as cursor:
        for start in range(0, len(keys), _KEYS_AT_ONCE):
            some = keys[start : start + _KEYS_AT_ONCE]
            cursor.execute(
                f"WITH wanted (problem, digest) AS (VALUES {', '.join(['(%s, %s)'] * len(some))}) "
                "SELECT s.id, s.problem_id, s.digest, s.last_import_id, s.count_in_last_import "
                f"FROM wanted CROSS JOIN {SourceRecord._meta.db_table} s "
                "WHERE s.problem_id = wanted.problem AND s.digest = wanted.digest",
                list(chain.from_iterable(some)),
            )
            yield from cursor.fetchall()


def _source_rows(
    import_id: int, batch: Sequence[StoredRecord]
) -> dict[tuple[int, str], dict[str, Any]]:
    rows: dict[tuple[int, str], dict[str, Any]] = {}
    for each in batch:
        for pk, source_record in zip(each.ids.source_records, each.record.seen, strict=False):
            digest = identity.source_digest(each.trace_digest, source_record)
            first = {
                "id": pk,
                "problem_id": each.problem_id,
                "trace_id": each.trace_id or None,
                "digest": digest,
                "record_id": source_record.id,
                "meta": source_record.meta,
                "last_import_id": import_id,
                "count": 0,
            }
            row = rows.setdefault((each.problem_id, digest), first)
            times = min(row["count"] + source_record.count, _MAX_COUNT)
            row["count"] = row["count_in_last_import"] = times
    return rows


def keep_one_split_in_use(
    project: Project, batch: Sequence[StoredRecord], report: ImportReport
) -> None:
    """An imported split takes the place of another, unless people have worked on that one."""
    batch = [each for each in batch if each.trace_id and not each.record.is_archived]
    # A new problem's traces are all in this batch, so most need no query.
    times = Counter([(each.problem_id, each.text_hash()) for each in batch])
    batch = [
        each
        for each in batch
        if not (each.problem_is_new and each.trace_is_new)
        or times[each.problem_id, each.text_hash()] > 1
    ]
    if not batch:
        return
    stored = splits_in_use({each.text_hash() for each in batch})
    new = {each.trace_id for each in batch if each.trace_is_new}
    in_use = {key: [pk for pk in ids if pk not in new] for key, ids in stored.items()}
    contested = [e for e in batch if stored[e.problem_id, e.text_hash()] != [e.trace_id]]
    competing = {pk for each in contested for pk in stored[each.problem_id, each.text_hash()]}
    texts, worked_on = splittings_of(competing), _worked_on(competing)
    is_archived: dict[int, bool] = {}
    for each in contested:
        alike = in_use.setdefault((each.problem_id, each.text_hash()), [])
        if each.trace_id in alike:
            continue
        own = Splitting(each.record.steps or [], each.record.separators or [])
        texts[each.trace_id] = own
        others = [pk for pk in alike if are_two_splits(texts[pk], own)]
        if not worked_on.isdisjoint(others):
            is_archived[each.trace_id] = True
            report.warn(_OTHER_SPLIT_STAYS)
        elif others:
            is_archived |= dict.fromkeys(others, True) | {each.trace_id: False}
            alike[:] = [*(pk for pk in alike if pk not in others), each.trace_id]
            report.warn(_REPLACES)
        elif each.trace_is_new:
            alike.append(each.trace_id)
        else:
            report.warn(_ARCHIVED)
    for state in set(is_archived.values()):
        set_archived(project, [pk for pk, to in is_archived.items() if to == state], state)
    Trace.objects.filter(pk__in=is_archived).update(archive_chosen_at=None)


def _worked_on(ids: Collection[int]) -> set[int]:
    """Return those that are labelled, assigned, gold, audited or split by a reviewer."""
    work = Q(cut_from__isnull=False) | Q(gold__isnull=False)
    for table in (Annotation, Assignment, PoolEntry):
        work |= Q(Exists(table.objects.filter(trace=OuterRef("pk"))))
    return set(Trace.objects.filter(work, pk__in=ids).values_list("pk", flat=True))
