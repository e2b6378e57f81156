"""The native format, `traces`. Its export loses nothing and imports again."""

from typing import Any, get_args

from msgspec import Struct

from annotate.errors import InvalidError
from annotate.formats.decoding import convert
from annotate.formats.limits import MAX_LINES_TO_SPLIT, MAX_STEPS, TOO_MANY_STEPS
from annotate.formats.protocol import Context
from annotate.formats.records import (
    Json,
    References,
    SightingRecord,
    Split,
    Step,
    StepKind,
    TraceRecord,
)
from annotate.formats.splitting import SplitRule, split_response
from annotate.formats.tables.columns import KNOWN_NAMES, leaves_a_guess
from annotate.formats.trace_entries import (
    accepted_from,
    annotation_from,
    gold_from,
    is_gold_key,
    read_each,
    suggestion_from,
)
from inference.grading import Verdict
from training.examples import SPLIT_NAMES

VERSION = 1


class _Step(Struct, forbid_unknown_fields=True):
    text: str
    kind: StepKind | None = None
    alternatives: tuple[str, ...] | None = None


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
    seen: list[SightingRecord] | None = None
    annotations: list[Json] | None = None
    history: list[Json] | None = None
    suggestions: list[Json] | None = None


FIELDS = frozenset(_Record.__struct_fields__)
_STEP_FIELDS = frozenset(_Step.__struct_fields__)
_OUTCOMES = get_args(Verdict)
_DERIVED_FIELDS = frozenset({"version", "trace_id", "label", "outcome", "archived", "accepted"})
_LISTS_OF_OBJECTS = frozenset({"seen", "annotations", "history", "suggestions"})
_OTHER_SHAPES = {"split": str, "meta": dict, "separators": list, "label_source": str}


def claims(fields: Json) -> bool:
    """Leave to the reader `table` whatever needs a guess."""
    if "problem" not in fields:
        return False
    if is_export(fields) or is_gold_key(fields.get("gold")):
        return True
    if leaves_a_guess(tuple(fields)) or isinstance(fields.get("answer"), list | dict | bool):
        return False
    if (steps := fields.get("steps")) is not None:
        return isinstance(steps, list) and are_our_steps(steps)
    if (response := fields.get("response")) is not None:
        return isinstance(response, str)
    return not any(may_be_a_trace(name, value) for name, value in fields.items())


def is_surely_ours(fields: Json) -> bool:
    """A short cut past the other readers' `claims`, which would slow an import by a third."""
    if not fields.keys() <= FIELDS:
        return is_export(fields) and "problem" in fields
    steps, answer, passes = fields.get("steps"), fields.get("answer", ""), fields.get("annotations")
    if not (isinstance(steps, list) and are_our_steps(steps) and "problem" in fields):
        return False
    is_plain_answer = isinstance(answer, str) and "\n" not in answer
    first = passes[0] if isinstance(passes, list) and passes else None
    return is_plain_answer and (not isinstance(first, dict) or "ratings" in first)


def are_our_steps(steps: list[Any]) -> bool:
    return not steps or not isinstance(steps[0], dict) or steps[0].keys() <= _STEP_FIELDS


def may_be_a_trace(name: str, value: Any) -> bool:
    """Say whether a field of an unknown name holds something like sentences."""
    if name in FIELDS or name in KNOWN_NAMES:
        return False
    text = value[0] if isinstance(value, list) and value else value
    return isinstance(text, str) and len(text[:200].split()) > 3


def has_our_shape(name: str, value: Any) -> bool:
    if name in _LISTS_OF_OBJECTS:
        return isinstance(value, list) and all(isinstance(entry, dict) for entry in value)
    return isinstance(value, _OTHER_SHAPES.get(name, ()))


def as_text(answer: str | float | None) -> str | None:
    """A spreadsheet or a data frame turns the answer 18 into 18.0."""
    if isinstance(answer, float) and answer.is_integer() and abs(answer) < 2**53:
        answer = int(answer)
    return None if answer is None else str(answer)


def read(fields: Json, context: Context) -> list[TraceRecord]:
    return [trace_from(fields, context)]


def trace_from(fields: Json, context: Context) -> TraceRecord:
    if isinstance(listed := fields.get("steps"), list) and len(listed) > MAX_STEPS:
        raise InvalidError(TOO_MANY_STEPS)
    if isinstance(listed, str):
        raise InvalidError("`steps` is text, not a list. To have it split, map response=steps.")
    record = convert(fields, _Record)
    steps, separators = _steps(record, context.splitting)
    if gold := gold_from(fields.get("gold"), steps):
        fields = {name: value for name, value in fields.items() if name != "gold"}
    return TraceRecord(
        problem=record.problem,
        steps=steps,
        separators=separators,
        references=References(as_text(record.answer), record.reference_solution),
        final_answer=as_text(record.final_answer),
        split=_split(record),
        seen=record.seen or [SightingRecord(record.id, _meta(record, fields))],
        annotations=read_each("annotations", record.annotations, steps, annotation_from),
        history=read_each("history", record.history, steps, annotation_from),
        suggestions=read_each("suggestions", record.suggestions, steps, suggestion_from),
        outcome=_outcome(fields),
        is_archived=fields.get("archived") is True and is_export(fields),
        gold=gold,
        accepted=accepted_from(fields.get("accepted"), steps) if is_export(fields) else None,
        warnings=_warnings(record, fields),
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


def is_export(fields: Json) -> bool:
    return "trace_id" in fields and isinstance(fields.get("version"), int)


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
        steps = [
            Step(s, "reasoning")
            if isinstance(s, str)
            else Step(s.text, s.kind or "reasoning", s.alternatives or ())
            for s in record.steps
        ]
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
    if record.steps and record.response is not None:
        unplaced["response"] = record.response
    if record.split is not None and _split(record) is None:
        unplaced["split"] = record.split
    return unplaced | (record.meta or {})
