"""Resolve a trace's label. Exports, training and statistics all come through here."""

from collections.abc import Iterable, Sequence

from annotate.formats.records import AnnotationRecord, Label, Rating


def resolve(annotations: Iterable[AnnotationRecord]) -> Label | None:
    """Return the majority's rating of each step, given the standing annotations, oldest first.

    A person counts once, by their latest annotation. An unrated step is no vote.
    """
    latest = {annotation.annotator: annotation for annotation in annotations}
    opinions = [each.ratings for each in latest.values() if each.finish != "bad_problem"]
    if 2 * len(opinions) <= len(latest):
        return None
    ratings = [_majority(votes) for votes in zip(*opinions, strict=True)]
    return Label(ratings, "human") if any(r is not None for r in ratings) else None


def _majority(votes: Sequence[Rating | None]) -> Rating | None:
    """Settle first whether the step is incorrect, so correct and neutral don't split a vote."""
    correct, neutral, incorrect = votes.count(1), votes.count(0), votes.count(-1)
    if incorrect == correct + neutral:
        return None
    if incorrect > correct + neutral:
        return -1
    return 1 if correct > neutral else 0
