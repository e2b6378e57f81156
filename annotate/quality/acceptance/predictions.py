"""The label that a suggestion would give its trace, and how sure the source is of it."""

from collections.abc import Collection
from typing import NamedTuple

from annotate.formats.ratings import cut_to_mode, first_error, first_unrated
from annotate.formats.records import Mode, Ratings, Step
from annotate.labelling.work import asked_mode
from annotate.models import Suggestion, TraceText
from training.quality import audits

_TEXTS_AT_ONCE = 100


class Prediction(NamedTuple):
    ratings: Ratings
    confidence: float


def predictions_of(suggestions: Collection[Suggestion], mode: Mode) -> dict[int, Prediction]:
    """Return them by trace, less the abstentions."""
    made = {each.trace_id: each for each in suggestions if not each.abstention}
    texts = TraceText.objects.filter(pk__in=made).only("raw_steps").iterator(_TEXTS_AT_ONCE)
    found = ((text.pk, _prediction(made[text.pk], text.steps, mode)) for text in texts)
    return {pk: prediction for pk, prediction in found if prediction}


def _prediction(suggestion: Suggestion, steps: list[Step], mode: Mode) -> Prediction | None:
    """A step left unrated might hold the first error, so a gap before that is an abstention."""
    nothing: list[None] = [None] * len(steps)
    given = zip(suggestion.implied_ratings or nothing, steps, strict=True)
    ratings = [rating if step.takes_rating else None for rating, step in given]
    if first_unrated(ratings, steps, "first_error") is not None:
        return None
    scores = suggestion.scores if suggestion.run.kind == "correctness" else None
    scored = zip(scores or nothing, steps, strict=True)
    chances = [score if step.takes_rating else None for score, step in scored]
    return Prediction(
        cut_to_mode(ratings, asked_mode(mode, (step.kind for step in steps))),
        audits.confidence(chances, first_error(ratings)),
    )
