"""Write an annotation as a PRM800K line. An imported line comes out as it went in."""

from msgspec.structs import replace

from annotate.formats.flat_steps import LOST_MARKS, SOURCE_FIELD
from annotate.formats.prm800k.origin import HUMAN, Origin, apply, origin_of
from annotate.formats.protocol import WriteOptions
from annotate.formats.ratings import lasting_error, marks_in, ratings_to_learn
from annotate.formats.records import (
    CONTEXT_KINDS,
    Alternative,
    AnnotationRecord,
    Json,
    Label,
    StepNote,
    TraceRecord,
    dropped_remarks,
)
from inference.final_answer import final_answer

_NO_NOTE = StepNote(1)
_SCREENING_ROUND = -1


def write(trace: TraceRecord, annotation: AnnotationRecord, options: WriteOptions) -> Json:
    """Return the line for one annotation: phase 2, unless it came from a phase 1 line."""
    _count_losses(trace, annotation, options)
    label = Label(
        annotation.ratings,
        "assisted" if annotation.suggested_by else "human",
        marks_in(annotation.notes, len(annotation.ratings)),
    )
    ratings = ratings_to_learn(label, forgive_corrected=options.forgive_corrected)
    origin = origin_of(annotation)
    if origin is None:
        options.count_dropped(
            "partial annotations written as give_up", annotation.finish == "partial"
        )
        # An imported line keeps its own answer, so it never depends on our answer finder.
        origin, trace = _phase_two(trace), _with_final_answer(trace)
    line = build(trace, replace(annotation, ratings=ratings), origin)
    _count_unlisted(annotation, len(line["label"]["steps"]), options)
    for difference in origin.differences:
        apply(difference, line)
    if annotation.purpose in ("practice", "screening") and not origin.screening:
        line |= {"generation": _SCREENING_ROUND, "is_initial_screening_question": True}
    elif (trace.gold or annotation.purpose == "gold") and not origin.screening:
        line["is_quality_control_question"] = True
    return line | {SOURCE_FIELD: label.source} if options.names_source else line


def build(trace: TraceRecord, annotation: AnnotationRecord, origin: Origin) -> Json:
    made_at = annotation.timestamp
    return {
        "labeler": annotation.annotator,
        "timestamp": made_at and made_at.replace(tzinfo=None).isoformat(timespec="microseconds"),
        "generation": origin.generation,
        "is_quality_control_question": origin.quality_control,
        "is_initial_screening_question": origin.screening,
        "question": _question(trace, annotation, origin),
        "label": {
            "steps": _steps(trace, annotation, origin),
            "total_time": annotation.active_ms or 0,
            "finish_reason": _finish_reason(annotation),
        },
    }


def _count_losses(trace: TraceRecord, annotation: AnnotationRecord, options: WriteOptions) -> None:
    for what, count in dropped_remarks([annotation], ("alternatives", "flagged")).items():
        options.count_dropped(what, count)
    for note in annotation.notes:
        options.count_dropped(LOST_MARKS, note.mark is not None)
    context = [step for step in trace.steps or () if step.kind in CONTEXT_KINDS]
    options.count_dropped("context steps written as unrated steps", len(context))


def _count_unlisted(annotation: AnnotationRecord, listed: int, options: WriteOptions) -> None:
    """A line ends at its error, and has room for one correction a step."""
    for note in annotation.notes:
        written = sum(other.source == "human" for other in note.alternatives)
        lost = len(note.alternatives) if note.step > listed else max(0, written - 1)
        options.count_dropped("corrections and alternatives left out", lost)
        options.count_dropped("flags on steps left out", note.flagged and note.step > listed)


def _phase_two(trace: TraceRecord) -> Origin:
    meta = trace.seen[0].meta if trace.seen else {}
    generation, score = meta.get("generation"), meta.get("verifier_score")
    return Origin(
        phase=2,
        generation=generation if type(generation) is int else 0,
        verifier_score=score if isinstance(score, float) else None,
    )


def _with_final_answer(trace: TraceRecord) -> TraceRecord:
    if trace.final_answer is not None or not trace.steps:
        return trace
    return replace(trace, final_answer=final_answer(trace.steps[-1].text))


def _question(trace: TraceRecord, annotation: AnnotationRecord, origin: Origin) -> Json:
    references = annotation.references or trace.references
    if origin.phase == 1:
        return {"problem": trace.problem, "ground_truth_answer": references.answer}
    return {
        "problem": trace.problem,
        "ground_truth_solution": references.reference_solution,
        "ground_truth_answer": references.answer,
        "pre_generated_steps": [step.text for step in trace.steps or ()],
        "pre_generated_answer": trace.final_answer,
        "pre_generated_verifier_score": origin.verifier_score,
    }


def _finish_reason(annotation: AnnotationRecord) -> str:
    if annotation.finish == "complete":
        marks = marks_in(annotation.notes, len(annotation.ratings))
        return "found_error" if lasting_error(annotation.ratings, marks) else "solution"
    return "bad_problem" if annotation.finish == "bad_problem" else "give_up"


def _steps(trace: TraceRecord, annotation: AnnotationRecord, origin: Origin) -> list[Json]:
    steps, ratings = trace.steps or [], annotation.ratings
    notes = {note.step: note for note in annotation.notes}
    last_rated = len(ratings)
    while last_rated and ratings[last_rated - 1] is None:
        last_rated -= 1
    listed = max(len(origin.own), last_rated)
    # Readers take the last step for the error, so notes on steps after it are not listed.
    if notes and not (last_rated and ratings[last_rated - 1] == -1):
        listed = max([listed, *(n.step for n in annotation.notes if n.flagged or n.alternatives)])
    # Phase 2 writes null, not false, on a solution's own steps.
    unflagged = False if origin.phase == 1 else None
    entries: list[Json] = []
    for index, own in enumerate(origin.own + [0] * (listed - len(origin.own))):
        note = notes.get(index + 1, _NO_NOTE)
        entry: Json = {"completions": [], "human_completion": None, "chosen_completion": None}
        if note.alternatives:
            _add_alternatives(entry, note)
        if own is not None and index < len(steps):
            text, rating = steps[index].text, ratings[index]
            if own == HUMAN:
                entry["human_completion"] = _human(Alternative(text, rating, note.flagged))
            else:
                completion = {"text": text, "rating": rating, "flagged": note.flagged or unflagged}
                entry["completions"].insert(own, completion)
                if rating != -1 or index < listed - 1:  # otherwise the labeller stopped here
                    entry["chosen_completion"] = own
        entries.append(entry)
    return entries


def _add_alternatives(entry: Json, note: StepNote) -> None:
    for other in note.alternatives:
        if other.source == "human":
            entry["human_completion"] = _human(other)
        else:
            completion = {"text": other.text, "rating": other.rating, "flagged": other.flagged}
            entry["completions"].append(completion)


def _human(step: Alternative) -> Json:
    return {"text": step.text, "rating": step.rating, "source": "human", "flagged": step.flagged}
