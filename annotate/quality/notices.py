"""What about the quality of a project's labels needs someone's attention."""

from collections.abc import Iterator
from typing import NamedTuple

from django.db.models import Count, Exists, OuterRef
from django.urls import reverse

from annotate.accounts.access import Access
from annotate.annotation import feedback
from annotate.gold import pausing, scoring
from annotate.models import Acceptance, Annotator, Project, Suggestion
from annotate.models.suggestions import COMBINED
from annotate.queue import rebuild, routing
from annotate.words import pluralize

Stage = Annotator.Stage

_TRACES_LOOKED_AT = 50


class Notice(NamedTuple):
    text: str
    link_text: str = ""
    url: str = ""
    is_bad: bool = False


def notices_for(access: Access) -> list[Notice]:
    project = access.project
    notices = [*_of_people(project), *of_gold(project)] if access.can_review else []
    if access.can_manage:
        notices += [*_of_acceptances(project), *_of_batches(project)]
    notices += of_queue(project)
    own = project.annotators.filter(user=access.user).first()
    if own and own.is_stopped:
        notices.append(Notice(pausing.why_stopped(own), is_bad=True))
    if own and (unread := feedback.unread(own).filter(purpose="").values_list("pk", flat=True)):
        url = reverse("feedback", args=[project.slug, unread[0]])
        notices.append(Notice(f"You have {pluralize(len(unread), 'ruling')} to read.", "Read", url))
    return notices


def of_queue(project: Project) -> list[Notice]:
    text = (
        "A worker is still updating the queue after the last change. "
        "Until it ends, the counts of what is labelled and left may be out of date."
    )
    return [Notice(text)] if rebuild.is_recounting(project) else []


def of_gold(project: Project) -> Iterator[Notice]:
    url = reverse("gold", args=[project.slug])
    if doubted := project.gold.filter(is_flagged=True, trace__is_archived=False).count():
        text = (
            f"The key of {pluralize(doubted, 'gold trace')} may be wrong: most people miss it, "
            "or the work of its author is set aside."
        )
        yield Notice(text, "Check it", url, is_bad=True)
    supply, needed = scoring.in_use(project).count(), project.test_traces * project.test_tries
    if supply < needed:
        text = (
            f"Every try of the qualification test would take {needed:,} gold traces. "
            f"There are {supply:,}."
        )
        yield Notice(text, "Add gold", url)
    is_needed = (
        project.gold_share and supply and project.traces.filter(annotations_needed__gt=0).exists()
    )
    for source, count in _lacking_suggestions(project, supply) if is_needed else ():
        text = f"Suggestions by {source} are missing on {pluralize(count, 'gold trace')}, which"
        yield Notice(f"{text} annotators may notice. Run it on them, or import them.", "Gold", url)
    if is_needed and (
        unchecked := list(scoring.annotators_without_gold(project).select_related("user"))
    ):
        names = _some([each.shown_name for each in unchecked])
        yield Notice(
            f"Gold has run out for {names}. Their work goes on unchecked.", "Add gold", url
        )


def _lacking_suggestions(project: Project, supply: int) -> Iterator[tuple[str, int]]:
    """Yield the sources that most of the queue has, each with how much gold it has not seen."""
    waiting = project.traces.filter(annotations_needed__gt=0).order_by("draw")
    some = list(waiting.values_list("pk", flat=True)[:_TRACES_LOOKED_AT])
    # A reward model does the gold by itself, and so does the combined estimate.
    runs = project.suggestion_runs.filter(is_shown=True, version=None).exclude(method=COMBINED)
    # A free check that follows imports has tried the gold, so running it again would not help.
    runs = runs.exclude(automatic__isnull=False, model="")
    made = Suggestion.objects.filter(run__in=runs.values("pk"))
    usual = made.filter(trace__in=some).values_list("run__name").annotate(Count("pk"))
    for name in (name for name, count in usual if 2 * count > len(some)):
        seen = Exists(made.filter(trace=OuterRef("pk"), run__name=name))
        if lacking := supply - scoring.in_use(project).filter(seen).count():
            yield name, lacking


def _of_people(project: Project) -> Iterator[Notice]:
    members = project.annotators.filter(user__in=project.memberships.values("user"))
    for each in members.filter(stage__in=(Stage.PAUSED, Stage.FAILED)).select_related("user"):
        said = "is paused, and their work is not used until a reviewer decides"
        text = f"{each.shown_name} {said if each.stage == Stage.PAUSED else Stage.FAILED.label}."
        url = reverse("annotator", args=[project.slug, each.pk])
        yield Notice(text, "Open", url, is_bad=True)


def _of_acceptances(project: Project) -> Iterator[Notice]:
    for each in project.acceptances.filter(
        state=Acceptance.State.DONE, accepted__gt=0, withdrawn_at__isnull=False
    ):
        text = f"The audit of {each.source} no longer supports its labels, so they are not in use."
        yield Notice(text, "Open", reverse("acceptance", args=[project.slug, each.pk]), is_bad=True)


def _of_batches(project: Project) -> Iterator[Notice]:
    batches = routing.open_batches(project) if project.has_batches else []
    if stalled := [each for each in batches if not each.workers]:
        text = (
            f"Traces are waiting for people who are paused or removed, in batch "
            f"{_some([str(each.id) for each in stalled])}."
        )
        yield Notice(text, "See the batches", reverse("batches", args=[project.slug]))


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")
