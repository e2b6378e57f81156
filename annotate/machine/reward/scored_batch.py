"""A version's scores for some traces, and the places in the queue that follow from them."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from django.db.models import Count, Exists, OuterRef, Q

from annotate.corpus.loading import load_traces
from annotate.db import insert
from annotate.labelling import ranking
from annotate.machine.reward.examples import as_reward_trace, outcome_of
from annotate.models import Assignment, Forecast, ModelVersion, Suggestion, Trace
from inference.labellers.evidence import Evidence
from inference.reward.protocol import Scorer
from training.selection import Candidate, appraise

Row = dict[str, object]


class ScoredBatch:
    """Making it does the slow work, so that `store` is a short transaction."""

    def __init__(self, version: ModelVersion, scorer: Scorer, ids: Collection[int]) -> None:
        self._version, self._records = version, load_traces(ids)
        self._traces = {
            pk: as_reward_trace(each.problem, each.steps or ())
            for pk, each in self._records.items()
        }
        self._scores = dict(zip(self._traces, scorer.score([*self._traces.values()]), strict=True))
        self._forecasts = list(self._appraised())
        self.too_long = sum(self._scores[pk].is_cut(each) for pk, each in self._traces.items())

    def store(self) -> None:
        """The caller holds the project."""
        version, ids = self._version, list(self._traces)
        stored = Suggestion.objects.filter(trace__in=ids)
        known = set(stored.filter(run=version.run_id).values_list("trace", flat=True))
        insert(Suggestion, [self._suggestion(pk) for pk in ids if pk not in known])
        # Scores that no one can have seen go, or the table would grow by the pool at each version.
        handed_out = Exists(Assignment.objects.filter(trace=OuterRef("trace")))
        earlier = stored.filter(run__version__isnull=False).exclude(run=version.run_id)
        earlier.exclude(handed_out).delete()
        Forecast.objects.filter(trace__in=ids).delete()
        insert(Forecast, self._forecasts)
        if version.project.is_led_by_model:
            ranking.rerank(version.project, ids)

    def _appraised(self) -> Iterator[Row]:
        waiting = defaultdict(list)
        wanted = Trace.objects.filter(Q(wanted__gt=0) | Q(gold__isnull=False), pk__in=self._traces)
        for pk, problem in wanted.order_by("pk").values_list("pk", "problem"):
            waiting[problem].append(pk)
        finished = Trace.objects.filter(
            problem__in=waiting, wanted=0, rateable_steps__gt=0, is_archived=False
        )
        labelled = dict(finished.values_list("problem").annotate(Count("pk")))
        for problem, ids in waiting.items():
            siblings = [self._candidate(pk) for pk in ids]
            worths = appraise(siblings, labelled.get(problem, 0), self._version.threshold)
            for pk, worth in zip(ids, worths, strict=True):
                at = worth.uncertain_step
                step = None if at is None else self._traces[pk].rateable[at] + 1
                row: Row = {"trace_id": pk, "version_id": self._version.pk, "uncertain_step": step}
                yield row | worth.priority

    def _candidate(self, pk: int) -> Candidate:
        steps = len(self._traces[pk].rateable)
        return Candidate(self._scores[pk], steps, outcome_of(self._records[pk]))

    def _suggestion(self, pk: int) -> Row:
        trace, scores = self._traces[pk], self._scores[pk]
        summary = "Each step's figure is its chance of being sound."
        if self._version.check_result == ModelVersion.Check.UNCHECKED:
            summary += " This model is not yet checked."
        if scores.is_cut(trace):
            unread = trace.rateable[len(scores.sound)] + 1
            summary += f" The trace is too long for it, so it read nothing from step {unread} on."
        return {
            "trace_id": pk,
            "run_id": self._version.run_id,
            "abstention": "",
            "scores": [score and round(score, 4) for score in scores.by_step(trace)],
            "raw_evidence": Evidence(summary),
        }
