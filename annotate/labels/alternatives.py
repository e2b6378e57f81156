"""The other texts that people rated or wrote for a step, each as a trace that ends on it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from annotate.formats.prm800k.origin import origin_of
from annotate.formats.records import Alternative, AnnotationRecord, Label, Step, TraceRecord
from annotate.labels import resolving


def borne_out(annotations: Sequence[AnnotationRecord]) -> list[AnnotationRecord]:
    """Those that the label comes from, and those that a ruling bore out, with their notes."""
    ruling, said = resolving.ruling_in(annotations), resolving.opinions(annotations)
    if ruling:
        said = [ruling, *(each for each in said if not resolving.is_overruled(each, ruling))]
    return [each for each in said if each.finish != "bad_problem"]


def alternatives_of(trace: TraceRecord) -> Iterator[TraceRecord]:
    """Each has the steps before it, with their ratings. A tie or a flag leaves it out."""
    if not any(note.alternatives for each in trace.annotations for note in each.notes):
        return
    said, steps = list(map(_as_vote, trace.annotations)), trace.steps or []
    label = trace.label if trace.label_source in ("human", "assisted") else resolving.resolve(said)
    if label is None and resolving.is_bad_problem(said):
        return
    votes: dict[tuple[int, str], list[Alternative]] = defaultdict(list)
    for note in (note for each in borne_out(said) for note in each.notes):
        for other in note.alternatives:
            votes[note.step - 1, other.text].append(other)
    is_assisted = any(each.suggested_by for each in borne_out(said))
    label = label or Label([None] * len(steps), "assisted" if is_assisted else "human")
    for (at, text), cast in votes.items():
        own = steps[at] if at < len(steps) else Step("", "reasoning")
        rating = resolving.majority(
            [1 if each.source == "human" and each.rating is None else each.rating for each in cast]
        )
        is_other = own.takes_rating and text.strip() not in ("", own.text.strip())
        if is_other and rating is not None and not any(each.flagged for each in cast):
            marks = label.marks and [*label.marks[:at], None]
            yield TraceRecord(
                trace.problem,
                [*steps[:at], Step(text, own.kind)],
                split=trace.split,
                label=Label([*label.ratings[:at], rating], label.source, marks),
            )


def _as_vote(annotation: AnnotationRecord) -> AnnotationRecord:
    """In PRM800K's first phase, one who gave up on a solution had still rated its steps."""
    origin = origin_of(annotation) if annotation.finish == "give_up" else None
    return replace(annotation, finish="partial") if origin and origin.phase == 1 else annotation
