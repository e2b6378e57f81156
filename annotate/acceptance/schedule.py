"""The job that ends a project's audit and steers its target. On a large pool that takes seconds."""

import time
from collections.abc import Iterator

from django.db.models import Exists, OuterRef, Q, QuerySet, Subquery

from annotate.acceptance import audit, sample, target, verdicts
from annotate.jobs import unlisted
from annotate.jobs.runner import JobRunner
from annotate.models import Acceptance, Annotation, AuditCheck, Batch, Project

KIND = "audit"
# The next run waits this many times the last one's length, less a free half second.
_REST, _FREE_SECONDS, _LONGEST_REST = 5, 0.5, 30


def start_what_is_due() -> None:
    """While nothing has changed this is two queries, which read only indexes and small rows."""
    audits = Acceptance.objects.filter(state__in=Acceptance.UNDER_WAY, project__deleted_at=None)
    due = [each.project_id for each in audits.select_related("project") if verdicts.is_due(each)]
    due += [pk for pk, now, seen in _targets(Project.objects.all()) if now != seen]
    for pk in due:
        unlisted.start_if_due(AuditCheck, pk, KIND, "Audits", rest_after=_rest_after)


def _rest_after(seconds: float) -> float:
    return min(_LONGEST_REST, _REST * (seconds - _FREE_SECONDS))


def _targets(projects: QuerySet[Project]) -> Iterator[tuple[int, str, str | None]]:
    """Yield each project that has a target, what it holds now, and what the last run saw."""
    own = {"project": OuterRef("pk")}
    newest = Annotation.objects.filter(**own).order_by("-pk").values("pk")[:1]
    # An audit is cancelled here if its target has been turned off.
    ours = Acceptance.objects.filter(**own, state__in=Acceptance.UNDER_WAY).exclude(target_mode="")
    rows = (
        projects.annotate(newest=Subquery(newest), state=Subquery(ours.values("state")[:1]))
        .filter(Q(target_error__gt=0) | Q(Exists(ours)) | Q(Exists(_large().filter(**own))))
        .values_list(
            "pk",
            "audit_check__seen",
            "newest",
            "label_changes",
            "state",
            "combined_fit__computed_at",
        )
    )
    return ((pk, " ".join(map(str, now)), seen) for pk, seen, *now in rows)


def _large() -> QuerySet[Acceptance]:
    """Return the acceptances that a submission leaves this job to check."""
    standing = Acceptance.objects.filter(accepted__gt=0, is_imported=False)
    return standing.filter(pool_size__gt=sample.LARGE_POOL).exclude(target_mode="")


def work(runner: JobRunner, whole: Batch) -> None:
    pk, clock = runner.job.arguments["project"], time.monotonic()
    projects = Project.objects.filter(pk=pk)
    seen = next((now for _, now, _ in _targets(projects)), "")
    if project := projects.first():
        if current := audit.under_way(project):
            verdicts.finish_if_due(current)
        if _large().filter(project=project).exists():
            sample.recheck(project)
        if seen:
            target.advance(project)
    with runner.committing():
        checks = AuditCheck.objects.filter(project=pk)
        checks.update(seen=seen, seconds_taken=time.monotonic() - clock)
        runner.finish(whole)
