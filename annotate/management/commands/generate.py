from typing import Any, get_args

import msgspec
from django.core.management.base import CommandParser

from annotate.errors import InvalidError
from annotate.formats.json_values import convert
from annotate.formats.records import Split
from annotate.management.arguments import add_set_flag, parse_setting, text
from annotate.management.base import SteplabelCommand, UsageError
from annotate.management.foreground import report_on, run_here
from annotate.management.model_flags import add_model_flags, model_from, named_spec, positive
from annotate.models import ModelServer
from annotate.prelabels.generation import GenerationPlan, GenerationResult, GenerationScope
from annotate.projects import settings
from inference.generation import Sampling


class Command(SteplabelCommand):
    help = "Sample solutions to a project's problems from a model, then split and grade them."

    def add_arguments(self, parser: CommandParser) -> None:
        add = parser.add_argument
        add("--project", metavar="SLUG", type=text, required=True, help="the project")
        add(
            "--samples",
            "-n",
            metavar="N",
            type=positive,
            help="how many solutions to sample for each problem; default: 4",
        )
        add_model_flags(parser)
        names = ", ".join(Sampling.__struct_fields__)
        add_set_flag(parser, f"one of the settings {names}")
        add("--limit", metavar="N", type=positive, help="solve this many problems at most")
        add("--split", choices=get_args(Split), help="solve only the problems in this split")
        add(
            "--without-traces",
            action="store_true",
            help="solve only the problems that have no trace yet",
        )
        add("--dry-run", action="store_true", help="show the likely cost, and stop")
        add("--background", action="store_true", help="queue it for a worker")

    def run(self, **options: Any) -> None:
        given = dict(parse_setting(pair, ("instruction",)) for pair in options["set"])
        given |= {name: options[name] for name in ("samples", "max_tokens") if options[name]}
        try:
            sampling = convert(given, Sampling)
        except InvalidError as error:
            raise UsageError(str(error)) from None
        model = model_from(options, "Generating")
        plan = GenerationPlan(
            settings.find(options["project"]),
            sampling,
            GenerationScope(**{name: options[name] for name in GenerationScope.__struct_fields__}),
            named_spec(model, options),
            model.pk if isinstance(model, ModelServer) else None,
        )
        estimate = plan.estimate()
        if options["dry_run"]:
            self.result(estimate, estimate.summary())
            return
        self.note(estimate.summary())
        job = plan.start(in_foreground=not options["background"])
        if job.is_foreground:
            run_here(job)
        result = msgspec.convert(job.result, GenerationResult)
        report_on(self, job, result, result.summary())
