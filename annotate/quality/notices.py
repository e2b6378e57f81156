"""What about the quality of a project's labels needs someone's attention."""

from collections.abc import Iterator
from typing import NamedTuple

from django.urls import reverse

from annotate.labelling import feedback, gold, sample
from annotate.models import Annotator, Project
from annotate.people.access import Access
from annotate.words import counted

Stage = Annotator.Stage


class Notice(NamedTuple):
    text: str
    link_text: str
    url: str
    is_bad: bool = False


def notices_for(access: Access) -> list[Notice]:
    project = access.project
    notices = [*_of_people(project), *of_gold(project)] if access.can_review else []
    if access.can_manage:
        notices += _of_acceptances(project)
    own = project.annotators.filter(user=access.user).first()
    if own and (unread := feedback.unread(own).filter(purpose="").values_list("pk", flat=True)):
        url = reverse("feedback", args=[project.slug, unread[0]])
        notices.append(Notice(f"You have {counted(len(unread), 'ruling')} to read.", "Read", url))
    return notices


def of_gold(project: Project) -> Iterator[Notice]:
    url = reverse("gold", args=[project.slug])
    if doubted := project.gold.filter(is_doubted=True, trace__is_archived=False).count():
        text = f"Most people miss {counted(doubted, 'gold trace')}. The key may be wrong."
        yield Notice(text, "Check it", url, is_bad=True)
    supply, needed = gold.in_use(project).count(), project.test_traces * project.test_tries
    if supply < needed:
        text = (
            f"Every try of the entry test would take {needed:,} gold traces. There are {supply:,}."
        )
        yield Notice(text, "Add gold", url)
    is_needed = project.gold_share and supply and project.traces.filter(wanted__gt=0).exists()
    if is_needed and (unchecked := list(gold.run_out(project).select_related("user"))):
        names = _some([each.shown_name for each in unchecked])
        yield Notice(
            f"Gold has run out for {names}. Their work goes on unchecked.", "Add gold", url
        )


def _of_people(project: Project) -> Iterator[Notice]:
    members = project.annotators.filter(user__in=project.memberships.values("user"))
    for each in members.filter(stage__in=(Stage.PAUSED, Stage.FAILED)).select_related("user"):
        said = "is paused, and their work awaits review"
        text = f"{each.shown_name} {said if each.stage == Stage.PAUSED else Stage.FAILED.label}."
        url = reverse("annotator", args=[project.slug, each.pk])
        yield Notice(text, "Look", url, is_bad=True)


def _of_acceptances(project: Project) -> Iterator[Notice]:
    for each in project.acceptances.filter(accepted__gt=0, is_imported=False):
        if sample.is_in_doubt(each):
            text = f"The audit of {each.source} no longer supports the labels that it let through."
            yield Notice(text, "Look", reverse("acceptance", args=[project.slug, each.pk]), True)


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")
