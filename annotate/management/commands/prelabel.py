import sys
from typing import Any

import msgspec
from django.core.management.base import CommandParser

from annotate.jobs.status import status_of
from annotate.machine import outcomes
from annotate.machine.planning import Plan, Scope
from annotate.machine.tally import Tally
from annotate.management import labelling_flags
from annotate.management.base import SteplabelCommand, text
from annotate.management.foreground import run_here
from annotate.models import Job
from annotate.projects import settings


class Command(SteplabelCommand):
    help = "Have a machine suggest ratings for a project's traces."

    def add_arguments(self, parser: CommandParser) -> None:
        add = parser.add_argument
        add("--project", metavar="SLUG", type=text, required=True)
        labelling_flags.add_flags(parser)
        add("--unlabelled-only", action="store_true", help="leave out labelled traces")
        add("--automatic", action="store_true", help="also do the traces of later imports")
        add("--dry-run", action="store_true", help="show the likely cost, and stop")
        add("--background", action="store_true", help="queue it for a worker")

    def run(self, **options: Any) -> None:
        project = settings.find(options["project"])
        scope = Scope(**{name: options[name] for name in Scope.__struct_fields__})
        recipe, in_foreground = (
            labelling_flags.recipe_from(options, project),
            not options["background"],
        )
        plan = Plan(project, recipe, scope, in_foreground=in_foreground)
        estimate = plan.estimate()
        if options["dry_run"]:
            self.result(estimate, estimate.summary())
            return
        self.note(estimate.summary())
        # There may be no worker to do it.
        if in_foreground and (ungraded := outcomes.ungraded(project)):
            run_here(outcomes.start(project, ungraded, in_foreground=True))
        job = plan.start()
        if in_foreground:
            run_here(job)
        self.report_on(job)

    def report_on(self, job: Job) -> None:
        tally, status = msgspec.convert(job.result, Tally), status_of(job)
        report = msgspec.to_builtins(tally) | {
            "job": job.pk,
            "state": status.state,
            "tokens": job.tokens,
        }
        if status.is_active:
            self.result(report, f"Queued as job {job.pk}.")
            return
        for line in tally.details():
            self.note(line)
        if job.state != Job.State.DONE:
            report["detail"] = job.cause or "The job was cancelled."
            self.note(f"Error: {report['detail']}\nWhat is finished stays, and is not done again.")
        spent = f" {job.tokens:,} tokens." if job.tokens else ""
        self.result(report, f"{tally.source}: {tally.summary()}{spent}")
        if tally.failed or job.state != Job.State.DONE:
            sys.exit(1)
