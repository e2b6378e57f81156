"""The broker, storage, the workers, the scheduler and the scorer."""

from collections.abc import Iterator
from importlib.metadata import version

from django.conf import settings

from annotate import storage
from annotate.backups import inventory
from annotate.errors import InvalidError, UserError
from annotate.jobs import broker
from annotate.models import Job
from annotate.operating import presence
from annotate.operating.doctor.finding import Finding
from annotate.scoring import link
from annotate.storage import ownership


def check_broker() -> Finding:
    if not settings.CELERY_BROKER_URL:
        return Finding("broker", "ok", "A folder, which serves workers on this machine.")
    try:
        broker.check()
    except InvalidError as error:
        return Finding("broker", "failed", "It cannot be used.", str(error))
    if broker.is_reachable():
        return Finding("broker", "ok", "It answers.")
    remedy = "Start it, and check the host and password in CELERY_BROKER_URL. Jobs wait meanwhile."
    return Finding("broker", "failed", "It does not answer.", remedy)


def check_storage(*, has_database: bool) -> Finding:
    try:
        storage.check()
    except InvalidError as error:
        return Finding(
            "storage", "failed", "Uploads, snapshots and models cannot be kept.", str(error)
        )
    if has_database and ownership.belongs_to_another():
        remedy = "Check DATABASE_URL, or give this site a STEPLABEL_STORAGE of its own."
        return Finding("storage", "failed", "It belongs to another database.", remedy)
    if has_database and (lacking := inventory.lacking_in_storage()):
        remedy = "Check STEPLABEL_HOME and STEPLABEL_STORAGE, and that the volume is mounted."
        return Finding("storage", "failed", f"It lacks {inventory.in_words(lacking)}.", remedy)
    return Finding("storage", "ok", "A file was written, read and deleted.")


def check_workers() -> Iterator[Finding]:
    """A site that is simply not started has no fault, until there is work that nobody takes."""
    on_duty = presence.on_duty()
    queued = Job.objects.filter(state=Job.State.ACTIVE, is_foreground=False)
    if unserved := [queue for queue in Job.Queue.values if not on_duty[queue]]:
        waiting = queued.filter(queue__in=unserved).count()
        detail = f"None works on {', '.join(unserved)}. Jobs that wait for one: {waiting}."
        remedy = f"Start `steplabel serve`, or `steplabel worker --queues {' '.join(unserved)}`."
        yield Finding("workers", "failed" if waiting else "warning", detail, remedy)
    else:
        counts = ", ".join(f"{on_duty[queue]} on {queue}" for queue in Job.Queue.values)
        yield Finding("workers", "ok", f"{counts}.")
    if others := {each.version for each in presence.present()} - {version("steplabel")}:
        detail = f"Some run Steplabel {', '.join(sorted(others))}, which this is not."
        yield Finding("workers", "warning", detail, "Install one version everywhere.")
    if count := on_duty[presence.SCHEDULER]:
        yield Finding("scheduler", "ok", f"{count} running.")
    else:
        detail = "None is running, so nothing is retried, graded or retrained."
        remedy = "Start `steplabel serve`, or `steplabel scheduler`."
        has_workers = set(on_duty) - {presence.SCORER, presence.SITE}
        yield Finding("scheduler", "failed" if has_workers else "warning", detail, remedy)


def check_scorer() -> Finding:
    try:
        link.check()
    except UserError as error:
        return Finding("scorer", "warning", "The score route and Try it do not work.", str(error))
    return Finding("scorer", "ok", "It answers.")
