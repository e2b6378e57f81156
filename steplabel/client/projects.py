import json
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any
from urllib.parse import quote

from steplabel.client.connection import Connection, SteplabelError
from steplabel.client.jobs import Job

Json = dict[str, Any]
AnyPath = str | PathLike[str]
_CHOOSING_PROBLEMS = ("limit", "split", "without_traces", "token_budget")
_ITEMS_A_REQUEST, _BYTES_A_REQUEST = 64, 500_000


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

    def act(self, action: str, *, where: Mapping[str, Any]) -> int:
        """Apply `queue_first`, `archive` or `restore`, and return to how many traces."""
        body = {"action": action, "where": _given(where)}
        return int(self._call("POST", "traces/actions/", json=body)["traces"])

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
    return {
        name: [f"{k}={_text(v)}" for k, v in value.items()] if isinstance(value, Mapping) else value
        for name, value in options.items()
        if value is not None
    }


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _plain(value: Any) -> Any:
    """NumPy's arrays and numbers become Python's; dates and the like become text."""
    return value.tolist() if hasattr(value, "tolist") else str(value)
