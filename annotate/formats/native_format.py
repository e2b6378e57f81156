"""The native format, `traces`. Its export loses nothing and imports again.

Every other reader translates its records to this format, so all checks of a trace are here.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, get_args

from msgspec import Struct

from annotate.errors import InvalidError
from annotate.formats.json_values import convert, in_utc, int_if_whole
from annotate.formats.limits import MAX_LINES_TO_SPLIT, MAX_STEPS, TOO_MANY_STEPS
from annotate.formats.prm800k.origin import origin_of
from annotate.formats.protocol import ReadContext
from annotate.formats.ratings import (
    check_checks,
    check_one_note_a_step,
    checked_key,
    checked_ratings,
    first_unrated,
)
from annotate.formats.records import (
    AcceptedLabel,
    AnnotationRecord,
    GoldKey,
    Json,
    References,
    SourceFields,
    Split,
    Step,
    StepKind,
    StepNote,
    SuggestionRecord,
    TraceRecord,
)
from annotate.formats.splitting import SplitRule, split_response
from annotate.formats.tables.columns import KNOWN_NAMES, REASON_NAMES, leaves_a_guess
from inference.grading.quick import Verdict
from inference.tool_calls import listed_tools
from training.splits import SPLIT_NAMES

T = TypeVar("T")

UNNAMED_ANNOTATOR = "imported"
_ANNOTATION_FIELDS = frozenset(AnnotationRecord.__struct_fields__)

VERSION = 1

_OUTCOMES = get_args(Verdict)
_DERIVED_FIELDS = frozenset({"version", "trace_id", "label", "outcome", "archived", "accepted"})
# Tool definitions are stored in `meta`. An export repeats them at the top.
_TOOLS = "tools"
_LISTS_OF_OBJECTS = frozenset({"seen", "annotations", "history", "suggestions"})
_PLAIN_SUGGESTION = frozenset({"source", "kind", "method", "model", "ratings", "scores"})
_EVIDENCE_NAMES = {"steps": "notes", "final": "summary"}
_OTHER_SHAPES = {"split": str, "meta": dict, "separators": list, "label_source": str}
_MAX_AGENT_NAME = 200


class _Step(Struct, forbid_unknown_fields=True):
    text: str
    kind: StepKind | None = None
    alternatives: tuple[str, ...] | None = None
    images: tuple[str, ...] | None = None
    agent: str | None = None

    def as_step(self) -> Step:
        agent = (self.agent or "").strip()[:_MAX_AGENT_NAME]
        kind = self.kind or "reasoning"
        return Step(self.text, kind, self.alternatives or (), self.images or (), agent)


class _Record(Struct):
    problem: str
    id: str | int | None = None
    steps: list[str | _Step] | None = None
    response: str | None = None
    separators: list[str] | None = None
    answer: str | int | float | None = None
    reference_solution: str | None = None
    final_answer: str | int | float | None = None
    split: str | None = None
    meta: Json | None = None
    seen: list[SourceFields] | None = None
    annotations: list[Json] | None = None
    history: list[Json] | None = None
    suggestions: list[Json] | None = None
    images: tuple[str, ...] | None = None


FIELDS = frozenset(_Record.__struct_fields__)
_STEP_FIELDS = frozenset(_Step.__struct_fields__)


def matches(fields: Json) -> bool:
    """Leave to the reader `table` whatever needs a guess."""
    if "problem" not in fields:
        return False
    if is_export(fields) or _is_gold_key(fields.get("gold")):
        return True
    if leaves_a_guess(tuple(fields)) or isinstance(fields.get("answer"), list | dict | bool):
        return False
    if (steps := fields.get("steps")) is not None:
        return isinstance(steps, list) and are_our_steps(steps)
    if (response := fields.get("response")) is not None:
        return isinstance(response, str)
    return not any(may_be_a_trace(name, value) for name, value in fields.items())


def is_surely_ours(fields: Json) -> bool:
    """A short cut past the other readers' `matches`, which would slow an import by a third."""
    if not fields.keys() <= FIELDS:
        return is_export(fields) and "problem" in fields
    steps, answer, passes = fields.get("steps"), fields.get("answer", ""), fields.get("annotations")
    if not (isinstance(steps, list) and are_our_steps(steps) and "problem" in fields):
        return False
    is_plain_answer = isinstance(answer, str) and "\n" not in answer
    first = passes[0] if isinstance(passes, list) and passes else None
    return is_plain_answer and (not isinstance(first, dict) or "ratings" in first)


def is_export(fields: Json) -> bool:
    return "trace_id" in fields and isinstance(fields.get("version"), int)


def are_our_steps(steps: list[Any]) -> bool:
    return not steps or not isinstance(steps[0], dict) or steps[0].keys() <= _STEP_FIELDS


def may_be_a_trace(name: str, value: Any) -> bool:
    """Say whether a field of an unknown name holds something like sentences."""
    if name in FIELDS or name in KNOWN_NAMES:
        return False
    text = value[0] if isinstance(value, list) and value else value
    return isinstance(text, str) and len(text[:200].split()) > 3


def with_loose_text(fields: Json) -> Json:
    """Return those of our own fields that can hold more than is read from them."""
    loose = {}
    if any(not each.keys() <= _PLAIN_SUGGESTION for each in fields.get("suggestions") or ()):
        loose["suggestions"] = fields["suggestions"]
    if "response" in fields:
        loose["response"] = fields["response"]
    return loose


def has_our_shape(name: str, value: Any) -> bool:
    if name in _LISTS_OF_OBJECTS:
        return isinstance(value, list) and all(isinstance(entry, dict) for entry in value)
    return isinstance(value, _OTHER_SHAPES.get(name, ()))


def as_text(answer: str | float | None) -> str | None:
    if isinstance(answer, float):
        answer = int_if_whole(answer)
    return None if answer is None else str(answer)


def read(fields: Json, context: ReadContext) -> list[TraceRecord]:
    return [trace_from(fields, context)]


def trace_from(fields: Json, context: ReadContext) -> TraceRecord:
    if isinstance(listed := fields.get("steps"), list) and len(listed) > MAX_STEPS:
        raise InvalidError(TOO_MANY_STEPS)
    if isinstance(listed, str):
        raise InvalidError("`steps` is text, not a list. To have it split, map response=steps.")
    if fields.get("problem", "") is None:  # an empty cell
        fields = fields | {"problem": ""}
    record = convert(fields, _Record)
    steps, separators = _steps(record, context.splitting)
    if gold := _gold(fields.get("gold"), steps):
        fields = {name: value for name, value in fields.items() if name != "gold"}
    return TraceRecord(
        problem=record.problem,
        steps=steps,
        separators=separators,
        references=References(as_text(record.answer), record.reference_solution),
        final_answer=as_text(record.final_answer),
        split=_split(record),
        seen=record.seen or [SourceFields(record.id, _meta(record, fields))],
        annotations=_read_each("annotations", record.annotations, steps, read_annotation),
        history=_read_each("history", record.history, steps, read_annotation),
        suggestions=_read_each(
            "suggestions", record.suggestions, steps, partial(read_suggestion, context=context)
        ),
        outcome=_outcome(fields),
        is_archived=fields.get("archived") is True and is_export(fields),
        gold=gold,
        accepted=_accepted(fields.get("accepted"), steps) if is_export(fields) else None,
        warnings=_warnings(record, fields),
        images=record.images or (),
    )


def write(trace: TraceRecord) -> Json:
    first = trace.seen[0]
    fields: Json = {
        "version": VERSION,
        "id": first.id,
        "trace_id": trace.trace_id,
        "problem": trace.problem,
        "answer": trace.references.answer,
        "reference_solution": trace.references.reference_solution,
        "split": trace.split,
        "steps": trace.steps,
        "outcome": trace.outcome,
        "label": trace.label,
        "annotations": trace.annotations,
        "history": trace.history,
        "suggestions": trace.suggestions,
        "meta": first.meta,
    }
    if trace.images:
        fields["images"] = trace.images
    if tools := listed_tools(first.meta):
        fields[_TOOLS] = tools
    if trace.is_archived:
        fields["archived"] = True
    if trace.gold:
        fields["gold"] = trace.gold
    if trace.accepted:
        fields["accepted"] = trace.accepted
    if trace.final_answer is not None:
        fields["final_answer"] = trace.final_answer
    if trace.separators is not None:
        fields["separators"] = trace.separators
    if len(trace.seen) > 1 or first.count > 1:
        fields["seen"] = trace.seen
    return fields


def _outcome(fields: Json) -> str | None:
    """In anyone else's file, `outcome` may mean anything."""
    outcome = fields.get("outcome")
    return outcome if outcome in _OUTCOMES and is_export(fields) else None


def _split(record: _Record) -> Split | None:
    return SPLIT_NAMES.get(record.split.strip().lower()) if record.split else None


def _warnings(record: _Record, fields: Json) -> list[str]:
    warnings = [
        f"`{name}` was kept in meta, not read as labels. Labels go in `annotations`."
        for name in ("ratings", "labels")
        if name in fields
    ]
    if record.split and _split(record) is None:
        warnings.append("`split` is not train, validation or test, so it was kept in meta.")
    return warnings


def _steps(record: _Record, rule: SplitRule) -> tuple[list[Step] | None, list[str] | None]:
    if record.steps is not None and (record.steps or not record.response):
        if record.separators is not None and len(record.separators) != len(record.steps) + 1:
            raise InvalidError("separators: Expected one more than there are steps.")
        steps = [Step(s, "reasoning") if isinstance(s, str) else s.as_step() for s in record.steps]
        return steps, record.separators
    if record.response is not None:
        if record.response.count("\n") > MAX_LINES_TO_SPLIT:
            raise InvalidError(f"The response has more than {MAX_LINES_TO_SPLIT:,} lines.")
        return split_response(record.response, rule)
    return None, None


def _meta(record: _Record, fields: Json) -> Json:
    """Keep whatever the record holds that has no other place."""
    if fields.keys() <= FIELDS and record.response is None and record.split is None:
        return dict(record.meta or {})
    version, is_ours = fields.get("version"), is_export(fields)
    if is_ours and fields["version"] > VERSION:
        raise InvalidError(f"A newer Steplabel wrote this (version {version}). Upgrade to read it.")
    placed = FIELDS | _DERIVED_FIELDS if is_ours else FIELDS
    unplaced = {name: value for name, value in fields.items() if name not in placed}
    if is_ours and listed_tools(record.meta or {}):
        unplaced.pop(_TOOLS, None)
    if record.steps and record.response is not None:
        unplaced["response"] = record.response
    if record.split is not None and _split(record) is None:
        unplaced["split"] = record.split
    return unplaced | (record.meta or {})


def _read_each(
    field: str,
    entries: list[Json] | None,
    steps: list[Step] | None,
    read_entry: Callable[[Json, list[Step]], T],
) -> list[T]:
    if not entries:
        return []
    if steps is None:
        raise InvalidError(f"The record has `{field}` but no steps.")
    results = []
    for index, entry in enumerate(entries):
        try:
            results.append(read_entry(entry, steps))
        except InvalidError as error:
            raise InvalidError(f"{field}[{index}]: {error}") from None
    return results


def read_annotation(entry: Json, steps: list[Step]) -> AnnotationRecord:
    entry = _without_nulls(entry, AnnotationRecord)
    if not isinstance(entry.get("ratings"), list):
        raise InvalidError("Expected `ratings`, a list with one entry a step.")
    ratings = checked_ratings([*map(_rating, entry["ratings"])], steps)
    finished = steps and first_unrated(ratings, steps, "first_error") is None
    name = entry.get("annotator", UNNAMED_ANNOTATOR)
    annotation = convert(
        {"finish": "complete" if finished else "partial"}
        | entry
        | {"ratings": ratings, "annotator": str(name) if type(name) is int else name},
        AnnotationRecord,
    )
    if annotation.notes:
        # One past the end is the step that someone gave up on.
        if any(note.step > len(steps) + 1 for note in annotation.notes):
            raise InvalidError(f"A note is on a step past the last, which is {len(steps)}.")
        check_one_note_a_step(annotation.notes)
        check_marks(annotation, steps)
    check_checks(annotation.checks, steps)
    # PRM800K has its own rule for what is finished. A damaged origin also fails here.
    if origin_of(annotation) is None and annotation.finish == "complete" and not finished:
        raise InvalidError("`finish` is complete, but a step before any error has no rating.")
    if annotation.purpose == "ruling" and annotation.finish not in ("complete", "bad_problem"):
        raise InvalidError("A ruling must be complete, or call the problem bad.")
    if not entry.keys() <= _ANNOTATION_FIELDS:
        unknown = {k: v for k, v in entry.items() if k not in _ANNOTATION_FIELDS}
        annotation.origin = annotation.origin | {"traces": unknown}
    annotation.superseded_at = in_utc(annotation.superseded_at)
    annotation.timestamp = in_utc(annotation.timestamp)
    return annotation


def _is_gold_key(entry: Any) -> bool:
    """In other people's files `gold` is as often the reference answer."""
    return isinstance(entry, dict) and "first_errors" in entry


def _gold(entry: Any, steps: list[Step] | None) -> GoldKey | None:
    if not _is_gold_key(entry):
        return None
    try:
        return checked_key(convert(_without_nulls(entry, GoldKey), GoldKey), steps or [])
    except InvalidError as error:
        raise InvalidError(f"gold: {error}") from None


def _accepted(entry: Any, steps: list[Step] | None) -> AcceptedLabel | None:
    if entry is None:
        return None
    try:
        accepted = convert(entry, AcceptedLabel)
        accepted.ratings = checked_ratings(accepted.ratings, steps or [])
        if not steps or first_unrated(accepted.ratings, steps, "first_error"):
            raise InvalidError("A step before any error has no rating.")
    except InvalidError as error:
        raise InvalidError(f"accepted: {error}") from None
    accepted.frozen_at = in_utc(accepted.frozen_at) or accepted.frozen_at
    return accepted


def check_marks(annotation: AnnotationRecord, steps: list[Step]) -> None:
    for note in annotation.notes:
        if note.mark and (note.step > len(steps) or not steps[note.step - 1].takes_rating):
            raise InvalidError(f"Step {note.step} takes no rating, and so no mark.")
        if note.mark == "corrected_later" and annotation.ratings[note.step - 1] != -1:
            raise InvalidError(f"Step {note.step} is marked corrected later, but is not rated -1.")


def _without_nulls(entry: Json, shape: type[Struct]) -> Json:
    """Parquet gives every entry of a list the fields that any of them has."""
    if None in entry.values():
        entry = {
            k: v for k, v in entry.items() if v is not None or k not in shape.__struct_fields__
        }
    if isinstance(notes := entry.get("notes"), list):
        tidied = [_without_nulls(n, StepNote) if isinstance(n, dict) else n for n in notes]
        return entry | {"notes": tidied}
    return entry


def evidence_in(entry: Json) -> Json | None:
    """Return a suggestion's reasons as its evidence: a text is about the trace, a list by step."""
    evidence: Json = {}
    for name in reversed(REASON_NAMES):
        if isinstance(given := entry.get(name), str):
            evidence["summary"] = given
        elif isinstance(given, dict) and not all(str(key).isdecimal() for key in given):
            ours = {_EVIDENCE_NAMES.get(k, str(k)): v for k, v in given.items() if v is not None}
            known = {key: ours[key] for key in ours.keys() & {"summary", "notes"}}
            evidence |= ours if name == "evidence" else known
        elif isinstance(given, list | dict) and given:
            evidence["notes"] = given
    return evidence or None


def read_suggestion(entry: Json, steps: list[Step], context: ReadContext) -> SuggestionRecord:
    entry = {"kind": "correctness"} | _without_nulls(entry, SuggestionRecord)
    if not entry.setdefault("source", context.source):
        raise InvalidError("It has no `source`. Name one there, or import with --source NAME.")
    if isinstance(entry.get("ratings"), list):
        entry["ratings"] = [_rating(value) for value in entry["ratings"]]
    if not entry.keys() <= _PLAIN_SUGGESTION and (evidence := evidence_in(entry)):
        entry["evidence"] = evidence
    suggestion = convert(entry, SuggestionRecord)
    if suggestion.ratings is None and suggestion.scores is None:
        raise InvalidError("Expected `ratings`, `scores` or both.")
    if suggestion.ratings is not None:
        suggestion.ratings = checked_ratings(suggestion.ratings, steps)
    if suggestion.scores is not None:
        _check_scores(suggestion.scores, suggestion.kind, steps)
    if (notes := suggestion.evidence and suggestion.evidence.notes) and len(notes) != len(steps):
        raise InvalidError(f"The evidence has {len(notes)} notes for {len(steps)} steps.")
    check_checks(suggestion.evidence.checks if suggestion.evidence else (), steps)
    return suggestion


def _check_scores(scores: list[float | None], kind: str, steps: list[Step]) -> None:
    if len(scores) != len(steps):
        raise InvalidError(f"There are {len(scores)} scores for {len(steps)} steps.")
    if kind == "correctness":
        for score in scores:
            if score and not 0.0 <= score <= 1.0:
                raise InvalidError("Scores of correctness lie from 0 to 1. For others set `kind`.")
    elif not all(map(math.isfinite, filter(None, scores))):
        raise InvalidError("A score is not a finite number.")


def _rating(value: Any) -> Any:
    """Data frames write 1 as 1.0 in a list that has a null; people write it as "1"."""
    if type(value) in (float, str) and value in (1, 0, -1, "1", "0", "-1"):
        return int(value)
    return value
