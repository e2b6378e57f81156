"""Load stored traces as plain records, in pages that are bounded in number and in text."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from operator import itemgetter
from typing import Any

import msgspec
from django.db import connection
from django.db.models import Exists, Expression, OuterRef, Q, QuerySet, TextField, Value
from django.db.models.functions import Cast, Coalesce, Length

from annotate.acceptance import sample
from annotate.db import read_snapshot
from annotate.formats.limits import bounded_batches
from annotate.formats.records import (
    AnnotationRecord,
    References,
    SourceFields,
    Split,
    Step,
    SuggestionRecord,
    TraceRecord,
)
from annotate.jobs.lifecycle import in_batches
from annotate.labels import resolution, skills
from annotate.labels.stored import (
    ANNOTATION_COLUMNS,
    Resolver,
    accepted_by_trace,
    as_record,
    gold_by_trace,
)
from annotate.models import Annotation, Project, SourceRecord, Suggestion
from annotate.models.suggestions import COMBINED
from annotate.sql import fetch, fetch_values, id_list
from inference.evidence import Evidence, Transcript

PAGE = 200
# Decoded JSON takes up to about twenty times the memory of its text.
PAGE_CHARACTERS = 2_000_000
_MEASURED_AT_ONCE = 2000

ANNOTATION_TEXTS = ("notes", "checks", "comment", "origin", "references")

_TRACES = """annotate_trace t
    JOIN annotate_problem p ON p.id = t.problem_id JOIN annotate_tracetext x ON x.trace_id = t.id"""
_TRACE_TEXTS = (
    *("p.text", "p.answer", "p.reference_solution"),
    *("x.raw_steps", "x.separators", "x.final_answer", 'x."references"'),
)
_LOAD_TRACES = f"""
    SELECT t.id, t.digest, t.outcome, t.is_archived, p.split, p.images, {", ".join(_TRACE_TEXTS)}
    FROM {_TRACES} WHERE t.id IN ({{}}) ORDER BY t.id"""
_LOAD_SOURCE_RECORDS = """
    SELECT trace_id, record_id, meta, count FROM annotate_sourcerecord
    WHERE trace_id IN ({}) ORDER BY trace_id, id"""
# Where a trace's text is: the tables, the column of its id, and the columns that can be large.
_TEXTS: list[tuple[str, str, Sequence[str]]] = [
    (_TRACES, "t.id", _TRACE_TEXTS),
    ("annotate_sourcerecord", "trace_id", ("meta", "record_id")),
    ("annotate_annotation", "trace_id", [f'"{name}"' for name in ANNOTATION_TEXTS]),
]
_SUGGESTION_TEXTS = (
    "annotate_suggestion s JOIN annotate_suggestionrun r ON r.id = s.run_id",
    "s.trace_id",
    ("s.raw_evidence", "s.transcripts", "r.settings"),
)
_decode, _decode_steps = msgspec.json.decode, msgspec.json.Decoder(list[Step]).decode
# After the trace's id, in the order of `SuggestionRecord`'s fields.
_SUGGESTION_COLUMNS: tuple[str, ...] = (
    "trace_id",
    "run__name",
    "run__kind",
    "run__method",
    "ratings",
    "scores",
    "run__model",
    "run__settings",
    "raw_evidence",
    "transcripts",
)


@contextmanager
def project_snapshot(project: Project) -> Iterator[Project]:
    """Open a read snapshot, and yield the project with the settings and skills of that moment."""
    skills.up_to_date(project)  # stored, so that the next reader need not fit them again
    sample.recheck(project)
    with read_snapshot():
        project = Project.including_deleted.get(pk=project.pk)
        skills.refit(project)
        yield project


class TraceLoader:
    def __init__(
        self, project: Project, *, people_only: bool = False, blind_only: bool = False
    ) -> None:
        self.project = project
        self.blind_only = blind_only
        self.loads_accepted = not (people_only or blind_only)
        self.resolver = Resolver(project)

    def some_traces(
        self, ids: Collection[int], *, with_suggestions: bool = False
    ) -> dict[int, TraceRecord]:
        """Return each trace with its annotations and label."""
        traces = load_traces(ids)
        self._add_annotations(traces)
        if with_suggestions:
            _add_suggestions(traces)
        return traces

    def annotations(
        self, among: Callable[[set[int]], list[int]]
    ) -> Iterator[tuple[TraceRecord, AnnotationRecord]]:
        """Yield, in the order of storing, the standing annotations of traces that `among` keeps.

        Each trace comes with its gold key and its ruling, but with no other annotation.
        """
        stored = self.project.annotations.filter(superseded_at=None).exclude(Annotation.SKIP_NOTE)
        # Each page costs seven queries, and no transaction waits for a larger one.
        pages = row_pages(stored, ANNOTATION_COLUMNS, ANNOTATION_TEXTS, 5 * PAGE)
        for page in bounded_by_traces(pages):
            traces = load_traces(among({row["trace_id"] for row in page}))
            for pk, key in gold_by_trace(traces).items():
                traces[pk].gold = key
            rulings = Annotation.objects.filter(
                trace__among=traces, purpose="ruling", superseded_at=None
            )
            for row in rulings.order_by("pk").values(*ANNOTATION_COLUMNS):
                traces[row["trace_id"]].annotations = [as_record(row)]
            for row in page:
                if row["trace_id"] in traces and (row["blind"] or not self.blind_only):
                    annotation = as_record(row)
                    annotation.timestamp = annotation.timestamp or row["stored_at"]
                    yield traces[row["trace_id"]], annotation

    def problems_without_trace(self, split: Split | None) -> Iterator[TraceRecord]:
        """Yield the problems that were imported on their own."""
        stored = SourceRecord.objects.filter(problem__project=self.project, trace=None)
        fields = ("text", "answer", "reference_solution", "split", "images")
        columns = ("pk", "record_id", "meta", "count", *(f"problem__{name}" for name in fields))
        stored = stored.filter(problem__split=split) if split else stored
        for page in row_pages(stored, columns, [c for c in columns if c not in ("pk", "count")]):
            for row in page:
                yield TraceRecord(
                    problem=row["problem__text"],
                    steps=None,
                    references=_problem_references(row),
                    split=row["problem__split"],
                    seen=[SourceFields(row["record_id"], row["meta"], row["count"])],
                    images=tuple(row["problem__images"] or ()),
                )

    def _add_annotations(self, traces: dict[int, TraceRecord]) -> None:
        stored = Annotation.objects.filter(trace__among=traces).order_by("trace_id", "pk")
        for row in stored.values(*ANNOTATION_COLUMNS):
            trace, annotation = traces[row["trace_id"]], as_record(row)
            (trace.history if annotation.superseded_at else trace.annotations).append(annotation)
        accepted = accepted_by_trace(traces) if self.loads_accepted else {}
        gold = gold_by_trace(traces)
        for pk, trace in traces.items():
            trace.accepted, trace.gold = accepted.get(pk), gold.get(pk)
            if self.blind_only:
                _keep_blind(trace)
            trace.label = self.resolver.resolve(trace.annotations, trace.accepted)


def _keep_blind(trace: TraceRecord) -> None:
    """Keep the blind annotations, except those overruled by a ruling that is left out."""
    ruling = resolution.ruling_in(trace.annotations)
    trace.history = [each for each in trace.history if each.blind]
    trace.annotations = [
        each
        for each in trace.annotations
        if each.blind and (not ruling or ruling.blind or not resolution.is_overruled(each, ruling))
    ]


def load_traces(ids: Collection[int]) -> dict[int, TraceRecord]:
    listed, seen, traces = id_list(ids), defaultdict(list), {}
    for trace_id, name, meta, count in fetch(_LOAD_SOURCE_RECORDS.format(listed)):
        seen[trace_id].append(SourceFields(name and _decode(name), _decode(meta), count))
    for row in fetch(_LOAD_TRACES.format(listed)):
        pk, digest, outcome, is_archived, split, images = row[:6]
        problem, answer, solution, steps, separators, final_answer, own = row[6:]
        own = own and _decode(own)
        traces[pk] = TraceRecord(
            problem=problem,
            steps=_decode_steps(steps),
            references=References(**own) if own else References(answer, solution),
            final_answer=final_answer,
            separators=separators and _decode(separators),
            split=split,
            seen=seen[pk],
            trace_id=digest,
            outcome=outcome or None,
            is_archived=is_archived,
            images=tuple(_decode(images) or ()) if images else (),
        )
    return traces


def _problem_references(row: Any) -> References:
    return References(row["problem__answer"], row["problem__reference_solution"])


def _add_suggestions(traces: dict[int, TraceRecord]) -> None:
    """Whoever labels an audit's sample must not see the machines' labels of it, by any route."""
    stored = Suggestion.objects.filter(trace__among=traces, abstention="")
    stored = stored.exclude(Exists(sample.under_audit(OuterRef("trace"))))
    # The combined estimate comes last, whenever it was stored.
    stored = stored.alias(is_last=Q(run__method=COMBINED)).order_by("trace_id", "is_last", "pk")
    for trace_id, *fields in stored.values_list(*_SUGGESTION_COLUMNS):
        record = SuggestionRecord(*fields)
        record.evidence = msgspec.convert(record.evidence, Evidence | None)
        record.transcripts = msgspec.convert(record.transcripts, list[Transcript] | None)
        traces[trace_id].suggestions.append(record)


def pages_of(ids: Sequence[int], *, with_suggestions: bool = False) -> Iterator[list[int]]:
    """Keep the order of `ids`. A trace that is larger than a page ends its page."""
    for some in in_batches(ids, _MEASURED_AT_ONCE):
        sizes = stored_sizes(some, with_suggestions=with_suggestions)
        yield from bounded_batches(some, sizes.__getitem__, PAGE, PAGE_CHARACTERS)


def stored_sizes(ids: Collection[int], *, with_suggestions: bool = False) -> Counter[int]:
    """Return the bytes that loading each trace would read. The database knows them unread."""
    size = "octet_length({})" if connection.vendor == "postgresql" else "length(CAST({} AS BLOB))"
    listed, queries = id_list(ids), []
    for tables, key, texts in [*_TEXTS, _SUGGESTION_TEXTS] if with_suggestions else _TEXTS:
        total = " + ".join(f"COALESCE({size.format(column)}, 0)" for column in texts)
        queries.append(f"SELECT {key}, {total} FROM {tables} WHERE {key} IN ({listed})")
    sizes = defaultdict[int, int](int)
    for pk, length in fetch(" UNION ALL ".join(queries)):
        sizes[pk] += length
    return Counter(sizes)


def row_pages(
    rows: QuerySet[Any], columns: Sequence[str], texts: Sequence[str], most: int = 0
) -> Iterator[list[dict[str, Any]]]:
    """Yield the `columns` of any rows, by id, in pages that are bounded by their `texts`."""
    rows, last = rows.order_by("pk"), 0
    sizes = rows.values_list("pk", length_of(*texts))
    while some := list(sizes.filter(pk__gt=last)[:_MEASURED_AT_ONCE]):
        for page in bounded_batches(some, itemgetter(1), most or PAGE, PAGE_CHARACTERS):
            yield fetch_values(rows.filter(pk__gt=last, pk__lte=page[-1][0]), columns)
            last = page[-1][0]


def bounded_by_traces(pages: Iterable[list[dict[str, Any]]]) -> Iterator[list[dict[str, Any]]]:
    """Cut pages of rows again, so that the traces which a page names can be loaded together."""
    for page in pages:
        sizes = stored_sizes({row["trace_id"] for row in page})
        sized = ((row, sizes[row["trace_id"]]) for row in page)
        for part in bounded_batches(sized, itemgetter(1), len(page), PAGE_CHARACTERS):
            yield [row for row, _ in part]


def length_of(*columns: str) -> Expression:
    total: Any = Value(0)
    for name in columns:
        total += Coalesce(Length(Cast(name, TextField())), 0)
    return total  # type: ignore[no-any-return]
