"""One run of the job that keeps a project's `Combiner`, and its estimates, up to date.

Every change of labels brings a refit. That estimates the labelled traces again, out of fold, and
the head of the queue. A *pass* over all the other traces begins once enough labels have changed.
A run is short. On a large project it does a random part of the pass, and later runs do the rest.
"""

import math
import random
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np
from django.db.models import Count, Exists, F, Max, OuterRef, Q, QuerySet, Subquery
from django.utils import timezone

from annotate.combined import inputs
from annotate.combined.estimates import EstimatedPage, combined_run
from annotate.db import Transaction, write_transaction
from annotate.jobs.lifecycle import in_batches
from annotate.models import (
    Annotation,
    CombinedFit,
    Import,
    Job,
    Project,
    Suggestion,
    Trace,
    TracePriority,
)
from annotate.models.suggestions import COMBINED
from annotate.prelabels import job as prelabel_job
from annotate.prelabels.runs import TracesByProblem
from annotate.queue import ranking
from annotate.review import cases
from annotate.reward_models import rescore
from training.combined import Combiner, Estimate, cross_validate, fit

KIND = "combine"
_PAGE, _NEW_SUGGESTIONS = 1000, 3000
# A pass begins once this share of its labels has changed, or one label for so many traces.
_CHANGED_SHARE, _TRACES_PER_LABEL = 0.1, 2000
_PROGRESS = ("pending", "changed_labels", "is_partial", "last_suggestion_id")


def inputs_changed() -> Q:
    """Whether a project has changed other than by a submission. A long run counts as it goes."""
    own, since = {"project": OuterRef("pk")}, OuterRef("combined_fit__computed_at")
    is_suggesting = Q(kind__in=(prelabel_job.KIND, rescore.KIND), served_at__gt=since)
    jobs = Job.objects.filter(Q(ended_at__gt=since) | is_suggesting, **own).exclude(kind=KIND)
    imports = Import.objects.filter(**own, report__isnull=False).values("project")
    return (
        Q(combined_fit__computed_at=None)
        | Q(combined_fit__basis__isnull=True)
        | Q(label_changes__gt=F("combined_fit__label_changes"))
        | Q(Exists(jobs))
        | Q(combined_fit__imports__lt=Subquery(imports.annotate(n=Count("pk")).values("n")))
    )


def with_suggestions(traces: QuerySet[Trace]) -> QuerySet[Trace]:
    """Its own suggestions and priorities count, so that they go when their sources have."""
    suggested = Exists(Suggestion.objects.filter(trace=OuterRef("pk")))
    return traces.filter(Q(suggested) | Q(priority__isnull=False))


def run(
    project: Project,
    seconds: float = math.inf,
    *,
    is_forced: bool = False,
    transaction: Transaction = write_transaction,
) -> bool:
    """Work for about this long, and return whether every trace has been estimated.

    With `is_forced`, start again however little has changed.
    """
    return _Refresh(project, transaction).run(seconds, is_forced)


class _Refresh:
    """It records how far it has come at the end, so a run that is cut off is done again."""

    def __init__(self, project: Project, transaction: Transaction) -> None:
        self._project, self._transaction = project, transaction
        self._clock, began = time.process_time(), timezone.now()
        with transaction():
            # Whoever stores suggestions holds the project, so none with a lower id is to come.
            project.lock()
            self._fit, _ = CombinedFit.objects.get_or_create(project=project)
            self._rewrites = project.rewrites
            self._last_suggestion_id = _last_id(Suggestion.objects.all())
            self._last_annotation_id = _last_id(project.annotations.all())
            self._inputs_changed = Project.objects.filter(inputs_changed(), pk=project.pk).exists()
            self._inputs_seen = {
                "computed_at": began,
                "label_changes": project.label_changes,
                "imports": project.imports.filter(report__isnull=False).count(),
            }
        self._combiner = self._fit.combiner or Combiner()
        self._done: set[int] = set()

    def run(self, seconds: float, is_forced: bool) -> bool:
        if self._refit(is_forced):
            self._estimate(self._near_the_head(), time.monotonic() + seconds / 2)
        deadline = time.monotonic() + seconds
        is_caught_up = self._follow_suggestions(deadline) and self._follow_outcomes(deadline)
        self._continue_pass(deadline)
        self._finish(is_caught_up)
        return is_caught_up and not self._fit.is_partial

    def _refit(self, is_forced: bool) -> bool:
        """Return whether the head of the queue must be estimated again."""
        project, row, basis = self._project, self._fit, _basis_of(self._project)
        has_lost_run = row.pending is None and combined_run(project) is None
        starts_again = is_forced or has_lost_run or not _continues(row.basis, basis)
        has_new_labels = self._last_annotation_id > row.last_annotation_id
        if not (starts_again or has_new_labels or self._inputs_changed or basis != row.basis):
            return False
        labelled = inputs.labelled_traces(project)
        learnt = {str(pk): zlib.crc32(msgspec.json.encode(each)) for pk, each in labelled.items()}
        changed = len({pk for pk, _ in learnt.items() ^ row.learnt.items()})
        examples, was_calibrated = list(labelled.values()), self._combiner.is_calibrated
        if starts_again or changed:
            self._combiner = fit(examples)
        is_calibrated = self._combiner.is_calibrated
        starts_again = starts_again or was_calibrated != is_calibrated
        # Until it is calibrated, labels change no estimate.
        is_new = starts_again or (is_calibrated and changed > 0)
        row.version += is_new
        if is_new and is_calibrated:
            row.changed_labels += changed
            out_of_fold = dict(zip(labelled, cross_validate(examples), strict=True))
            for ids in in_batches(sorted(labelled), _PAGE):
                self._store(ids, out_of_fold)
        row.raw_combiner, row.learnt = msgspec.to_builtins(self._combiner), learnt
        if starts_again:
            row.is_partial, row.last_suggestion_id = True, self._last_suggestion_id
        if starts_again or self._is_pass_due():
            self._begin_pass()
        with self._transaction():
            project.lock()
            row.basis = basis if project.rewrites == self._rewrites else None
            row.save(update_fields=["basis", "raw_combiner", "learnt", "version", *_PROGRESS])
        # A run that was cut off may have saved the fit, and not come to the head.
        return is_new or (has_new_labels and row.changed_labels > 0)

    def _near_the_head(self) -> QuerySet[Trace]:
        unsent = self._project.traces.filter(rank__gte=ranking.LOWEST_RANK)
        waiting = unsent.filter(annotations_needed__gt=0).order_by("rank")
        problems = set(waiting.values_list("problem", flat=True)[: 2 * ranking.HEAD_SIZE])
        return with_suggestions(Trace.objects.filter(problem__among=problems)).order_by("rank")

    def _follow_suggestions(self, deadline: float) -> bool:
        """Estimate the traces that have new ones. Return whether it got to the end."""
        row, runs = self._fit, self._project.suggestion_runs.exclude(method=COMBINED)
        # The + 0 keeps the planner on the ids, and off the index of a whole run.
        ours = Suggestion.objects.alias(of=F("run") + 0).filter(
            of__in=list(runs.values_list("pk", flat=True)), pk__lte=self._last_suggestion_id
        )
        in_order = ours.order_by("pk").values_list("pk", "trace")
        while new := dict(in_order.filter(pk__gt=row.last_suggestion_id)[:_NEW_SUGGESTIONS]):
            self._estimate(_with_siblings(Trace.objects.filter(pk__among=set(new.values()))))
            row.last_suggestion_id = max(new)
            if len(new) == _NEW_SUGGESTIONS and time.monotonic() > deadline:
                return False
        row.last_suggestion_id = self._last_suggestion_id
        return True

    def _follow_outcomes(self, deadline: float) -> bool:
        estimated = self._project.traces.filter(priority__isnull=False)
        graded = estimated.exclude(priority__outcome=F("outcome"))
        return not self._inputs_changed or self._estimate(_with_siblings(graded), deadline)

    def _is_pass_due(self) -> bool:
        row, changed = self._fit, self._fit.changed_labels
        if row.pending is not None or not changed:
            return False
        is_large = self._project.traces.all()[changed * _TRACES_PER_LABEL :].exists
        return changed > _CHANGED_SHARE * len(row.learnt) or not is_large()

    def _begin_pass(self) -> None:
        """Files are often sorted. In random order, its first pages already show what is best."""
        found = with_suggestions(self._project.traces.all()).values_list("problem", flat=True)
        problems = np.sort(np.fromiter(found.iterator(20_000), int))
        edges = np.unique(np.append(problems[::_PAGE], problems[-1:] + 1)).tolist()
        ranges = list(pairwise(edges))
        self._fit.pending, self._fit.changed_labels = random.sample(ranges, len(ranges)), 0

    def _continue_pass(self, deadline: float) -> None:
        row = self._fit
        ours = Trace.objects.alias(of=F("project") + 0).filter(of=self._project.pk)
        while row.pending:
            first, end = row.pending.pop()
            self._estimate(with_suggestions(ours.filter(problem__gte=first, problem__lt=end)))
            if time.monotonic() > deadline:
                break
        if not row.pending:
            row.pending, row.is_partial = None, False
            if self._is_pass_due():
                self._begin_pass()

    def _estimate(self, traces: QuerySet[Trace], deadline: float = math.inf) -> bool:
        """Return whether it got to the end. The labels that it learnt keep their estimates."""
        learnt = set(map(int, self._fit.learnt)) if self._combiner.is_calibrated else set()
        rows = traces.values_list("pk", "problem").iterator()
        left = (row for row in rows if row[0] not in self._done and row[0] not in learnt)
        for number, ids in enumerate(_pages(TracesByProblem(left))):
            if number and time.monotonic() > deadline:
                return False
            self._store(ids, {})
        return True

    def _store(self, ids: Sequence[int], out_of_fold: Mapping[int, Estimate]) -> None:
        project = self._project
        page = EstimatedPage(project, self._combiner, ids, out_of_fold)
        for number, part in enumerate(ranking.transaction_batches(ids)):
            with self._transaction():
                project.lock()
                if number == 0:
                    page.store(self._fit.version)
                if project.is_led_by_model:
                    ranking.rerank(project, part)
        annotated = Annotation.objects.filter(trace__among=ids).values_list("trace", flat=True)
        cases.refresh(project, set(annotated))
        self._done.update(ids)

    def _finish(self, is_caught_up: bool) -> None:
        project, row = self._project, self._fit
        is_from_one_fit = row.pending is None and not row.changed_labels
        if self._done and project.is_led_by_model and not is_from_one_fit:
            ranking.renew_head(project, self._transaction)
        has_estimates = TracePriority.objects.filter(trace__project=project).exists()
        progress = {name: getattr(row, name) for name in _PROGRESS}
        # What people are waiting for goes on with no rest.
        is_awaited = row.is_partial or not is_caught_up
        progress["seconds_taken"] = 0 if is_awaited else time.process_time() - self._clock
        with self._transaction():
            project.lock()
            if self._done and project.is_led_by_model and is_from_one_fit:
                ranking.drop_head(project)
            Project.objects.filter(pk=project.pk).update(has_estimates=has_estimates)
            if project.rewrites != self._rewrites:  # an undo has taken suggestions away meanwhile
                progress["basis"] = None
            CombinedFit.objects.filter(project=project).update(
                last_annotation_id=self._last_annotation_id,
                **progress,
                **(self._inputs_seen if is_caught_up else {}),
            )


def _basis_of(project: Project) -> dict[str, Any]:
    runs = project.suggestion_runs.exclude(method=COMBINED).order_by("pk")
    is_shown = dict(runs.values_list("pk", "is_shown"))
    return {
        "settings": [project.mode, project.show_references],
        "shown": [pk for pk in is_shown if is_shown[pk]],
        "hidden": [pk for pk in is_shown if not is_shown[pk]],
    }


def _continues(before: dict[str, Any] | None, now: dict[str, Any]) -> bool:
    """Whether the stored estimates stand. A new source changes only the traces that it rates."""
    if before is None or before["settings"] != now["settings"]:
        return False
    shown = set(now["shown"])
    return shown.issuperset(before["shown"]) and shown.isdisjoint(before["hidden"])


def _last_id(rows: QuerySet[Any]) -> int:
    return int(rows.aggregate(last=Max("pk", default=0))["last"])


def _with_siblings(traces: QuerySet[Trace]) -> QuerySet[Trace]:
    """A problem's traces are ranked together."""
    return Trace.objects.filter(problem__in=traces.values("problem"))


def _pages(problems: TracesByProblem) -> Iterator[list[int]]:
    """A page ends between problems if it can."""
    page: list[int] = []
    for siblings in problems:
        for part in in_batches(siblings, _PAGE):
            page += part
            if len(page) >= _PAGE:
                yield page
                page = []
    if page:
        yield page
