"""Steplabel and Label Studio behind one interface, each run as its quick start runs it."""

import os
import secrets
import subprocess
import sys
import time
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

from tests.support.harness.processes import HOST, Reply, call, free_port, serving
from tests.support.harness.workload import RATINGS, Trace


class Product(Protocol):
    def serve(self) -> AbstractContextManager[float]: ...

    def create_project(self, name: str) -> str: ...

    def import_traces(self, project: str, traces: list[Trace], labelled: bool) -> tuple[int, float]:
        """Return how many traces were added, and the seconds it took."""

    def next(self, project: str) -> tuple[int, float]:
        """Return the id to submit to, and the seconds it took."""

    def submit(self, item: int) -> float: ...

    def export(self, project: str) -> tuple[int, float]:
        """Return how many annotations came out, and the seconds it took."""


class Steplabel:
    USERNAME = "benchmark"

    def __init__(self, home: Path, export_format: str = "prm800k") -> None:
        self.home, self.port, self.export_format = home, free_port(), export_format
        self.env = {"PATH": os.environ["PATH"], "STEPLABEL_HOME": str(home)}
        self.password, self.token = secrets.token_hex(12), ""

    def serve(self) -> AbstractContextManager[float]:
        command = [sys.executable, "-m", "steplabel", "serve", "--demo", f"--port={self.port}"]
        return serving(command, self.env, self.port, "/healthz", self.home / "log")

    def create_project(self, name: str) -> str:
        if not self.token:
            self._run("user", self.USERNAME, "--admin", "--password-stdin", stdin=self.password)
            self.token = f"Bearer {self._run('token', self.USERNAME)}"
            self.wait_until_idle("demo")  # its labellers would slow what is measured
        settings = {"mode": "every_step", "auto_retrain": False, "free_checks": False}
        self.request("POST", "projects/", {"slug": name, "settings": settings})
        return name

    def import_traces(self, project: str, traces: list[Trace], labelled: bool) -> tuple[int, float]:
        labels = {"annotations": [{"annotator": "script", "ratings": RATINGS}]} if labelled else {}
        records = [{"problem": trace.problem, "steps": trace.steps} | labels for trace in traces]
        reply = self.request("POST", f"projects/{project}/imports/", records)
        return reply.json()["added"], reply.seconds

    def next(self, project: str) -> tuple[int, float]:
        reply = self.request("POST", f"projects/{project}/next/")
        return reply.json()["assignment"], reply.seconds

    def submit(self, item: int) -> float:
        work = {"ratings": RATINGS, "active_ms": 1000}
        return self.request("POST", f"assignments/{item}/submit/", work).seconds

    def export(self, project: str) -> tuple[int, float]:
        reply = self.request("GET", f"projects/{project}/exports/{self.export_format}/")
        return reply.body.count(b"\n"), reply.seconds

    def wait_until_idle(self, project: str) -> list[Any]:
        """Return the project's jobs, newest first, once it has some and all have ended."""
        while True:
            jobs: list[Any] = self.request("GET", f"projects/{project}/jobs/").json()["jobs"]
            if jobs and all(job["ended_at"] for job in jobs):
                return jobs
            time.sleep(0.1)

    def request(self, method: str, path: str, payload: object = None) -> Reply:
        return call(self.port, method, f"/api/v1/{path}", self.token, payload)

    def _run(self, *arguments: str, stdin: str = "") -> str:
        command = [sys.executable, "-m", "steplabel", *arguments]
        return subprocess.check_output(command, env=self.env, input=stdin, text=True).strip()


class LabelStudio:
    _NAMES = {1: "correct", 0: "neutral", -1: "incorrect"}
    _OFFLINE = {
        "COLLECT_ANALYTICS": "false",
        "FEATURE_FLAGS_OFFLINE": "true",
        "FRONTEND_SENTRY_DSN": "",
        "LATEST_VERSION_CHECK": "false",
        "SENTRY_DSN": "",
    }

    def __init__(self, home: Path, environment: Path) -> None:
        self.home, self.port, self.secret = home, free_port(), secrets.token_hex(20)
        self.program = environment.resolve() / "bin" / "label-studio"

    def serve(self) -> AbstractContextManager[float]:
        flags = f"start --no-browser --enable-legacy-api-token --internal-host={HOST}".split()
        command = [str(self.program), *flags, f"--port={self.port}", f"--data-dir={self.home}"]
        env = self._OFFLINE | {"PATH": os.environ["PATH"], "HOME": str(self.home)}
        env["LABEL_STUDIO_USERNAME"] = "benchmark@example.org"
        env["LABEL_STUDIO_PASSWORD"] = env["LABEL_STUDIO_USER_TOKEN"] = self.secret
        return serving(command, env, self.port, "/health", self.home / "log")

    def create_project(self, name: str) -> str:
        choices = "".join(f'<Choice value="{value}"/>' for value in self._NAMES.values())
        config = (
            '<View><Text name="problem" value="$problem"/><Repeater on="$steps" indexFlag="{{i}}">'
            '<Text name="text_{{i}}" value="$steps[{{i}}].text"/>'
            '<Choices name="rating_{{i}}" toName="text_{{i}}">'
            f"{choices}</Choices></Repeater></View>"
        )
        reply = self.request("POST", "projects", {"title": name, "label_config": config})
        return str(reply.json()["id"])

    def import_traces(self, project: str, traces: list[Trace], labelled: bool) -> tuple[int, float]:
        labels = {"annotations": [self._annotation()]} if labelled else {}
        data = [{"problem": t.problem, "steps": [{"text": s} for s in t.steps]} for t in traces]
        reply = self.request(
            "POST", f"projects/{project}/import", [{"data": d, **labels} for d in data]
        )
        return reply.json()["task_count"], reply.seconds

    def next(self, project: str) -> tuple[int, float]:
        reply = self.request("GET", f"projects/{project}/next")
        return reply.json()["id"], reply.seconds

    def submit(self, item: int) -> float:
        return self.request("POST", f"tasks/{item}/annotations", self._annotation()).seconds

    def export(self, project: str) -> tuple[int, float]:
        reply = self.request("GET", f"projects/{project}/export?exportType=JSON")
        return sum(len(task["annotations"]) for task in reply.json()), reply.seconds

    def _annotation(self) -> dict[str, Any]:
        regions = [
            {"type": "choices", "from_name": f"rating_{i}", "to_name": f"text_{i}"}
            | {"value": {"choices": [self._NAMES[rating]]}}
            for i, rating in enumerate(RATINGS)
        ]
        return {"lead_time": 1, "result": regions}

    def request(self, method: str, path: str, payload: object = None) -> Reply:
        return call(self.port, method, f"/api/{path}", f"Token {self.secret}", payload)
