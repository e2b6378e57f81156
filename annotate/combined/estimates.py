"""Store a page of combined estimates, as suggestions and as priorities in the queue."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from django.db.models import Count

from annotate.combined import inputs
from annotate.models import Project, Suggestion, SuggestionRun, Trace, TracePriority
from annotate.models.suggestions import COMBINED
from annotate.sql import insert
from training.active_learning import Candidate, acquisition_scores, least_sure_step
from training.combined import Combiner, Estimate, TraceOpinions

Row = dict[str, Any]


def combined_run(project: Project) -> SuggestionRun | None:
    return project.suggestion_runs.filter(method=COMBINED).first()


class EstimatedPage:
    """The estimates of some traces, with each problem's traces together.

    The constructor does the slow work, so that `store` is a short transaction.
    """

    def __init__(
        self,
        project: Project,
        combiner: Combiner,
        ids: Sequence[int],
        out_of_fold: Mapping[int, Estimate],
    ) -> None:
        self._project, self._combiner, self._ids = project, combiner, ids
        # Read before the opinions, so that a trace which is graded meanwhile is done again.
        traces = Trace.objects.filter(pk__among=ids).order_by("pk")
        self._traces = list(traces.values_list("pk", "outcome", "annotations_needed"))
        self._inputs = dict(inputs.inputs_of(project, ids))
        opinions = {pk: each.opinions for pk, each in self._inputs.items()}
        self._estimates = {
            pk: out_of_fold.get(pk, each) for pk, each in self._predict(opinions).items()
        }
        self._suggestions = list(self._suggestion_rows())
        self._priorities = list(self._priority_rows(self._pointed_steps(opinions)))

    def store(self, version: int) -> None:
        """The caller holds the project."""
        project, run = self._project, combined_run(self._project)
        # An import may have been undone meanwhile.
        stored = set(Trace.objects.filter(pk__among=self._ids).values_list("pk", flat=True))
        self._suggestions = [row for row in self._suggestions if row["trace_id"] in stored]
        self._priorities = [row for row in self._priorities if row["trace_id"] in stored]
        if run is None and self._suggestions:
            run = _create_run(project)
        if run:
            run.suggestions.filter(trace__among=self._ids).delete()
            insert(Suggestion, [row | {"run_id": run.pk} for row in self._suggestions])
        TracePriority.objects.filter(trace__among=self._ids).delete()
        insert(TracePriority, [row | {"version": version} for row in self._priorities])

    def _predict(self, opinions: Mapping[int, TraceOpinions]) -> dict[int, Estimate]:
        estimates = self._combiner.predict(list(opinions.values())) if opinions else []
        return dict(zip(opinions, estimates, strict=True))

    def _suggestion_rows(self) -> Iterator[Row]:
        mode = self._project.mode
        for pk, estimate in self._estimates.items():
            layout, ratings, scores = self._inputs[pk].layout, estimate.ratings(mode), None
            if self._combiner.is_calibrated:
                scores = layout.spread(estimate.sound(mode).round(4).tolist())
            if set(ratings) != {None}:
                row = {"trace_id": pk, "abstention": "", "scores": scores}
                yield row | {"ratings": layout.spread(ratings)}

    def _pointed_steps(self, opinions: dict[int, TraceOpinions]) -> dict[int, int]:
        """Annotators see this step, so it must not depend on a reference that they may not see."""
        estimates = self._estimates
        if not self._project.show_references:
            runs = inputs.sources_by_key(self._project)
            revealing = [key for key, run in runs.items() if inputs.reveals_reference(run)]
            opinions = {pk: _without(revealing, each) for pk, each in opinions.items()}
            estimates = self._predict({pk: each for pk, each in opinions.items() if each.opinions})
        return {
            pk: self._inputs[pk].layout.rateable[least_sure_step(each, self._project.mode)] + 1
            for pk, each in estimates.items()
            if self._combiner.is_calibrated or _shows_doubt(opinions[pk])
        }

    def _priority_rows(self, pointed_steps: dict[int, int]) -> Iterator[Row]:
        mode, is_calibrated = self._project.mode, self._combiner.is_calibrated
        groups = defaultdict(list)
        for pk, outcome, needed in self._traces:
            if pk in self._inputs:
                groups[self._inputs[pk].problem, needed > 0].append((pk, outcome))
        finished = Trace.objects.filter(
            problem__among={problem for problem, _ in groups},
            annotations_needed=0,
            rateable_steps__gt=0,
            is_archived=False,
        )
        labelled = dict(finished.values_list("problem").annotate(Count("pk")))
        for (problem, is_waiting), traces in groups.items():
            siblings = [
                Candidate(self._estimates[pk], inputs.is_right(outcome), is_calibrated)
                for pk, outcome in traces
            ]
            ahead = labelled.get(problem, 0) if is_waiting else 0
            priorities = acquisition_scores(siblings, ahead, mode)
            for (pk, outcome), priority in zip(traces, priorities, strict=True):
                yield priority | {
                    "trace_id": pk,
                    "outcome": outcome,
                    "uncertain_step": pointed_steps.get(pk),
                    "risk": self._estimates[pk].risk(mode) if is_calibrated else None,
                }


def _create_run(project: Project) -> SuggestionRun:
    """An earlier version let an imported source have the name."""
    is_taken = project.suggestion_runs.filter(name=COMBINED).exists()
    name = f"{COMBINED}:all" if is_taken else COMBINED
    return project.suggestion_runs.create(name=name, method=COMBINED, kind="correctness")


def _without(keys: Collection[str], trace: TraceOpinions) -> TraceOpinions:
    """Return it with neither these sources nor its outcome."""
    kept = {key: each for key, each in trace.opinions.items() if key not in keys}
    return TraceOpinions(trace.steps, kept)


def _shows_doubt(trace: TraceOpinions) -> bool:
    """Until it is calibrated, the steps differ in doubt only by scores or by disagreement."""
    said = [each for each in trace.opinions.values() if not each.is_exact]
    has_chances = any(each.scores and each.kind == "correctness" for each in said)
    by_step = zip(*(each.ratings for each in said if each.ratings), strict=True)
    return has_chances or any(-1 in votes and (0 in votes or 1 in votes) for votes in by_step)
