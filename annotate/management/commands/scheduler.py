from typing import Any

from annotate.jobs import broker
from annotate.management import crew
from annotate.management.base import SteplabelCommand


class Command(SteplabelCommand):
    help = "Start and retry jobs, for workers that run --without-scheduler."

    def run(self, **options: Any) -> None:
        broker.check()
        self.announce("Scheduling.")
        crew.run([], schedules=True)
