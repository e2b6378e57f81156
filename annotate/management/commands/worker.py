import signal
import time
from argparse import SUPPRESS
from contextlib import nullcontext
from typing import Any

from django.conf import settings
from django.core.management.base import CommandParser

from annotate import tasks
from annotate.combined import refit
from annotate.jobs import broker
from annotate.management.base import DEFAULT_HOST, SteplabelCommand, UsageError
from annotate.management.reward_models import scorer_address
from annotate.models import Job
from annotate.worker import supervisor
from annotate.worker.processes import exit_with_parent

QUEUES = Job.Queue.values


class Command(SteplabelCommand):
    help = "Do queued jobs, beside `serve` or on another machine."
    claims_storage = True

    def add_arguments(self, parser: CommandParser) -> None:
        add = parser.add_argument
        choices = f"the queues to serve, of {', '.join(QUEUES)}; general includes ranking"
        add("--queues", metavar="Q", nargs="+", default=QUEUES, help=choices)
        add("--burst", action="store_true", help="do what is waiting, with no broker, and exit")
        add(
            "--without-scheduler",
            action="store_true",
            help="leave scheduling to `steplabel scheduler`",
        )
        add("--parent", type=int, help=SUPPRESS)

    def run(self, **options: Any) -> None:
        given = ",".join(options["queues"]).replace("-", "").lower().split(",")
        queues = list(dict.fromkeys(name.strip() for name in given if name.strip()))
        if unknown := [name for name in queues or [""] if name not in QUEUES]:
            raise UsageError(f"“{unknown[0]}” is not a queue. Choose from {', '.join(QUEUES)}.")
        if Job.Queue.GENERAL in queues and Job.Queue.RANKING not in queues:
            queues.append(Job.Queue.RANKING.value)
        if options["burst"]:
            burst(queues)
            return
        if options["parent"]:
            exit_with_parent(options["parent"], signal.SIGINT)
        broker.check()
        if not options["parent"]:
            self.announce(f"Working on {', '.join(queues)}.")
        is_scorer_too = options["parent"] and not settings.SCORER  # the worker that `serve` starts
        with scorer_address(DEFAULT_HOST, 0) if is_scorer_too else nullcontext() as address:
            supervisor.run(queues, schedules=not options["without_scheduler"], scores_on=address)


def burst(queues: list[str]) -> None:
    """Waits out back-offs, rests and dead workers' leases, so that nothing is left half done."""
    unfinished = Job.objects.filter(state=Job.State.ACTIVE, queue__in=queues, is_foreground=False)
    while True:
        tasks.run_periodic_tasks()
        if not tasks.drain(*queues):
            is_resting = Job.Queue.RANKING in queues and refit.has_passes_to_finish()
            if not (is_resting or unfinished.exists()):
                return
            time.sleep(supervisor.TICK_SECONDS)
