"""Records that hold no trace, but name a stored one and give it labels or an outcome.

The importer finds the trace. Its steps then say how the record's lists are to be read.
"""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from annotate.errors import InvalidError
from annotate.formats import native_format
from annotate.formats.flat_steps import SOURCE_FIELD
from annotate.formats.json_values import convert
from annotate.formats.limits import MAX_STEPS
from annotate.formats.logs.readers import LOG_READERS
from annotate.formats.protocol import LabelledBy, ReadContext
from annotate.formats.records import Json, Step, TraceRecord
from annotate.formats.registry import READERS
from annotate.formats.stated_outcomes import state_outcomes
from annotate.formats.tables import labels
from annotate.formats.tables.cells import typed
from annotate.formats.tables.columns import (
    FIRST_ERROR_BASES,
    NAMES,
    REASON_NAMES,
    RECORD_NAMES,
    REPLY_NAMES,
    TWO_VALUED,
)
from annotate.formats.translation import (
    FIRST_ERROR_ONLY,
    UNKNOWN_AUTHOR,
    labelled_by,
    name_source,
    unpacked,
)
from annotate.formats.unread import unread_warnings

NAME = "attachments"
NO_PROJECT = (
    "The record holds labels but no trace. Import it into the project that has its trace, "
    "and use that project's export."
)

_LISTS = ("suggestions", "annotations")
_LABELS = NAMES["ratings"].union(_LISTS, FIRST_ERROR_BASES, ("scores", TWO_VALUED))
_TEXTS = RECORD_NAMES.union(NAMES["steps"], REPLY_NAMES)
# Formats that hold their trace further inside.
_NESTED = ("label_studio", "lm_eval", *LOG_READERS)
_UNNAMED_SOURCE = "imported"
_ONLY_RATEABLE = "A list was read as one entry for each step that takes a rating."
_BY_ROW = {"rating": "ratings", "score": "scores"} | dict.fromkeys(REASON_NAMES, "reasons")


def matches(fields: Json, context: ReadContext) -> bool:
    if context.format == NAME:
        return True
    if context.format not in (None, "traces") or any(map(fields.get, _TEXTS.intersection(fields))):
        return False
    if _LABELS.isdisjoint(fields) and "outcome" not in fields and "outcome" not in context.mapping:
        return False
    return not any(READERS[name].matches(fields) for name in _NESTED)


def read(fields: Json, stored: TraceRecord, context: ReadContext) -> TraceRecord:
    """Return the `stored` trace's text with the record's labels, checked like any others."""
    fields, steps = unpacked(fields, *_LISTS, "scores", "step_labels"), stored.steps or []
    trace = TraceRecord(stored.problem, steps, stored.references, format=NAME)
    given = {name: fields.get(name) or [] for name in _LISTS}
    entries = convert(
        {name: [each] if isinstance(each, dict) else each for name, each in given.items()},
        dict[str, list[Json]],
    )
    if own := _own_entry(fields, steps, context, trace.warnings):
        entries["annotations" if "annotator" in own else "suggestions"].append(own)
    for name, listed in entries.items():
        for index, entry in enumerate(listed):
            try:
                fitted = _fitted(entry, steps, trace.warnings)
                if name == "annotations":
                    trace.annotations.append(native_format.read_annotation(fitted, steps))
                else:
                    trace.suggestions.append(native_format.read_suggestion(fitted, steps, context))
            except InvalidError as error:
                place = "" if entry is own else f"{name}[{index}]: "
                raise InvalidError(f"{place}{error}") from None
    name_source(trace, context.source)
    state_outcomes([trace], fields, context)
    if not (trace.annotations or trace.suggestions or trace.stated_outcome):
        trace.warnings.append("The record has no labels, so it added nothing.")
    trace.warnings = list(dict.fromkeys(trace.warnings + unread_warnings(fields, [trace])))
    return trace


def fields_of_rows(rows: Sequence[dict[str, str]]) -> Json:
    """Return one record for the rows of a trace that has a row a step."""
    by_step: Json = {}
    for row in map(typed, rows):
        step = row["step"]
        if type(step) is not int or not 1 <= step <= MAX_STEPS:
            raise InvalidError(f"The step is “{str(step or '')[:20]}”. Steps count from 1.")
        for column in _BY_ROW.keys() & row.keys():
            values = by_step.setdefault(_BY_ROW[column], {})
            if values.setdefault(step, row[column]) != row[column]:
                raise InvalidError(f"Two rows give step {step} different values of `{column}`.")
    first = {name: value for name, value in typed(rows[0]).items() if name not in _BY_ROW}
    return first | {name: _ByStep(values) for name, values in by_step.items()}


class _ByStep(dict[int, Any]):
    """Values by the number of their step, from 1."""


def _own_entry(
    fields: Json, steps: list[Step], context: ReadContext, warnings: list[str]
) -> Json | None:
    """Return the labels that stand in the record itself, as an annotation or a suggestion."""
    fields = dict(fields)
    by_message = isinstance(fields.get("step_labels"), dict)
    entry: Json = {}
    keyed = fields.get("step_labels") if by_message else fields.get("ratings")
    if isinstance(keyed, dict):
        entry["ratings"] = keyed
    elif found := labels.take_labels(fields, warnings, context):
        entry["ratings"] = found.of(steps, were_split=False)
        entry |= FIRST_ERROR_ONLY if found.ratings is None else {}
    if (scores := fields.get("scores")) is not None:
        entry["scores"] = scores if isinstance(scores, dict) else _numbers(scores)
    entry = {name: value for name, value in entry.items() if _has_any(value)}
    if not entry.keys() & {"ratings", "scores"}:
        return None
    author = next(filter(None, (fields.get(name) for name in sorted(NAMES["annotator"]))), None)
    source = fields.get("source") or context.source
    # A judge's file names the judge as its annotator.
    is_named_person = author and not (source or by_message)
    usual: LabelledBy | None = "machine" if source else "people" if is_named_person else None
    said = labelled_by(fields, context)
    if "scores" not in entry and (said or usual) == "people":
        warnings += [] if said else [labels.TAKEN_FOR_PEOPLE]
        name = str(author or native_format.UNNAMED_ANNOTATOR)
        entry |= {"suggested_by": [name]} if fields.get(SOURCE_FIELD) == "assisted" else {}
        return entry | {"annotator": name} | _only(fields, "comment", "finish")
    warnings += [] if said or usual or "scores" in entry else [UNKNOWN_AUTHOR]
    entry |= _only(fields, "kind", *REASON_NAMES)
    return entry | {"source": str(source or author or _UNNAMED_SOURCE)}


def _only(fields: Json, *names: str) -> Json:
    return {name: fields[name] for name in names if fields.get(name) is not None}


def _has_any(values: Any) -> bool:
    listed = values.values() if isinstance(values, dict) else values
    return any(each is not None for each in listed)


def _numbers(scores: Any) -> list[Any]:
    """A cell may hold `0.9, 0.2` with no brackets, or `0,9; 0,2` with decimal commas."""
    if not isinstance(scores, str):
        return scores if isinstance(scores, list) else [scores]
    parts = re.split(r"[;|]" if re.search(r"[;|]", scores) else r"\s*,\s*|\s+", scores.strip())
    return [part.strip().replace(",", ".") or None for part in parts]


def _fitted(entry: Json, steps: list[Step], warnings: list[str]) -> Json:
    """Return the entry with one rating, score and reason for each of the trace's steps."""
    entry = dict(entry)
    if isinstance(ratings := entry.get("ratings"), dict):
        entry["ratings"] = [*map(labels.rating_of, _placed("ratings", ratings, steps))]
    elif isinstance(ratings, list):
        ends_early = entry.get("finish") not in (None, "complete") or ratings[-1:] in ([-1], ["-1"])
        entry["ratings"] = _spread("ratings", ratings, steps, warnings, may_end_early=ends_early)
    if isinstance(scores := entry.get("scores"), dict):
        placed = _placed("scores", scores, steps)
        entry["scores"] = [s.replace(",", ".") if isinstance(s, str) else s for s in placed]
    elif isinstance(scores, list):
        entry["scores"] = _spread("scores", scores, steps, warnings, may_end_early=False)
    if "annotator" not in entry and (evidence := native_format.evidence_in(entry)):
        if isinstance(notes := evidence.get("notes"), dict):
            evidence["notes"] = _placed("reasons", notes, steps)
        elif isinstance(notes, list) and notes:
            is_as_rated = isinstance(ratings, list) and len(notes) == len(ratings)
            evidence["notes"] = _spread("reasons", notes, steps, [], may_end_early=is_as_rated)
        entry = {k: v for k, v in entry.items() if k not in REASON_NAMES} | {"evidence": evidence}
    return entry


def _spread(
    name: str, values: list[Any], steps: list[Step], warnings: list[str], *, may_end_early: bool
) -> list[Any]:
    """A list has an entry for each step, or for each step that takes a rating.

    One of another length is more likely for another trace than cut short, so it is refused.
    """
    if len(values) == len(steps):
        return values
    rateable = [index for index, step in enumerate(steps) if step.takes_rating]
    skips_context = any(
        value is not None and not step.takes_rating
        for value, step in zip(values, steps, strict=False)
    )
    places = rateable if skips_context else range(len(steps))
    if len(values) > len(places) or not (may_end_early or len(values) > _last(places, rateable)):
        some = "" if len(rateable) == len(steps) else f", of which {len(rateable)} take a rating"
        raise InvalidError(
            f"There are {len(values)} {name} for {len(steps)} steps{some}. "
            "Give one for each, with null where there is none."
        )
    warnings += [_ONLY_RATEABLE] if skips_context else []
    at = dict(zip(places, values, strict=False))
    return [at.get(index) for index in range(len(steps))]


def _last(places: Sequence[int], rateable: list[int]) -> int:
    """Return the index in a list of the last step that takes a rating."""
    return places.index(rateable[-1]) if rateable else -1


def _placed(name: str, values: dict[Any, Any], steps: list[Step]) -> list[Any]:
    """Return a list of values that are keyed by step, or by the index of a chat's message."""
    if isinstance(values, _ByStep):
        if (last := max(values)) > len(steps):
            raise InvalidError(f"A row is for step {last}, but the trace has {len(steps)} steps.")
        return [values.get(number) for number in range(1, len(steps) + 1)]
    keyed = convert({name: values}, dict[str, dict[int, Any]])[name]
    # Parquet gives each row every key that any row has.
    keys = sorted(key for key, value in keyed.items() if value is not None)
    at = dict(zip(_steps_of_messages(name, keys, steps), keys, strict=True))
    return [keyed[at[index]] if index in at else None for index in range(len(steps))]


def _steps_of_messages(name: str, keys: list[int], steps: list[Step]) -> list[int]:
    """A stored trace does not keep its messages' indices, so the keys must fit in just one way."""
    rateable = [index for index, step in enumerate(steps) if step.takes_rating]
    # One message can hold several results, each of which became a step.
    if len(keys) == len(rateable) and all(
        min(2, after - before) <= later - earlier <= after - before
        for (earlier, later), (before, after) in zip(
            pairwise(keys), pairwise(rateable), strict=True
        )
    ):
        return rateable
    # The first turn is no step if it became the problem.
    shifted = ([key - shift for key in keys] for shift in (0, 1))
    fitting = [each for each in shifted if set(each) <= set(rateable)]
    if len(fitting) == 1 or not keys:
        return fitting[0]
    raise InvalidError(
        f"The {name} are for messages {', '.join(map(str, keys[:20]))}, which do not tell which "
        f"of the trace's {len(rateable)} steps that take a rating are meant. Give them as a list."
    )
