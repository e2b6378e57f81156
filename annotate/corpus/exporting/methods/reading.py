"""What these exports ask of a trace."""

from collections.abc import Iterable

from annotate import labels
from annotate.corpus.exporting.material import Material
from annotate.corpus.families import is_right
from annotate.formats.prm800k.origin import HUMAN, origin_of
from annotate.formats.ratings import ratings_to_learn
from annotate.formats.records import AnnotationRecord, Ratings, StepNote, TraceRecord
from inference.grading import Grader


def prompt_of(problem: str, steps: Iterable[str]) -> str:
    """It ends on a blank line, so that what follows begins a step."""
    return "".join(f"{text.rstrip()}\n\n" for text in (problem, *steps))


def texts_of(trace: TraceRecord) -> list[str]:
    return [step.text for step in trace.steps or ()]


def response_of(trace: TraceRecord) -> str:
    texts = texts_of(trace)
    if trace.separators is None:
        return "\n\n".join(texts)
    return "".join(map("".join, zip(trace.separators, [*texts, ""], strict=True)))


def ratings_of(trace: TraceRecord, material: Material) -> Ratings:
    """In PRM800K a step that the labeller wrote has no rating, and is right."""
    if trace.label is None:
        return [None] * len(trace.steps or ())
    learnt = ratings_to_learn(trace.label, forgive_corrected=material.options.forgive_corrected)
    written = steps_by_people(trace)
    return [1 if rating is None and at in written else rating for at, rating in enumerate(learnt)]


def steps_by_people(trace: TraceRecord) -> set[int]:
    origins = filter(None, map(origin_of, counted_annotations(trace)))
    return {at for origin in origins for at, own in enumerate(origin.own) if own == HUMAN}


def counted_annotations(trace: TraceRecord) -> list[AnnotationRecord]:
    """Those that the label comes from, and those that a ruling bore out, with their notes."""
    if trace.label is None or trace.label.source == "machine":
        return []
    ruling, said = labels.ruling_in(trace.annotations), labels.opinions(trace.annotations)
    if ruling:
        said = [ruling, *(each for each in said if not labels.is_overruled(each, ruling))]
    return [each for each in said if each.finish != "bad_problem"]


def notes_on(trace: TraceRecord, number: int) -> list[StepNote]:
    return [n for each in counted_annotations(trace) for n in each.notes if n.step == number]


def correction_in(notes: Iterable[StepNote]) -> str | None:
    written = (other for note in notes for other in note.alternatives if other.source == "human")
    return next((other.text for other in written if not other.flagged and other.rating != -1), None)


def is_sound(trace: TraceRecord, material: Material, grader: Grader) -> bool:
    """Every step is rated, none incorrect, and the answer is not known to be wrong."""
    if trace.label is None:
        is_open = material.options.trust_outcomes and not trace.annotations
        return is_open and is_right(trace, grader.grade) is True
    steps = zip(trace.steps or (), ratings_of(trace, material), strict=True)
    if any(step.takes_rating and rating not in (1, 0) for step, rating in steps):
        return False
    if is_right(trace, grader.grade) is False:
        material.writing.lose("traces left out, as they are rated sound but their answer is wrong")
        return False
    return True
