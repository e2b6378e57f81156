"""A project's sources of suggestions, and how they compare with people who could not see them."""

from collections import defaultdict

from django.db.models import Count, Q
from msgspec import Struct

from annotate.db import writing
from annotate.errors import NotFoundError
from annotate.models import AutomaticRun, Project, Suggestion, SuggestionRun
from inference.comparison import Comparison, Pair, compare

LATEST_BLIND = 2000


class Source(Struct):
    id: int
    name: str
    title: str
    method: str
    model: str
    suggested: int
    abstained: int
    shown: bool
    automatic: bool
    against_blind: Comparison


def sources_of(project: Project) -> list[Source]:
    counts = Suggestion.objects.filter(run__project=project).values("run")
    counts = counts.annotate(seen=Count("run"), made=Count("run", filter=Q(abstention="")))
    by_run = {row["run"]: (row["made"], row["seen"] - row["made"]) for row in counts}
    automatic = set(AutomaticRun.objects.filter(run__project=project).values_list("run", flat=True))
    return [
        Source(
            run.pk,
            run.name,
            run.title,
            run.method,
            run.model,
            *by_run.get(run.pk, (0, 0)),
            shown=run.is_shown,
            automatic=run.pk in automatic,
            against_blind=comparison,
        )
        for run, comparison in against_blind(project)
    ]


def against_blind(project: Project) -> list[tuple[SuggestionRun, Comparison]]:
    """Only first submissions count, since a revision may follow a look at anything."""
    replaced = project.versions.exclude(pk=project.model_in_use_id or 0).exclude(run=None)
    current = project.suggestion_runs.exclude(pk__in=replaced.values("run"))
    runs = current.defer("settings").order_by("pk").in_bulk()
    if not runs:
        return []
    blind = project.annotations.filter(blind=True, assignment__isnull=False, revision=1)
    latest = blind.filter(finish="complete").order_by("-pk")[:LATEST_BLIND]
    # A trace counts once, by its earliest.
    truths = {
        trace: (pk, ratings) for trace, pk, ratings in latest.values_list("trace", "pk", "ratings")
    }
    # A reward model is not measured on labels that it may have learnt from.
    model = project.model_in_use
    seen_until = {model.run_id: model.last_annotation_id} if model else {}
    pairs = defaultdict(list)
    rows = Suggestion.objects.filter(trace__in=truths, run__in=runs)
    for row in rows.defer("transcripts", "raw_evidence"):
        row.run, (annotation_id, truth) = runs[row.run_id], truths[row.trace_id]
        if annotation_id > seen_until.get(row.run_id, 0):
            pairs[row.run_id].append(Pair(truth, row.implied_ratings, row.scores, row.abstention))
    return [(run, compare(pairs[pk])) for pk, run in runs.items()]


def change(
    project: Project, run_id: int, *, shown: bool | None = None, stop_automatic: bool = False
) -> None:
    run = project.suggestion_runs.filter(pk=run_id)
    if not run.exists():
        raise NotFoundError(f"This project has no source {run_id}.")
    with writing():
        if shown is not None:
            run.update(is_shown=shown)
        if shown is False and run.filter(version__isnull=False).exists():
            # Or the scores of an earlier version would show through.
            project.suggestion_runs.filter(version__isnull=False).update(is_shown=False)
        if stop_automatic:
            AutomaticRun.objects.filter(run=run_id).delete()
