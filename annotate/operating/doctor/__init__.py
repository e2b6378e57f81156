"""Check all that a site depends on, and say what to do about each fault."""

from collections.abc import Iterator

from annotate.operating.doctor import database, machine, model_servers, services
from annotate.operating.doctor.finding import Finding


def examine() -> Iterator[Finding]:
    first, *others = database.check()
    yield from (first, *others)
    has_database = first.state != "failed"
    yield services.check_broker()
    if has_database:
        yield from services.check_workers()
    yield services.check_scorer()
    yield services.check_storage(has_database=has_database)
    yield machine.check_disk()
    yield machine.check_gpu(has_database=has_database)
    yield from machine.check_address()
    if has_database:
        yield from machine.check_sandbox()
        yield from model_servers.check()
