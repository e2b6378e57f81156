"""Find the suggestions that compared a problem's traces before those traces changed."""

from collections.abc import Collection

from django.db.models import Exists, F, OuterRef, QuerySet, Sum

from annotate.models import Assignment, PoolEntry, Problem, Sighting, SuggestionRun


def siblings_checksums(problems: Collection[int] | QuerySet[Problem, int]) -> dict[int, int]:
    """A problem's changes when it gains or loses a sample, or gets a reference answer."""
    samples = Sighting.objects.filter(problem__in=problems, trace__is_archived=False)
    sums = samples.values_list("problem").annotate(total=Sum(F("count") * F("trace")))
    answered = set(Problem.objects.filter(pk__in=problems, answer__gt="").values_list("pk"))
    return {pk: (2 * int(total) + ((pk,) in answered)) % 2**63 for pk, total in sums}


def outdated_traces(run: SuggestionRun, among: Collection[int] | None = None) -> list[int]:
    """What a person was shown, or an audit drew on, stays as it was."""
    made = run.suggestions.filter(siblings_checksum__isnull=False, trace__is_archived=False)
    for table in (Assignment, PoolEntry):
        made = made.exclude(Exists(table.objects.filter(trace=OuterRef("trace"))))
    if among is not None:
        made = made.filter(trace__in=among)
    rows = list(made.values_list("trace__problem", "trace", "siblings_checksum"))
    if not rows:
        return []
    everywhere = run.project.problems.values_list("pk", flat=True)
    now = siblings_checksums(everywhere if among is None else {problem for problem, _, _ in rows})
    return [trace for problem, trace, checksum in sorted(rows) if checksum != now[problem]]
