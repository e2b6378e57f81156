"""The labels that an audit freezes, and how sure their source is of each."""

from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple, cast

from annotate.annotation.validation import asked_mode
from annotate.combined import inputs, refit
from annotate.formats.ratings import cut_to_mode, first_error, first_unrated
from annotate.formats.records import Mode, Ratings, Step
from annotate.models import Project, Suggestion, SuggestionRun, TraceText
from annotate.models.suggestions import COMBINED
from training.combined import Combiner, Estimate, LabelledTrace, cross_validate, fit
from training.label_stats import audits

_TEXTS_AT_ONCE = 100


class Prediction(NamedTuple):
    ratings: Ratings
    confidence: float


class Predictor:
    """A source's own labels. Once people's labels can calibrate it, they give its confidence."""

    def __init__(self, project: Project, run: SuggestionRun) -> None:
        self._project, self._run, self._mode = project, run, cast(Mode, project.mode)
        self._only = None if run.method == COMBINED else run

    @cached_property
    def _labelled(self) -> dict[int, LabelledTrace]:
        return inputs.labelled_traces(self._project, self._only)

    @cached_property
    def _combiner(self) -> Combiner:
        if self._only:
            return fit(list(self._labelled.values()))
        return refit.current(self._project) or Combiner()

    def for_target(self, ids: Collection[int]) -> dict[int, Prediction]:
        """The confidence is the share of the label that should be right."""
        found = dict(inputs.inputs_of(self._project, ids)) if self._combiner.is_calibrated else {}
        estimates = self._combiner.predict([each.opinions for each in found.values()])
        return {
            pk: Prediction(
                cast(Ratings, each.layout.spread(estimate.ratings(self._mode))),
                1 - estimate.risk(self._mode),
            )
            for (pk, each), estimate in zip(found.items(), estimates, strict=True)
        }

    def of(self, ids: Collection[int], *, out_of_fold: bool = False) -> dict[int, Prediction]:
        """The confidence is the chance that the first error is right. Abstentions are left out."""
        stored = self._run.suggestions.filter(trace__among=ids, abstention="")
        made = {each.trace_id: each for each in stored.defer("transcripts", "raw_evidence")}
        estimates = self._estimates(made, out_of_fold)
        texts = TraceText.objects.filter(pk__among=made).only("raw_steps").iterator(_TEXTS_AT_ONCE)
        found = (
            (text.pk, self._prediction(made[text.pk], text.steps, estimates.get(text.pk)))
            for text in texts
        )
        return {pk: prediction for pk, prediction in found if prediction}

    def _estimates(self, ids: Collection[int], out_of_fold: bool) -> dict[int, Estimate]:
        # With no labels, several sources' agreement still tells the surer traces from the rest.
        if self._only and not self._combiner.is_calibrated:
            return {}
        opinions = inputs.opinions_of(self._project, ids, self._only)
        estimates = self._combiner.predict(list(opinions.values()))
        found = dict(zip(opinions, estimates, strict=True))
        if out_of_fold:
            held_out = cross_validate(list(self._labelled.values()))
            found |= dict(zip(self._labelled, held_out, strict=True))
        return found

    def _prediction(
        self, suggestion: Suggestion, steps: list[Step], estimate: Estimate | None
    ) -> Prediction | None:
        """A step left unrated might hold the first error, so a gap before that is an abstention."""
        layout, implied = inputs.Layout.of(steps), suggestion.implied_ratings
        if implied is None:
            return None
        rated = layout.pick(implied)
        ratings = layout.spread(rated)
        if first_unrated(ratings, steps, "first_error") is not None:
            return None
        if estimate:
            confidence = float(estimate.first_error[(first_error(rated) or 0) - 1])
        else:
            scores = suggestion.scores if self._run.kind == "correctness" else None
            chances = layout.pick(scores or [None] * len(steps))
            confidence = audits.confidence(chances, first_error(rated))
        mode = asked_mode(self._mode, (step.kind for step in steps))
        return Prediction(cut_to_mode(ratings, mode), confidence)
