"""The processes that docker-compose.yml runs, each on its own."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psycopg

from tests.support.harness.services import PostgreSQL, Redis, Service
from tests.support.harness.sites import Site

DATABASES = ("postgresql", "sqlite")


class _Worker(Service):
    def start(self) -> None:
        """Linux shares the CPU among sessions as among containers: this is its `cpu_shares`."""
        super().start()
        with suppress(OSError):
            Path(f"/proc/{self.process.pid}/autogroup").write_text("10")


@dataclass
class Deployment:
    """With no `postgresql` it is on SQLite, and its queue is a folder."""

    site: Site
    postgresql: PostgreSQL | None = None
    redis: Redis | None = None

    def web(self) -> Service:
        flags = ["--port", self.site.port, "--processes", 2 if self.postgresql else 1]
        return self._service("serve", "--without-worker", *flags, port=self.site.port)

    def worker(self, *, gives_way: bool = True) -> Service:
        return self._service(
            "worker", "--without-scheduler", kind=_Worker if gives_way else Service
        )

    def scheduler(self) -> Service:
        return self._service("scheduler")

    def compose_file(self) -> dict[str, Service]:
        own = {"site": self.web(), "worker": self.worker(), "scheduler": self.scheduler()}
        return own | {"scorer": self._service("scorer")}

    def all_in_one(self) -> Service:
        return self._service("serve", "--port", self.site.port, port=self.site.port)

    def rows(self, query: str) -> list[Any]:
        """Read the database itself. If it is down, wait for it."""
        deadline = time.monotonic() + 60
        while True:
            try:
                with closing(self._connect()) as database:
                    return list(database.execute(query).fetchall())
            except (psycopg.OperationalError, sqlite3.OperationalError):
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.3)

    def _connect(self) -> Any:
        if self.postgresql:
            return psycopg.connect(self.postgresql.url())
        return sqlite3.connect(Path(self.site.env["STEPLABEL_HOME"], "steplabel.sqlite3"))

    def _service(
        self, name: str, *flags: object, port: int = 0, kind: type[Service] = Service
    ) -> Service:
        log = self.site.folder / f"{name}.log"
        return kind([*self.site.program, name, *flags], log, port, env=self.site.env)


@contextmanager
def deployment(
    folder: Path,
    database: str,
    disk: Path | None = None,
    venv: Path | None = None,
    **variables: str,
) -> Iterator[Deployment]:
    """Start the database and the broker. Data goes on `disk`, and logs in `folder`."""
    disk = disk or folder
    variables |= {"STEPLABEL_HOME": str(disk / "home"), "STEPLABEL_LOG_FORMAT": "json"}
    with ExitStack() as running:
        postgresql = redis = None
        if database == "postgresql":
            postgresql = running.enter_context(PostgreSQL(disk / "pg", folder / "postgresql.log"))
            redis = running.enter_context(Redis(folder))
        variables["DATABASE_URL"] = postgresql.url() if postgresql else ""
        variables["CELERY_BROKER_URL"] = redis.url if redis else ""
        yield Deployment(Site(folder, venv, **variables), postgresql, redis)
