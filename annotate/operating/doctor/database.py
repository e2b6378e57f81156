"""Does the database answer, is it at our version, and does it keep what it acknowledges?"""

from collections.abc import Iterator
from functools import partial

from django.db import Error as DatabaseError
from django.db import connection
from django.utils import timezone

from annotate import db, schema
from annotate.operating.doctor.finding import Finding
from annotate.operating.readiness import is_read_only

_finding = partial(Finding, "database")
_CLOCK_SECONDS = 3
_POSTGRESQL = """
    SELECT current_setting('fsync'), current_setting('synchronous_commit'),
        current_setting('server_encoding'), current_setting('max_connections')::int,
        (SELECT COUNT(*) FROM pg_stat_activity WHERE backend_type = 'client backend'),
        clock_timestamp()
"""


def check() -> list[Finding]:
    """The first finding says whether the database can be used at all."""
    try:
        first = _check_version()
        return [first, *(_check_postgresql() if connection.vendor == "postgresql" else ())]
    except DatabaseError as error:
        remedy = (
            "Check that PostgreSQL is running, and the host, name and password in DATABASE_URL."
            if connection.vendor == "postgresql"
            else "Check the disk. If the file is damaged, move it away and restore a backup."
        )
        return [_finding("failed", str(error).strip().partition("\n")[0], remedy)]


def _check_version() -> Finding:
    if is_read_only():
        return _finding("failed", "It is read-only.", "Point DATABASE_URL at the primary.")
    if not schema.current():
        db.prepare()
    if not schema.is_known(at := schema.current()):
        return _finding("failed", f"A newer Steplabel took it to {at}.", "Upgrade Steplabel here.")
    if at != schema.newest():
        remedy = "Stop the older site and its workers. The next other command upgrades it."
        return _finding("failed", f"It is at an earlier version, {at}.", remedy)
    release = ".".join(map(str, connection.get_database_version()))
    return _finding("ok", f"{connection.display_name} {release}, up to date.")


def _check_postgresql() -> Iterator[Finding]:
    with connection.cursor() as cursor:
        cursor.execute(_POSTGRESQL)
        fsync, synchronous, encoding, most, used, its_time = cursor.fetchone()
    if "off" in (fsync, synchronous):
        detail = "A crash could lose labels that were acknowledged."
        yield _finding("warning", detail, "Turn on fsync and synchronous_commit.")
    if encoding != "UTF8":
        remedy = "Back up, and restore into a database that is made with ENCODING 'UTF8'."
        yield _finding("warning", f"Its encoding, {encoding}, cannot hold all text.", remedy)
    if used > 0.8 * most:
        remedy = "Raise max_connections. Allow 25 for each web process, and 10 for each worker."
        yield _finding("warning", f"{used} of its {most} connections are in use.", remedy)
    if (apart := abs((timezone.now() - its_time).total_seconds())) > _CLOCK_SECONDS:
        detail = f"Its clock and this machine's are {apart:.0f} s apart, which upsets leases."
        yield _finding("warning", detail, "Run NTP on every machine.")
