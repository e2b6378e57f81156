from pathlib import Path
from typing import Any

from django.core.management.base import CommandParser

from annotate import audit_log, schema, storage
from annotate.errors import ConflictError, InvalidError
from annotate.management.base import IS_RUNNING, SteplabelCommand, naming_progress
from annotate.management.commands.backup import back_up_to
from annotate.models import Webhook
from annotate.ops import backup, health, restore
from annotate.ops.backup import Manifest
from annotate.storage import ownership

_HAS_DATA = "This site holds data already. Restore into an empty STEPLABEL_HOME or database"
_HAS_MODELS = "Storage holds models that this backup lacks. Give STEPLABEL_STORAGE an empty place"
_IS_SHARED = "Storage belongs to another database. Give STEPLABEL_STORAGE an empty place"


class Command(SteplabelCommand):
    help = "Bring back a backup, into SQLite or PostgreSQL. Stop the site and its workers first."
    prepares_database = False  # or --check would upgrade it

    def add_arguments(self, parser: CommandParser) -> None:
        add = parser.add_argument
        add("file", metavar="FILE", type=Path, help="a file that `steplabel backup` wrote")
        add("--check", action="store_true", help="only check that the file is whole")
        add("--overwrite", action="store_true", help="replace the data here, after backing it up")

    def run(self, **options: Any) -> None:
        with restore.open_backup(options["file"]) as (packed, manifest):
            held = f"{manifest.describe()}, as of {manifest.made_at:%Y-%m-%d %H:%M} UTC"
            if manifest.lacking:
                lack = f"The backup was made without {backup.describe_missing(manifest.lacking)}."
                if options["check"]:
                    raise InvalidError(f"{lack} The rest is whole: {held}.")
                self.note(lack)
            if options["check"]:
                self.result(manifest.counts(), f"The backup is whole: {held}.")
                return
            self.prepare_database(exclusively=True)
            storage.check()
            if health.wait_for_heartbeat():  # on another machine, or with another data folder
                raise ConflictError(IS_RUNNING)
            if obstacle := _obstacle_to(manifest):
                self._make_way(options["overwrite"], obstacle)
            with naming_progress() as advance:
                restore.replace_site(packed, manifest, advance, removes_other_models=bool(obstacle))
        audit_log.record(None, "settings", "site_restored", f"Restored the site: {held}.")
        if Webhook.objects.filter(is_paused=True).exists():
            self.note("Webhooks are paused. Unless this is a rehearsal, resume them on their page.")
        self.result(manifest.counts(), f"Restored {held}.")

    def _make_way(self, may_overwrite: bool, obstacle: str) -> None:
        if not may_overwrite:
            raise ConflictError(
                f"{obstacle}, or pass --overwrite, which backs up what is here and then "
                "replaces it."
            )
        back_up_to(kept := schema.place_for_copy("before-restore.zip"))
        self.note(f"What was here is backed up at {kept}.")


def _obstacle_to(manifest: Manifest) -> str:
    if restore.holds_data():
        return _HAS_DATA
    # In the same data folder it is a move to another database, and the site is known to be stopped.
    if ownership.belongs_to_another() and not ownership.is_in_data_folder():
        return _IS_SHARED
    return _HAS_MODELS if restore.holds_other_models(manifest) else ""
