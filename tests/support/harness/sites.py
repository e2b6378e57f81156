"""A site in a folder of its own, driven through its commands, its API and its pages."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import httpx

from tests.support.harness.processes import HOST, SESSION, RefusedError, call, free_port, serving

_PASSWORD = "only for this benchmark"
# One command a person would take minutes for a team.
_ADD_ANNOTATORS = """
from django.core.management import call_command
for name in {names}:
    call_command("user", name, project="{project}", json=True, stdout=open("{nowhere}", "w"))
    {sign_in}
"""
_TOKEN = 'call_command("token", name)'
_SESSION = (
    "from annotate.models import User; from django.test import Client; browser = Client(); "
    "browser.force_login(User.objects.get(username=name)); print(browser.session.session_key)"
)


class Run(NamedTuple):
    seconds: float
    megabytes: float
    output: str
    processor_seconds: float


class Site:
    """Its admin is `lead`, and the project that is measured is `p`.

    `venv` is an environment with another version of Steplabel, to measure that instead.
    """

    def __init__(self, folder: Path, venv: Path | None = None, **variables: str) -> None:
        folder.mkdir(exist_ok=True)
        self.folder, self.port = folder, free_port()
        self.env = dict(os.environ, STEPLABEL_HOME=str(folder / "home")) | variables
        self.python = str(venv.absolute() / "bin" / "python") if venv else sys.executable
        self.program = (self.python, "-m", "steplabel")
        if venv:  # keeps this version's source off its path
            self.env |= {"PYTHONPATH": "", "PYTHONSAFEPATH": "1"}
        self.run("user", "lead", "--admin", "--password-stdin", stdin=_PASSWORD)

    def run(self, *arguments: object, stdin: str = "") -> Run:
        """Time a command from launch to exit, with the peak memory of its largest process."""
        (given := self.folder / "stdin").write_text(stdin)
        began, log = time.perf_counter(), self.folder / "command.log"
        with given.open() as file, log.open("w") as errors:
            process = subprocess.Popen(
                [*self.program, *map(str, arguments)],
                env=self.env,
                stdin=file,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
            )
        output = process.stdout.read() if process.stdout else ""
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise RuntimeError(f"{arguments} failed: {output}{log.read_text()[-2000:]}")
        seconds, worked = time.perf_counter() - began, usage.ru_utime + usage.ru_stime
        return Run(seconds, usage.ru_maxrss / 1000, output, worked)

    def imported(self, path: Path, slug: str, count: int) -> Run:
        run = self.run("import", path, "--project", slug, "--json")
        assert json.loads(run.output)["added"] == count, run.output
        return run

    def add_annotators(
        self, count: int, project: str = "p", *, browsers: bool = False
    ) -> list[str]:
        """Return the Authorization header of each, or with `browsers` their session's cookie."""
        sign_in, start = (_SESSION, SESSION) if browsers else (_TOKEN, "Bearer ")
        names = [f"person-{number}" for number in range(count)]
        code = _ADD_ANNOTATORS.format(
            names=names, project=project, sign_in=sign_in, nowhere=os.devnull
        )
        shell = [self.python, "-m", "django", "shell", "--no-imports", "--command", code]
        env = self.env | {"DJANGO_SETTINGS_MODULE": "steplabel.settings"}
        printed = subprocess.check_output(shell, env=env, text=True, stderr=subprocess.DEVNULL)
        return [start + token for token in printed.split()]

    @cached_property
    def token(self) -> str:
        return f"Bearer {self.run('token', 'lead').output.strip()}"

    def api(self, method: str, path: str, payload: object = None) -> Any:
        return call(self.port, method, f"/api/v1/{path}", self.token, payload).json()

    def ended(self, job: int) -> Any:
        while not (status := self.api("GET", f"jobs/{job}/"))["ended_at"]:
            time.sleep(0.2)
        return status

    def wait_for_scorer(self) -> None:
        while True:
            try:
                self.api("POST", "projects/p/score/", {"items": []})
            except RefusedError as error:
                if error.status != 503:
                    raise
                time.sleep(0.5)
            else:
                return

    def serving(self, *flags: str) -> AbstractContextManager[float]:
        command = [*self.program, "serve", "--port", str(self.port), *flags]
        return serving(command, self.env, self.port, "/healthz", self.folder / "serve.log")

    def page_times(self, pages: Sequence[str]) -> dict[str, list[float]]:
        """Open each of the project's pages five times, as the admin."""
        address = f"http://{HOST}:{self.port}"
        with httpx.Client(base_url=address, timeout=60, trust_env=False) as client:
            form = {"username": "lead", "password": _PASSWORD}
            token = client.get("/login/").cookies["csrftoken"]
            client.post("/login/", data=form | {"csrfmiddlewaretoken": token})
            replies = {p: [client.get(f"/projects/p/{p}") for _ in range(5)] for p in pages}
        return {
            page: [each.raise_for_status().elapsed.total_seconds() for each in five]
            for page, five in replies.items()
        }

    def exported(self, name: str) -> Path:
        path = self.folder / f"{name}.jsonl"
        self.run("export", "--project", "p", "--format", name, "--output", path)
        return path
