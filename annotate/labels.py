"""Resolve a trace's label. Exports, training and statistics all come through here."""

from collections.abc import Iterable, Sequence

from annotate.formats.records import AnnotationRecord, Label, Rating, Ratings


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
    return Label(ratings, "assisted" if any(a.suggested_by for a in latest.values()) else "human")


def _majority(votes: Sequence[Rating | None]) -> Rating | None:
    """Settle first whether the step is incorrect, so correct and neutral don't split a vote."""
    correct, neutral, incorrect = votes.count(1), votes.count(0), votes.count(-1)
    if incorrect == correct + neutral:
        return None
    if incorrect > correct + neutral:
        return -1
    return 1 if correct > neutral else 0
