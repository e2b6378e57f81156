"""Resolve a trace's label. Exports, training and statistics all come through here."""

from collections import Counter
from collections.abc import Iterable, Sequence

from annotate.formats.records import AnnotationRecord, Label, Marks, Rating, Ratings, TraceRecord
from inference.comparison import ratings_from


def resolve(annotations: Iterable[AnnotationRecord]) -> Label | None:
    """Return the majority's rating of each step, given the standing annotations, oldest first.

    A person counts once, by their latest annotation, and not at all if they gave up. An unrated
    step is no vote. A partial annotation votes too, but loses a tie to those who read the whole.
    """
    latest = {each.annotator: each for each in annotations if each.finish != "give_up"}
    opinions = [each for each in latest.values() if each.finish != "bad_problem"]
    if 2 * len(opinions) <= len(latest):
        return None
    whole = [each for each in opinions if each.finish != "partial"]
    partial = [each.ratings for each in opinions if whole and each.finish == "partial"]
    ratings: Ratings = []
    is_past_error = False
    for at, main in enumerate(zip(*(each.ratings for each in whole or opinions), strict=True)):
        votes = (
            (*main, *(each[at] for each in partial if each[at] is not None)) if partial else main
        )
        # Those who stopped at an error leave the later steps to the very people they outvoted.
        is_too_few = is_past_error and 2 * votes.count(None) >= len(votes)
        rating = _majority(votes)
        ratings.append(None if is_too_few else _majority(main) if rating is None else rating)
        is_past_error = is_past_error or (-1 in votes and ratings[-1] in (-1, None))
    if all(rating is None for rating in ratings):
        return None
    is_assisted = any(each.suggested_by for each in latest.values())
    return Label(ratings, "assisted" if is_assisted else "human", _marks(opinions, ratings))


def resolve_or_suggested(trace: TraceRecord, source: str) -> Label | None:
    """A machine's label stands in only where people have given none, nor faulted the problem."""
    label = resolve(trace.annotations)
    if label or any(each.finish == "bad_problem" for each in trace.annotations):
        return label
    for each in trace.suggestions:
        if each.source == source:
            scores = each.scores if each.kind == "correctness" else None
            ratings = each.ratings or ratings_from(scores or [])
            steps = zip(ratings, trace.steps or (), strict=False)
            ratings = [rating if step.takes_rating else None for rating, step in steps]
            return Label(ratings, "machine") if set(ratings) - {None} else None
    return None


def _marks(opinions: Sequence[AnnotationRecord], ratings: Ratings) -> Marks | None:
    """A mark needs half of those who rated the step, since leaving it off takes no thought."""
    votes = Counter((n.step - 1, n.mark) for each in opinions for n in each.notes if n.mark)
    if not votes:
        return None
    marks: Marks = [None] * len(ratings)
    for (at, mark), count in votes.most_common():
        if at >= len(ratings) or marks[at] or (mark == "corrected_later" and ratings[at] != -1):
            continue
        if 2 * count >= sum(each.ratings[at] is not None for each in opinions):
            marks[at] = mark
    return marks if any(marks) else None


def _majority(votes: Sequence[Rating | None]) -> Rating | None:
    """Settle first whether the step is incorrect, so correct and neutral don't split a vote."""
    correct, neutral, incorrect = votes.count(1), votes.count(0), votes.count(-1)
    if incorrect == correct + neutral:
        return None
    if incorrect > correct + neutral:
        return -1
    return 1 if correct > neutral else 0
