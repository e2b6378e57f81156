"""What a person can most usefully do now in a project. The overview opens with it."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from django.urls import reverse

from annotate.accounts.access import Access
from annotate.imports import uploads
from annotate.models import Acceptance, Annotator, Assignment, Job, ModelServer
from annotate.prelabels import generation, recommendations
from annotate.prelabels import job as prelabel_job
from annotate.prelabels.runs import roughly
from annotate.projects import progress
from annotate.projects.progress import Progress
from annotate.queue import queries, rebuild, routing
from annotate.review import cases
from annotate.words import pluralize

# One person can label this many traces in a few days.
_ENOUGH_FOR_ONE = 500
# Below this, a target's random start and its audit would take every trace anyway.
_FEWEST_FOR_TARGET = 100
# A judge is proposed once it has missed this share of the queue, judged by so many traces.
_UNJUDGED_SHARE, _TRACES_LOOKED_AT = 0.1, 2000


class NextStep(NamedTuple):
    """With no `url` there is nothing to do but wait. A step that `can_wait` follows the others."""

    text: str
    button: str = ""
    url: str = ""
    can_wait: bool = False


def next_steps(access: Access, shown: Progress) -> list[NextStep]:
    """Return the steps that apply, the most useful first. Only a lone step can have no `url`."""
    steps = sorted(_Planner(access, shown).steps(), key=lambda step: step.can_wait)
    if steps or rebuild.is_recounting(access.project):
        return steps
    return [NextStep("There is nothing for you to label now.")]


def _has_work(annotator: Annotator) -> bool:
    in_hand = Assignment.objects.filter(annotator=annotator, state__in=Assignment.PENDING)
    is_done = (reason := queries.empty_reason(annotator)) == "done_for_you"
    if reason == "sent_to_others":
        # Anyone gets the traces of a batch whose people are all paused or removed.
        is_done = all(batch.workers for batch in routing.open_batches(annotator.project))
    return not annotator.is_stopped and (not is_done or in_hand.exists())


class _Planner:
    def __init__(self, access: Access, shown: Progress) -> None:
        self._access, self._project, self._shown = access, access.project, shown

    def steps(self) -> Iterator[NextStep]:
        access, shown = self._access, self._shown
        if not shown.rateable:
            yield self._add_traces()
            return
        if access.can_manage and shown.left:
            yield from self._prelabel()
            yield from self._set_target()
            yield from self._invite()
        if access.can_review and (waiting := cases.waiting(self._project)):
            text = f"A reviewer's decision is needed on {pluralize(waiting, 'trace')}."
            yield NextStep(text, "Review", self._url("review"))
        if shown.left:
            yield from self._label()
        if access.can_manage and shown.labelled:
            yield self._export()

    @cached_property
    def _has_begun(self) -> bool:
        """Once people are at work, advice on setting up no longer comes first."""
        return self._project.annotations.filter(assignment__isnull=False).exists()

    def _url(self, route: str, *arguments: int) -> str:
        return reverse(route, args=[self._project.slug, *arguments])

    def _add_traces(self) -> NextStep:
        project, access = self._project, self._access
        if archived := progress.archived(project).count():
            text = f"This project has {pluralize(archived, 'archived trace')}, and none in use."
            url = f"{self._url('traces')}?status=archived" if access.can_review else ""
            return NextStep(text, "Show the archived traces", url)
        if not access.can_manage:
            return NextStep("This project has no traces yet. One of its researchers can add some.")
        adding = project.jobs.filter(kind__in=(uploads.KIND, generation.KIND))
        if job := adding.filter(state=Job.State.ACTIVE).first():
            return NextStep("Traces are being added.", "Follow the job", self._url("job", job.pk))
        if problems := project.problems.count():
            text = (
                f"This project has {pluralize(problems, 'problem')}, but no steps to rate. "
                "Have a model solve them, or import its solutions."
            )
            return NextStep(text, "Generate traces", self._url("generate"))
        text = "This project has no traces yet. Import a file of solutions, chats or agent runs."
        return NextStep(text, "Import traces", self._url("import"))

    def _prelabel(self) -> Iterator[NextStep]:
        project = self._project
        jobs = project.jobs.filter(kind=prelabel_job.KIND, queue=Job.Queue.PRELABEL).order_by("pk")
        if jobs.filter(state=Job.State.ACTIVE).exists() or not (unjudged := self._unjudged()):
            return
        if (last := jobs.last()) and last.state in (Job.State.FAILED, Job.State.STOPPED):
            text = f"The run of {last.title} stopped before it had rated every trace."
            yield NextStep(text, "See why", self._url("job", last.pk))
        elif ModelServer.objects.exists():
            tokens = recommendations.Recommender(project).tokens_for("judge", unjudged)
            text = (
                f"No model has rated {pluralize(unjudged, 'trace')} yet. A judge would take about "
                f"{roughly(tokens)} tokens, and leave people less to read."
            )
            url = f"{self._url('prelabels')}?method=judge"
            yield NextStep(text, "Run the judge", url, can_wait=self._has_begun)
        elif self._access.user.is_admin:
            text = (
                "A language model can rate the steps first, so that people read only the traces "
                "that it is unsure of. Connect one that you run, or a hosted API."
            )
            url = f"{reverse('new_server')}?project={project.slug}"
            yield NextStep(text, "Add a model", url, self._has_begun or bool(project.target_error))

    def _unjudged(self) -> int:
        """Count the waiting traces that no model has seen. In a long queue this is an estimate."""
        waiting = self._project.traces.filter(annotations_needed__gt=0).order_by("draw")
        ids = list(waiting.values_list("pk", flat=True)[:_TRACES_LOOKED_AT])
        some = self._project.traces.filter(pk__among=ids)
        missed = recommendations.unseen(some, recommendations.model_sources(self._project)).count()
        share = missed / max(1, len(ids))
        return round(share * self._shown.left) if share >= _UNJUDGED_SHARE else 0

    def _set_target(self) -> Iterator[NextStep]:
        project = self._project
        if project.target_error or self._shown.left < _FEWEST_FOR_TARGET:
            return
        # A target cannot be set beside an audit that someone has chosen.
        audits = project.acceptances.filter(is_imported=False)
        if (audits.filter(state__in=Acceptance.UNDER_WAY) | audits.filter(accepted__gt=0)).exists():
            return
        text = (
            "Say how much error you can accept. People then label only the traces that this "
            "needs, and the rest are accepted from the machine after an audit."
        )
        can_wait = self._has_begun or not recommendations.model_sources(project).exists()
        yield NextStep(text, "Set a target", f"{self._url('settings')}#target", can_wait)

    def _invite(self) -> Iterator[NextStep]:
        project, url = self._project, self._url("people")
        users = {*project.memberships.values_list("user", flat=True), self._access.user.pk}
        users |= set(project.annotators.filter(user__is_admin=True).values_list("user", flat=True))
        if len(users) < project.overlap:
            text = (
                f"The overlap asks for {project.overlap} people on a trace, and this project has "
                f"only {len(users)}."
            )
            yield NextStep(text, "Invite people", url, can_wait=project.invitations.exists())
        elif len(users) == 1 and not project.invitations.exists():
            text = (
                f"You are the only person here, with {pluralize(self._shown.left, 'trace')} to go."
            )
            can_wait = self._has_begun or self._shown.left <= _ENOUGH_FOR_ONE
            yield NextStep(text, "Invite people", url, can_wait)

    def _label(self) -> Iterator[NextStep]:
        own = self._project.annotators.filter(user=self._access.user).first()
        if own and not _has_work(own):
            return
        text = f"There {'is' if self._shown.left == 1 else 'are'} "
        text += f"{pluralize(self._shown.left, 'trace')} without a label."
        if self._project.target_error and self._access.can_manage:
            text += " People label until the audit shows that the target is met."
        yield NextStep(text, "Label traces", self._url("label"))

    def _export(self) -> NextStep:
        labels = pluralize(self._shown.labelled, "label")
        if self._shown.left or self._shown.held or rebuild.is_recounting(self._project):
            return NextStep(f"You have {labels} so far.", "Export", self._url("export"), True)
        text = f"The work is finished, with {labels}."
        return NextStep(text, "Export the labels", self._url("export"))
