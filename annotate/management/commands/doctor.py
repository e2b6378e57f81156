import sys
from typing import Any

from django.core.management.base import CommandParser

from annotate.errors import ConflictError
from annotate.management.base import SteplabelCommand, printable
from annotate.ops import doctor, health
from annotate.ops.doctor import Finding


class Command(SteplabelCommand):
    help = "Check the database, broker, workers, storage, disk, GPU and model servers."
    prepares_database = False

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--heartbeat",
            action="store_true",
            help="only check that a worker, scheduler or scorer is alive on this host",
        )

    def run(self, **options: Any) -> None:
        if options["heartbeat"]:
            if not health.live_on_this_host().exists():
                raise ConflictError("No worker or scheduler on this host has been heard from.")
            self.result({"ok": True}, "Alive.")
            return
        findings = list(doctor.examine())
        is_sound = all(each.state != "failed" for each in findings)
        self.result({"ok": is_sound, "checks": findings}, "\n".join(map(_line, findings)))
        if not is_sound:
            sys.exit(1)


def _line(finding: Finding) -> str:
    state = "FAILED" if finding.state == "failed" else finding.state
    remedy = f"\n{'':23}{finding.remedy}" if finding.remedy else ""
    return printable(f"{state:9}{finding.check:14}{finding.detail}{remedy}")
