"""`critiques`: chats that teach a model to judge, in the form that our own judge is asked for."""

from collections import Counter
from collections.abc import Iterator
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta

from annotate.exports.context import ExportContext
from annotate.exports.exporter import Exporter
from annotate.exports.training_data.common import correction_in, counted_annotations, texts_of
from annotate.formats.ratings import first_unrated
from annotate.formats.records import AnnotationRecord, Json, Label, StepNote, TraceRecord
from annotate.projects.settings import guidelines_of
from annotate.traces.search import differ
from inference.labellers import judge
from inference.labellers.judge import read_verdicts
from inference.labellers.protocol import RATING_NAMES, LabellerTrace

_DISAGREEING = "judge's replies left out, as they differ from people or cannot be read"
_OUTVOTED = "people's critiques left out, as they differ from the label"


class Critique(NamedTuple):
    asked: str
    reply: str
    origin: str
    has_error: bool
    trace: TraceRecord


class Critiques(Exporter):
    title = "Critiques"
    description = (
        "For training a judge, on people's comments and on its own reasoning where they agreed."
    )
    handled_remarks = ("comment", "error_kind", "alternatives")

    balance: Annotated[bool, Meta(description="keep as many rows with an error as without")] = False

    def rows(self, context: ExportContext) -> Iterator[Json]:
        critiques = _critiques(context, context.write_options.losses)
        for each in _balanced(critiques, context) if self.balance else critiques:
            turns = (("user", each.asked), ("assistant", each.reply))
            row = {
                "messages": [{"role": role, "content": content} for role, content in turns],
                "origin": each.origin,
                "has_error": each.has_error,
            }
            yield context.row(row, each.trace.label_source, each.trace)


def _balanced(critiques: Iterator[Critique], context: ExportContext) -> Iterator[Critique]:
    """Count first. Then thin the larger side evenly, since files are often sorted."""
    totals = Counter(each.has_error for each in _critiques(context, Counter()))
    wanted, seen = min(totals[True], totals[False]), Counter[bool]()
    for each in critiques:
        before, total = seen[each.has_error], totals[each.has_error]
        seen[each.has_error] += 1
        if before < total and (before + 1) * wanted // total > before * wanted // total:
            yield each
        else:
            context.count_dropped("rows left out for balance")


def _critiques(context: ExportContext, losses: Counter[str]) -> Iterator[Critique]:
    own = judge.Settings(
        prompt=context.project.judge_prompt or judge.DEFAULT_PROMPT,
        guidelines=guidelines_of(context.project) or judge.DEFAULT_GUIDELINES,
    )
    for trace, label in context.labelled(with_suggestions=True):
        is_settled = first_unrated(label.ratings, trace.steps or [], "first_error") is None
        if label.source != "machine" and is_settled:
            yield from _by_judges(trace, label, own, losses)
        for annotation in counted_annotations(trace):
            if not differ(label, annotation.ratings):
                yield from _by_person(trace, annotation, own)
            elif annotation.comment or any(map(_remark, annotation.notes)):
                losses[_OUTVOTED] += 1


def _by_judges(
    trace: TraceRecord, label: Label, own: judge.Settings, losses: Counter[str]
) -> Iterator[Critique]:
    """As in ThinkPRM, a reply is kept only if it matches people on every step that they rated."""
    shown = _shown(trace, len(label.ratings))
    for suggestion in (each for each in trace.suggestions if each.method == "judge"):
        try:
            settings = msgspec.convert(suggestion.settings, judge.Settings)
        except msgspec.ValidationError:  # an imported run's settings may be anything
            settings = own
        whole = (each.text for each in suggestion.transcripts or () if each.verdict != "cut off")
        for reply in dict.fromkeys(whole):
            verdicts = read_verdicts(reply, shown.positions) or {}
            ratings = shown.by_step({number: each.rating for number, each in verdicts.items()})
            if verdicts and not differ(label, ratings):
                yield Critique(
                    judge.prompt_for(shown, settings), reply, "judge", -1 in ratings, trace
                )
            else:
                losses[_DISAGREEING] += 1


def _by_person(
    trace: TraceRecord, annotation: AnnotationRecord, settings: judge.Settings
) -> Iterator[Critique]:
    """The trace is shown only as far as the person rated it."""
    steps = trace.steps or []
    length = (first_unrated(annotation.ratings, steps, "every_step") or len(steps) + 1) - 1
    shown, ratings = _shown(trace, length), annotation.ratings[:length]
    remarks = [_remark(note) for note in annotation.notes if note.step <= length]
    reasoning = "\n\n".join(filter(None, [*remarks, annotation.comment.strip()]))
    if reasoning and shown.positions:
        lines = (f"Step {n}: {RATING_NAMES[r]}" for n, r in enumerate(ratings, 1) if r is not None)
        reply = "\n".join([f"{reasoning}\n\nVerdicts:", *lines])
        yield Critique(judge.prompt_for(shown, settings), reply, "people", -1 in ratings, trace)


def _remark(note: StepNote) -> str:
    correction = correction_in([note])
    parts = [note.comment.strip(), f"It should read: {correction}" if correction else ""]
    kind = f" ({note.error_kind})" if note.error_kind else ""
    return f"On step {note.step}{kind}: " + "\n".join(filter(None, parts)) if any(parts) else ""


def _shown(trace: TraceRecord, length: int) -> LabellerTrace:
    rateable = [step.takes_rating for step in trace.steps or ()]
    return LabellerTrace(
        trace.problem, texts_of(trace)[:length], rateable[:length], trace.references.answer
    )
