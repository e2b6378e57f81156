from typing import Any

from django.core.management.base import CommandParser

from annotate.errors import NotFoundError
from annotate.jobs import lifecycle
from annotate.jobs.status import JobStatus, statuses_of
from annotate.management.arguments import text
from annotate.management.base import SteplabelCommand, printable
from annotate.management.model_flags import positive
from annotate.models import Job, Project
from annotate.prelabels import resuming
from annotate.projects import settings

SHOWN = 20


class Command(SteplabelCommand):
    help = "List the latest jobs, or cancel, resume or retry one."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--project", metavar="SLUG", type=text, help="list only this project's jobs"
        )
        action = parser.add_mutually_exclusive_group()
        action.add_argument(
            "--cancel",
            metavar="ID",
            type=positive,
            help="stop the job, and keep what it has finished",
        )
        action.add_argument(
            "--resume", metavar="ID", type=positive, help="queue what is left of the job"
        )
        action.add_argument(
            "--retry",
            metavar="ID",
            type=positive,
            help="resume the job, and also redo the traces that failed or got no suggestion",
        )
        parser.add_argument(
            "--token-budget", metavar="N", type=positive, help="with --resume: a new token budget"
        )
        parser.add_argument(
            "--force", action="store_true", help="go on even if most replies are of no use"
        )

    def run(self, **options: Any) -> None:
        jobs = settings.find(options["project"]).jobs.all() if options["project"] else Job.objects
        if chosen := options["cancel"] or options["resume"] or options["retry"]:
            jobs = jobs.filter(pk=chosen)
            if (job := jobs.first()) is None:
                raise NotFoundError(f"There is no job {chosen}.")
            if options["cancel"]:
                lifecycle.cancel(job)
            else:
                budget, retry = options["token_budget"], bool(options["retry"])
                resuming.resume(job, resuming.Resumption(budget, retry, options["force"]))
        latest = list(jobs.select_related("project").order_by("-pk")[:SHOWN])
        statuses = statuses_of(latest)
        projects = [None if options["project"] else each.project for each in latest]
        lines = "\n".join(map(line_of, statuses, projects))
        self.result({"jobs": statuses}, lines or "No jobs yet.")


def line_of(job: JobStatus, project: Project | None) -> str:
    title = f"{project.slug}: {job.title}" if project else job.title
    progress = f"{job.done:,} of {job.total:,} {job.unit}s" if job.unit else ""
    tokens = f"{job.tokens:,} tokens" if job.tokens else ""
    facts = ", ".join(filter(None, [title, progress, tokens]))
    return printable(f"{job.id:>5}  {job.state:<10}{facts}. {job.cause}".rstrip())
