import sys
from pathlib import Path
from typing import Any

from django.core.management.base import CommandParser

from annotate import trail
from annotate.errors import ConflictError
from annotate.management.backup_files import back_up_to, counts_of, in_words
from annotate.management.base import SteplabelCommand, UsageError


class Command(SteplabelCommand):
    help = "Write the whole site to one file. People can go on working."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", metavar="FILE", help="a zip file to make, or - for stdout")
        parser.add_argument("--overwrite", action="store_true", help="replace FILE if it exists")

    def run(self, **options: Any) -> None:
        name = options["file"]
        if name == "-" and (self.wants_json or sys.stdout.isatty()):
            raise UsageError("A backup on stdout needs a pipe, and leaves no room for --json.")
        if Path(name).is_file() and not options["overwrite"]:
            raise ConflictError(f"{name} is there already. Name another, or pass --overwrite.")
        manifest = back_up_to(name)
        trail.record(None, "exports", "backed_up", f"Backed up the site: {in_words(manifest)}.")
        if name == "-":
            self.note(f"Backed up {in_words(manifest)}.")
        else:
            self.result(counts_of(manifest), f"Backed up {in_words(manifest)}.")
