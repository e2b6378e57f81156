import sys
import time
from collections.abc import Iterator
from typing import Any, Self

from steplabel.client.connection import Connection, SteplabelError

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0
# A site that restarts does not end its jobs.
_PATIENCE_SECONDS = 60


class JobError(SteplabelError):
    """The job ended without being done. What it had finished stays."""

    def __init__(self, job: "Job") -> None:
        super().__init__(f"Job {job.id} ended as {job.state}. {job.status['cause']}".strip())
        self.job = job


class Job:
    """Long work on the site. `status` is what the site last said of it."""

    def __init__(self, connection: Connection, status: dict[str, Any]) -> None:
        self._connection, self.status = connection, status

    @property
    def id(self) -> int:
        return int(self.status["id"])

    @property
    def state(self) -> str:
        return str(self.status["state"])

    def refresh(self) -> Self:
        self.status = self._connection.call("GET", f"jobs/{self.id}/")
        return self

    def follow(self, timeout: float | None = None) -> Iterator[Self]:
        """Yield the job now, and after each look at it, until it has ended."""
        began = answered = time.monotonic()
        pause = _FIRST_PAUSE
        yield self
        while self.state in ("waiting", "running"):
            if timeout is not None and time.monotonic() - began > timeout:
                raise TimeoutError(f"{self!r} goes on. {self.status['cause']}".strip())
            time.sleep(pause)
            pause = min(pause * 1.5, _LONGEST_PAUSE)
            try:
                self.refresh()
            except SteplabelError as error:
                if (error.status or 500) < 500 or time.monotonic() - answered > _PATIENCE_SECONDS:
                    raise
            else:
                answered = time.monotonic()
                yield self

    def wait(self, timeout: float | None = None, *, quiet: bool = False) -> dict[str, Any]:
        """Show progress on stderr until the job ends, and return its result."""
        shown = ""
        for _ in self.follow(timeout):
            if not quiet and (line := f"{self} {self.status['cause']}".strip()) != shown:
                print(f"\r{line:<{len(shown)}}", end="", file=sys.stderr, flush=True)
                shown = line
        if shown:
            print(file=sys.stderr)
        if self.state != "done":
            raise JobError(self)
        return dict(self.status["result"] or {})

    def cancel(self) -> None:
        self.status = self._connection.call("POST", f"jobs/{self.id}/cancel/")

    def resume(self, token_budget: int | None = None) -> Self:
        body = {"token_budget": token_budget}
        self.status = self._connection.call("POST", f"jobs/{self.id}/resume/", json=body)
        return self

    def __str__(self) -> str:
        done, total = self.status["done"], self.status["total"]
        return f"{self.status['title']}: {self.state}" + (f", {done / total:.0%}" if total else "")

    def __repr__(self) -> str:
        return f"<Job {self.id}, {self}>"
