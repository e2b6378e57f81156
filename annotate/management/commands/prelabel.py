import shlex
from typing import Any

import msgspec
from django.core.management.base import CommandParser

from annotate.combined import refit
from annotate.management import model_flags, reward_models
from annotate.management.arguments import add_flags, from_flags, text
from annotate.management.base import SteplabelCommand, UsageError
from annotate.management.foreground import grade_here, report_on, run_here
from annotate.models import Job, Project, SuggestionRun
from annotate.models.suggestions import COMBINED, REWARD_MODEL
from annotate.prelabels import sources
from annotate.prelabels.job import PrelabelResult, ScoringTally
from annotate.prelabels.runs import RunPlan, RunScope
from annotate.prelabels.source_comparison import PairedSources, predecessor_of
from annotate.projects import settings
from annotate.reward_models import rescore, train_requests
from annotate.traces.search import Filter
from annotate.words import pluralize


class Command(SteplabelCommand):
    help = "Have a machine suggest ratings for a project's traces."

    def add_arguments(self, parser: CommandParser) -> None:
        add = parser.add_argument
        add("--project", metavar="SLUG", type=text, required=True, help="the project")
        model_flags.add_labeller_flags(parser, more_methods=[COMBINED])
        add("--unlabelled-only", action="store_true", help="leave out labelled traces")
        add(
            "--labelled-only",
            action="store_true",
            help="do only the labelled traces that sources are measured on",
        )
        add(
            "--retry",
            action="store_true",
            help="also redo the traces on which the labeller abstained",
        )
        add("--force", action="store_true", help="go on even if most replies are of no use")
        add("--automatic", action="store_true", help="also do the traces of later imports")
        add("--dry-run", action="store_true", help="show the likely cost, and stop")
        add("--background", action="store_true", help="queue it for a worker")
        add_flags(parser.add_argument_group("choosing traces"), Filter)

    def run(self, **options: Any) -> None:
        project = settings.find(options["project"])
        options["where"] = from_flags(options, Filter)
        scope = RunScope(**{name: options[name] for name in RunScope.__struct_fields__})
        in_foreground = not options["background"]
        if scope.where.outcome:
            grade_here(project)
        if options["method"] == REWARD_MODEL:
            self.score(project, scope, options)
            return
        if options["method"] == COMBINED:
            self.combine(project, scope, options)
            return
        config = model_flags.config_from(options, project)
        plan = RunPlan(project, config, scope, in_foreground=in_foreground)
        estimate = plan.estimate()
        if options["dry_run"]:
            self.result(estimate, estimate.summary())
            return
        self.note(estimate.summary())
        if in_foreground:
            grade_here(project)
        job = plan.start()
        if in_foreground:
            run_here(job)
        if scope.labelled_only and job.state == Job.State.DONE:
            self.compare(sources.find(project, job.arguments["run_id"]))
        self.report(job, PrelabelResult)

    def compare(self, run: SuggestionRun) -> None:
        if earlier := predecessor_of(run):
            compared = PairedSources(run.project, run, earlier).comparison(with_auroc=False)
            more = ["--project", run.project.slug, "--compare", run.name, earlier.name]
            self.note(f"{compared.summary()}\nFor more: steplabel sources {shlex.join(more)}")

    def score(self, project: Project, scope: RunScope, options: dict[str, Any]) -> None:
        if options["model"] or options["server"]:
            self.register_model(project, options)
        if options["dry_run"]:
            estimate = rescore.estimate(project, scope)
            self.result(estimate, f"{pluralize(estimate.traces, 'trace')} for {estimate.source}.")
            return
        job = rescore.start(project, scope, in_foreground=not options["background"])
        if job.is_foreground:
            run_here(job)
        self.report(job, ScoringTally)

    def combine(self, project: Project, scope: RunScope, options: dict[str, Any]) -> None:
        if options["model"] or options["server"] or options["set"]:
            raise UsageError(f"{COMBINED} weighs the other sources. It has no model or settings.")
        if options["dry_run"]:
            estimate = refit.estimate(project, scope)
            self.result(estimate, estimate.summary())
            return
        if in_foreground := not options["background"]:
            grade_here(project)
        job = refit.start(project, scope, in_foreground=in_foreground)
        if in_foreground:
            run_here(job)
        self.report(job, refit.CombiningResult)

    def register_model(self, project: Project, options: dict[str, Any]) -> None:
        """Only the version in use scores, so a named model must first become that."""
        if not options["model"] or options["dry_run"]:
            raise UsageError("For prm, --server needs --model, and --dry-run takes neither.")
        origin = reward_models.origin_from(
            options["model"], options["server"], options["key_variable"]
        )
        outcome = reward_models.outcome_of_run(
            train_requests.register_pretrained(project, origin, None, in_foreground=True)
        )
        self.note(outcome.message)
        train_requests.require_in_use(project, origin)

    def report(self, job: Job, shape: type[PrelabelResult]) -> None:
        result = msgspec.convert(job.result, shape)
        report_on(self, job, result, f"{result.source}: {result.summary()}")
