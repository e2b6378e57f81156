from typing import Any

from django.core.management.base import CommandParser

from annotate.management.base import DEFAULT_HOST, SteplabelCommand
from annotate.management.reward_models import scorer_address
from annotate.worker import supervisor


class Command(SteplabelCommand):
    help = "Keep reward models loaded for the score route, where `serve` runs --without-worker."
    claims_storage = True

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--host", default=DEFAULT_HOST, help="the address to listen on; default: %(default)s"
        )
        parser.add_argument(
            "--port", type=int, default=0, help="the port to listen on; default: any that is free"
        )

    def run(self, **options: Any) -> None:
        with scorer_address(options["host"], options["port"]) as address:
            self.announce(f"Scoring on port {address[1]}.")
            supervisor.run([], schedules=False, scores_on=address)
