import signal
from argparse import SUPPRESS
from typing import Any

from django.core.management.base import CommandParser

from annotate.management.base import SteplabelCommand
from annotate.management.parentage import end_with
from annotate.webhooks import outbox


class Command(SteplabelCommand):
    help = "Send the webhook deliveries that are due, and exit. The scheduler does so by itself."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--parent", type=int, help=SUPPRESS)

    def run(self, **options: Any) -> None:
        if options["parent"]:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl+C is the parent's to deal with
            end_with(options["parent"], signal.SIGTERM)
        attempts = outbox.send_what_is_due()
        self.result({"attempts": attempts}, f"Attempts made: {attempts:,}.")
