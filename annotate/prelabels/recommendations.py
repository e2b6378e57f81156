"""Which labellers suit a project's traces, and what each would cost, going by a random sample."""

import re
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from django.db.models import Count, Exists, OuterRef, QuerySet

from annotate.formats.json_values import convert
from annotate.models import Job, Project, Suggestion, SuggestionRun, Trace
from annotate.models.suggestions import COMBINED, REWARD_MODEL
from annotate.prelabels import config, job
from annotate.prelabels.loader import add_fields_of_problems, as_labeller_trace
from annotate.prelabels.runs import roughly
from annotate.traces.load import load_traces, pages_of
from inference.checks.code import suite_in
from inference.labellers.protocol import Labeller, LabellerTrace
from inference.labellers.registry import LABELLERS

_SAMPLE_SIZE = 100
# A free method must suit some of the sample, and one that spends tokens most of it.
_SOME, _MOST = 0.1, 0.75
_FEWEST_ATTEMPTS = 3
_OPERATOR = r"(?:[-+*/×÷·−]|x(?= ?\d)|\\(?:times|cdot|div))"
_CALCULATION = re.compile(rf"\d\W{{0,3}}{_OPERATOR}\W{{0,3}}\d[^=\n]{{0,80}}=")
_ALGEBRA = re.compile(r"(?<![A-Za-z\\])[a-z] ?(?:[-+*/^−] ?[\w({]|[∧∨→])[^=\n]{0,80}[=∴⊢]")


def _has(pattern: re.Pattern[str]) -> Callable[[LabellerTrace], bool]:
    """Tools' calls and results are left out, for their code only looks like maths."""
    return lambda trace: any(
        pattern.search(trace.steps[number - 1])
        for number in trace.positions
        if trace.kinds[number - 1] != "tool_call"
    )


def _calls_tools(trace: LabellerTrace) -> bool:
    return "tool_call" in trace.kinds


def _can_continue(trace: LabellerTrace) -> bool:
    return bool(trace.reference_answer) and not (trace.images or _calls_tools(trace))


class Recommendation(NamedTuple):
    """`left` counts the traces that the method has not seen, and `tokens` is for those."""

    method: str
    labeller: Labeller
    reason: str
    left: int
    tokens: int
    running: Job | None
    is_automatic: bool

    @property
    def rough_tokens(self) -> str:
        return roughly(self.tokens)


class Recommender:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._traces = project.traces.filter(is_archived=False, rateable_steps__gt=0)

    @cached_property
    def _total(self) -> int:
        return self._traces.count()

    @cached_property
    def _methods_run(self) -> set[str]:
        return set(self._project.suggestion_runs.values_list("method", flat=True))

    @cached_property
    def _sample(self) -> dict[int, LabellerTrace]:
        """Digests are in no order. Of very long traces, one page is enough."""
        ids = list(self._traces.order_by("digest").values_list("pk", flat=True)[:_SAMPLE_SIZE])
        records = load_traces(next(pages_of(ids), []))
        traces = {pk: as_labeller_trace(record) for pk, record in records.items()}
        add_fields_of_problems(traces)
        return traces

    @cached_property
    def reasons(self) -> dict[str, str]:
        """Say why each suitable method suits. The most useful come first."""
        if not self._sample:
            return {}
        methods = self._methods_run
        candidates = {
            "judge": (True, "It suits any kind of trace."),
            "rollouts": (self._suits(_can_continue, _MOST), "Your problems have known answers."),
            "checklist": (bool(self._project.checklist), "This project has a checklist."),
            "consensus": ({"judge", "rollouts"} <= methods, "You have run rollouts and a judge."),
            "tests": (self._suits(lambda t: bool(suite_in(t.meta))), "Your problems have tests."),
            "arithmetic": (self._suits(_has(_CALCULATION)), "Your traces state calculations."),
            "logic": (self._suits(_has(_ALGEBRA)), "Your traces have algebra or formal logic."),
            "tools": (self._suits(_calls_tools), "Your traces call tools."),
        }
        is_comparable = candidates["arithmetic"][0] and self._has_several_attempts()
        candidates["self-consistency"] = (is_comparable, "Your problems have several traces each.")
        return {method: reason for method, (suits, reason) in candidates.items() if suits}

    def recommendations(self) -> list[Recommendation]:
        running, found = running_jobs(self._project), []
        for method, reason in self.reasons.items():
            runs = self._project.suggestion_runs.filter(method=method)
            left = (
                unseen(self._traces, runs).count() if method in self._methods_run else self._total
            )
            tokens = self.tokens_for(method, left)
            state = (running.get(method), runs.filter(automatic__isnull=False).exists())
            found.append(Recommendation(method, LABELLERS[method], reason, left, tokens, *state))
        return found

    def tokens_for(self, method: str, traces: int) -> int:
        """Guess what so many traces would cost with the method's default settings."""
        if not ((cost := LABELLERS[method].cost) and traces and self._sample):
            return 0
        settings = config.default_settings(self._project, method)
        tokens = sum(cost(trace, settings).likely_tokens for trace in self._sample.values())
        return tokens * traces // len(self._sample)

    def _suits(self, test: Callable[[LabellerTrace], bool], share: float = _SOME) -> bool:
        return sum(map(test, self._sample.values())) >= share * len(self._sample)

    def _has_several_attempts(self) -> bool:
        problems = Trace.objects.filter(pk__in=self._sample).values("problem")
        siblings = Trace.objects.filter(problem__in=problems, is_archived=False)
        sizes = [size for _, size in siblings.values_list("problem").annotate(Count("pk"))]
        return sum(size >= _FEWEST_ATTEMPTS for size in sizes) >= _SOME * len(sizes)


def unseen(traces: QuerySet[Trace], runs: QuerySet[SuggestionRun]) -> QuerySet[Trace]:
    """Return those of the traces that none of these runs has rated or abstained on."""
    if not (ids := list(runs.values_list("pk", flat=True))):
        return traces
    return traces.exclude(Exists(Suggestion.objects.filter(trace=OuterRef("pk"), run__in=ids)))


def model_sources(project: Project) -> QuerySet[SuggestionRun]:
    """Return the sources that can rate any step: language models here, and imported ones."""
    without_model = [name for name, each in LABELLERS.items() if not each.needs_model]
    return project.suggestion_runs.exclude(method__in=[*without_model, COMBINED, REWARD_MODEL])


def running_jobs(project: Project) -> dict[str, Job]:
    """Return the pre-label jobs that are under way, by method."""
    active = project.jobs.filter(kind=job.KIND, state=Job.State.ACTIVE)
    return {convert(each.arguments, job.PrelabelArguments).config.method: each for each in active}
