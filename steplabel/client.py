"""Use a Steplabel site from Python. It needs only httpx.

from steplabel.client import Client

project = Client("http://127.0.0.1:8000", token).project("algebra", create=True)
project.import_file("traces.jsonl")
project.prelabel("arithmetic").wait()
rows = project.export("stepwise", split="train")
"""

import json
import logging
import math
import os
import sys
import time
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from os import PathLike
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, Self
from urllib.parse import quote

import httpx

__all__ = ["Client", "Job", "JobError", "Project", "SteplabelError"]


Json = dict[str, Any]
AnyPath = str | PathLike[str]


_BUSY = (429, 503)
# No answer at all, or a proxy's word for that.
_OUTAGE = (None, 502, 504)
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 10.0


_FIRST_POLL, _LONGEST_POLL = 0.1, 2.0
# A site that restarts does not end its jobs.
_PATIENCE_SECONDS = 60

_CHOOSING_PROBLEMS = ("limit", "split", "without_traces", "token_budget")
_ITEMS_A_REQUEST, _BYTES_A_REQUEST = 64, 500_000


logger = logging.getLogger("steplabel.client")


class SteplabelError(Exception):
    """The site refused, or could not be reached. `status` is its HTTP status, if it answered."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class JobError(SteplabelError):
    """The job ended without being done. What it had finished stays."""

    def __init__(self, job: "Job") -> None:
        super().__init__(f"Job {job.id} ended as {job.state}. {job.status['cause']}".strip())
        self.job = job


class Connection:
    """Requests to a site. `retry_outages` is only for those that are safe to repeat.

    The retries are a plain loop, because a trainer's environment may have only httpx.
    """

    def __init__(
        self,
        url: str | None,
        token: str | None,
        timeout: float | None,
        *,
        retry_outages: bool = False,
    ) -> None:
        token = token or os.environ.get("STEPLABEL_TOKEN")
        if not token:
            raise SteplabelError(
                "Give a token, or set STEPLABEL_TOKEN. `steplabel token NAME` prints one."
            )
        self.url = (url or os.environ.get("STEPLABEL_URL") or "http://127.0.0.1:8000").rstrip("/")
        self._patience = math.inf if timeout is None else timeout
        self._retried = (*_BUSY, *_OUTAGE) if retry_outages else _BUSY
        self.http = httpx.Client(
            base_url=f"{self.url}/api/v1/",
            headers={"Authorization": f"Bearer {token.strip()}"},
            timeout=timeout,
        )

    def call(self, method: str, path: str, **request: Any) -> Any:
        reply = self._send(self.http.build_request(method, path, **request), stream=False)
        if not reply.headers.get("Content-Type", "").startswith("application/json"):
            raise SteplabelError(f"{self.url} does not answer as Steplabel does.")
        return reply.json()

    @contextmanager
    def stream(self, method: str, path: str, **request: Any) -> Iterator[httpx.Response]:
        reply = self._send(self.http.build_request(method, path, **request), stream=True)
        with closing(reply), self._network_errors():
            yield reply

    def _send(self, request: httpx.Request, *, stream: bool) -> httpx.Response:
        """Ask again until the timeout is used up. httpx rewinds a file for each try."""
        began, waited, pause = time.monotonic(), 0.0, _FIRST_PAUSE
        while True:
            wait = pause
            try:
                with self._network_errors():
                    reply = self.http.send(request, stream=stream)
                    if reply.is_success:
                        return reply
                    reply.read()
                if (asked := reply.headers.get("Retry-After", "")).isdecimal():
                    wait = max(float(asked), _FIRST_PAUSE)
                raise SteplabelError(_cause(reply), reply.status_code)
            except SteplabelError as error:
                # A site that hangs uses up the timeout too.
                used = time.monotonic() - began if error.status in _OUTAGE else waited
                if error.status not in self._retried or used + wait > self._patience:
                    raise
                if not waited:
                    logger.warning("Waiting for Steplabel: %s", error)
            time.sleep(wait)
            waited, pause = waited + wait, min(2 * pause, _LONGEST_PAUSE)

    @contextmanager
    def _network_errors(self) -> Iterator[None]:
        try:
            yield
        except httpx.HTTPError as error:
            raise SteplabelError(f"The connection to {self.url} failed: {error}") from error


def _cause(reply: httpx.Response) -> str:
    try:
        return str(reply.json()["detail"])
    except (ValueError, LookupError, TypeError):
        moved = f" It points to {reply.headers['Location']}." if reply.has_redirect_location else ""
        return f"{reply.url} answered {reply.status_code} {reply.reason_phrase}.{moved}"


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
        pause = _FIRST_POLL
        yield self
        while self.state in ("waiting", "running"):
            if timeout is not None and time.monotonic() - began > timeout:
                raise TimeoutError(f"{self!r} goes on. {self.status['cause']}".strip())
            time.sleep(pause)
            pause = min(pause * 1.5, _LONGEST_POLL)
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

    def resume(self, token_budget: int | None = None, **options: bool) -> Self:
        """`retry=True` also does what failed or abstained, and `force=True` never stops early."""
        body = {"token_budget": token_budget, **options}
        self.status = self._connection.call("POST", f"jobs/{self.id}/resume/", json=body)
        return self

    def __str__(self) -> str:
        done, total = self.status["done"], self.status["total"]
        return f"{self.status['title']}: {self.state}" + (f", {done / total:.0%}" if total else "")

    def __repr__(self) -> str:
        return f"<Job {self.id}, {self}>"


class Project:
    """Keyword `options` and `filters` are the API's own. `map` and `meta` take dicts."""

    def __init__(self, connection: Connection, slug: str) -> None:
        self._connection, self.slug = connection, slug
        self._path = f"projects/{quote(slug, safe='')}/"

    def summary(self) -> Json:
        return self._call("GET", "")

    def configure(self, **settings: Any) -> Json:
        return self._call("PATCH", "", json={"settings": settings})

    def import_file(self, path: AnyPath, **options: Any) -> Json:
        """Import a file, wait for it, and return the report. Rejected records give a warning."""
        with Path(path).open("rb") as file:
            return self._import(Path(path).name, file, options)

    def import_records(self, records: Iterable[Mapping[str, Any]], **options: Any) -> Json:
        """The same for dicts in any format, such as a list, a data set or a data frame."""
        if hasattr(records, "to_dict") and hasattr(records, "columns"):
            records = records.to_dict("records")
        with TemporaryFile() as file:
            for record in records:
                file.write(json.dumps(dict(record), default=_plain).encode() + b"\n")
            file.seek(0)
            return self._import("records.jsonl", file, options)

    def imports(self) -> list[Json]:
        """Return the latest 100 imports, newest first."""
        return list(self._call("GET", "imports/")["imports"])

    def undo_import(self, import_id: int, *, dry_run: bool = False) -> Json:
        """Take an import back, wait for that, and return the report. People's work is kept."""
        body = {"dry_run": dry_run, "background": True}
        reply = self._call("POST", f"imports/{int(import_id)}/undo/", json=body)
        report: Json = reply if dry_run else Job(self._connection, reply).wait()
        return report

    def export(self, format: str, **options: Any) -> list[Json]:
        """Return the rows of a JSON Lines format. `download` takes any format, at any size."""
        path = f"{self._path}exports/{quote(format, safe='')}/"
        with self._connection.stream("GET", path, params=_given(options)) as reply:
            if "ndjson" not in reply.headers["Content-Type"]:
                raise SteplabelError(f"{format} is not JSON Lines. Save it with download().")
            return [json.loads(line) for line in reply.iter_lines()]

    def export_report(self, format: str, **options: Any) -> Json:
        """Count what that export holds, and what its format loses."""
        return self._call(
            "GET", f"exports/{quote(format, safe='')}/report/", params=_given(options)
        )

    def download(self, format: str, path: AnyPath, **options: Any) -> Path:
        """Save an export. `huggingface` becomes a folder, unless the path ends in .zip."""
        return self._save(f"exports/{quote(format, safe='')}/", Path(path), options)

    def snapshot(self, name: str, format: str, **options: Any) -> Job:
        return self._start("snapshots/", name=name, format=format, options=_given(options))

    def snapshots(self) -> list[Json]:
        return list(self._call("GET", "snapshots/")["snapshots"])

    def download_snapshot(self, name: str, path: AnyPath) -> Path:
        return self._save(f"snapshots/{quote(name, safe='')}/", Path(path), {})

    def traces(self, **filters: Any) -> Iterator[Json]:
        """Yield a short description of each trace that passes the filters."""
        after: int | None = 0
        while after is not None:
            page = self._call("GET", "traces/", params=_given(filters) | {"after": after})
            yield from page["traces"]
            after = page["after"]

    def trace(self, trace_id: str) -> Json:
        return self._call("GET", f"traces/{quote(trace_id, safe='')}/")

    def correct_reference(self, trace_id: str, **references: str | float | None) -> Json:
        """Set `answer`, `reference_solution` or both. None removes one."""
        return self._call("PATCH", f"traces/{quote(trace_id, safe='')}/reference/", json=references)

    def act(self, action: str, *, where: Mapping[str, Any]) -> int:
        """Apply `queue_first`, `archive` or `restore`, and return to how many traces."""
        body = {"action": action, "where": _given(where)}
        return int(self._call("POST", "traces/actions/", json=body)["traces"])

    def assign(
        self, people: str | Iterable[str], *, where: Mapping[str, Any], **options: Any
    ) -> Json:
        """Send traces to these members, as a batch. It also takes `name`, `note` and `dry_run`."""
        names = [people] if isinstance(people, str) else list(people)
        return self._call(
            "POST", "batches/", json={"people": names, "where": _given(where)} | options
        )

    def batches(self) -> list[Json]:
        """List the batches, newest first, with how far each of their people has come."""
        return list(self._call("GET", "batches/")["batches"])

    def take_back(self, batch_id: int) -> int:
        """Return a batch's unfinished traces to the ordinary queue, and count them."""
        return int(self._call("POST", f"batches/{batch_id:d}/take-back/")["returned"])

    def prelabel(self, method: str, **options: Any) -> Job:
        where = _given(options.pop("where", {}))
        return self._start("prelabel/", method=method, where=where, **options)

    def generate(self, server: str, samples: int = 4, **options: Any) -> Job:
        chosen = {name: options.pop(name) for name in _CHOOSING_PROBLEMS if name in options}
        settings = {"samples": samples} | options
        return self._start("generate/", server=server, settings=settings, **chosen)

    def train(self, **settings: Any) -> Job:
        return self._start("train/", **settings)

    def score(
        self,
        items: Iterable[Mapping[str, Any]],
        *,
        version: int | None = None,
        aggregation: str | None = None,
    ) -> list[Json]:
        """Score any number of items, each with a `problem` and its `steps` or `response`."""
        scored: list[Json] = []
        for batch in _in_requests(items):
            body = {"items": batch, "version": version, "aggregation": aggregation}
            reply = self._call("POST", "score/", content=json.dumps(body, default=_plain))
            scored += reply["items"]
            version = reply["version"]  # a promotion meanwhile must not change the model
        return scored

    def scorer(self, version: int | None = None, aggregation: str | None = None) -> Json:
        """Have a model loaded, and return its `version`, `aggregation` and `threshold`."""
        body: Json = {"items": [], "version": version, "aggregation": aggregation}
        reply = self._call("POST", "score/", json=body)
        return {name: value for name, value in reply.items() if name != "items"}

    def send_back(self, items: Iterable[Mapping[str, Any]], version: int) -> int:
        """Queue solutions that fooled a version, and return how many were new and not held out."""
        bodies = ({"items": batch, "version": version} for batch in _in_requests(items))
        return sum(self._call("POST", "send-back/", json=each)["added"] for each in bodies)

    def best_of_n(self, version: int) -> Json:
        """Have a version's best-of-N report made afresh, wait for it, and return it."""
        self._start(f"models/{version:d}/best-of-n/").wait()
        return dict(self._call("GET", f"models/{version:d}/")["best_of_n"])

    def sources(self) -> list[Json]:
        """List the sources of suggestions, each measured against people's labels."""
        return list(self._call("GET", "sources/")["sources"])

    def compare_sources(self, a: str, b: str) -> Json:
        """Compare two, by name. `difference` is a's F1 less b's, on the same traces."""
        return self._call("GET", "sources/compare/", params={"a": a, "b": b})

    def quality(self) -> Json:
        return self._call("GET", "quality/")

    def accept(self, source: str, max_error: float, audit: int, *, again: bool = False) -> Json:
        """Start an audit. The same call again reports on it, until its `state` is `done`."""
        terms = {"source": source, "max_error": max_error, "audit": audit, "again": again}
        return self._call("POST", "acceptances/", json=terms)

    def jobs(self) -> list[Job]:
        return [Job(self._connection, each) for each in self._call("GET", "jobs/")["jobs"]]

    def __repr__(self) -> str:
        return f"<Project {self.slug} at {self._connection.url}>"

    def _call(self, method: str, path: str, **request: Any) -> Json:
        return dict(self._connection.call(method, self._path + path, **request))

    def _start(self, path: str, /, **body: Any) -> Job:
        if body.get("dry_run"):
            raise TypeError("This starts a job, so it takes no dry_run.")
        return Job(self._connection, self._call("POST", path, json=body))

    def _import(self, name: str, file: IO[bytes], options: Json) -> Json:
        # A worker does it, so that no proxy's time limit can cut it short.
        query = {"background": True} | _given(options)
        reply = self._call("POST", "imports/", params=query, files={"file": (name, file)})
        report = Job(self._connection, reply).wait() if "state" in reply else reply
        if report["rejected"]:
            first = report["rejected"][0]
            warnings.warn(
                f"{report['rejected_count']:,} of the records in {name} were rejected. "
                f"Line {first['line']}: {first['reason']}",
                stacklevel=3,
            )
        return report

    def _save(self, route: str, path: Path, options: Json) -> Path:
        """The path appears only when whole, so a failed download never replaces a good one."""
        draft = path.with_name(f".{path.name}.part")
        try:
            with self._connection.stream(
                "GET", self._path + route, params=_given(options)
            ) as reply:
                is_folder = "zip" in reply.headers["Content-Type"] and path.suffix != ".zip"
                if is_folder and path.exists() and any(path.iterdir()):
                    raise FileExistsError(f"{path} is not empty. Name a new folder.")
                with draft.open("wb") as file:
                    file.writelines(reply.iter_bytes())
            if is_folder:
                with zipfile.ZipFile(draft) as archive:
                    archive.extractall(path)
            else:
                draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        return path


class Client:
    """A site, by its address and an API token: by default STEPLABEL_URL and STEPLABEL_TOKEN."""

    def __init__(
        self, url: str | None = None, token: str | None = None, *, timeout: float | None = 300
    ) -> None:
        self._connection = Connection(url, token, timeout)

    def projects(self) -> list[dict[str, Any]]:
        return list(self._connection.call("GET", "projects/")["projects"])

    def project(self, slug: str, *, create: bool = False) -> Project:
        """Only a site admin can `create` one that is missing."""
        project = Project(self._connection, slug)
        try:
            project.summary()
        except SteplabelError as error:
            if not (create and error.status == 404):
                raise
            self._connection.call("POST", "projects/", json={"slug": slug})
        return project

    def job(self, job_id: int) -> Job:
        return Job(self._connection, self._connection.call("GET", f"jobs/{job_id:d}/"))

    def close(self) -> None:
        self._connection.http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _in_requests(items: Iterable[Mapping[str, Any]]) -> Iterator[list[Json]]:
    batch: list[Json] = []
    size = 0
    for item in map(dict, items):
        length = len(json.dumps(item, default=_plain))
        if batch and (len(batch) == _ITEMS_A_REQUEST or size + length > _BYTES_A_REQUEST):
            yield batch
            batch, size = [], 0
        batch.append(item)
        size += length
    if batch:
        yield batch


def _given(options: Mapping[str, Any]) -> Json:
    """`import` is a keyword, so that filter may be written `import_`."""
    return {
        name.removesuffix("_"): (
            [f"{k}={_text(v)}" for k, v in value.items()] if isinstance(value, Mapping) else value
        )
        for name, value in options.items()
        if value is not None
    }


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _plain(value: Any) -> Any:
    """NumPy's arrays and numbers become Python's; dates and the like become text."""
    return value.tolist() if hasattr(value, "tolist") else str(value)
