"""Cut a list of traces into pages that are small both in number and in stored text."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from operator import itemgetter
from typing import Any

from django.db.models import Expression, QuerySet, TextField, Value
from django.db.models.functions import Cast, Coalesce, Length

from annotate.formats.batching import bounded_batches
from annotate.jobs.lifecycle import in_batches
from annotate.models import Annotation, Sighting, Suggestion, Trace

PAGE = 200
# Decoded JSON takes up to about twenty times the memory of its text.
PAGE_CHARACTERS = 2_000_000
_MEASURED_AT_ONCE = 2000

_OF_TRACE = (
    "problem__text",
    "problem__answer",
    "problem__reference_solution",
    "text__raw_steps",
    "text__separators",
    "text__final_answer",
    "text__references",
)
ANNOTATION_TEXTS = ("notes", "checks", "comment", "origin", "references")


def pages_of(ids: Sequence[int], *, with_suggestions: bool = False) -> Iterator[list[int]]:
    """Keep the order of `ids`. A trace that is larger than a page ends its page."""
    for some in in_batches(ids, _MEASURED_AT_ONCE):
        sizes = stored_sizes(some, with_suggestions=with_suggestions)
        yield from bounded_batches(some, sizes.__getitem__, PAGE, PAGE_CHARACTERS)


def stored_sizes(ids: Collection[int], *, with_suggestions: bool = False) -> Counter[int]:
    """Return the characters that loading each trace would read. The database counts them."""
    lowest, highest = min(ids, default=0), max(ids, default=0)
    # Django is slow to prepare a long list, and a few traces more do no harm.
    lookup, among = ("range", (lowest, highest)) if highest - lowest < 2 * len(ids) else ("in", ids)
    tables: list[tuple[Any, str, Sequence[str]]] = [
        (Trace, "pk", _OF_TRACE),
        (Sighting, "trace__pk", ("meta", "record_id")),
        (Annotation, "trace__pk", ANNOTATION_TEXTS),
    ]
    if with_suggestions:
        tables.append((Suggestion, "trace__pk", ("raw_evidence", "transcripts", "run__settings")))
    queries = [
        table.objects.filter(**{f"{key}__{lookup}": among}).values_list(key, length_of(*texts))
        for table, key, texts in tables
    ]
    sizes = Counter[int]()
    for pk, size in queries[0].union(*queries[1:], all=True):
        sizes[pk] += size
    return sizes


def row_pages(
    rows: QuerySet[Any], columns: Sequence[str], texts: Sequence[str]
) -> Iterator[list[dict[str, Any]]]:
    """Yield the `columns` of any rows, by id, in pages that are bounded by their `texts`."""
    rows, last = rows.order_by("pk"), 0
    sizes = rows.values_list("pk", length_of(*texts))
    while some := list(sizes.filter(pk__gt=last)[:_MEASURED_AT_ONCE]):
        for page in bounded_batches(some, itemgetter(1), PAGE, PAGE_CHARACTERS):
            yield list(rows.filter(pk__gt=last, pk__lte=page[-1][0]).values(*columns))
            last = page[-1][0]


def bounded_by_traces(pages: Iterable[list[dict[str, Any]]]) -> Iterator[list[dict[str, Any]]]:
    """Cut pages of rows again, so that the traces which a page names can be loaded together."""
    for page in pages:
        sizes = stored_sizes({row["trace_id"] for row in page})
        sized = ((row, sizes[row["trace_id"]]) for row in page)
        for part in bounded_batches(sized, itemgetter(1), PAGE, PAGE_CHARACTERS):
            yield [row for row, _ in part]


def length_of(*columns: str) -> Expression:
    total: Any = Value(0)
    for name in columns:
        total += Coalesce(Length(Cast(name, TextField())), 0)
    return total  # type: ignore[no-any-return]
