"""Start a server on loopback, wait for it, call it and stop it."""

import json
import os
import signal
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

HOST = "127.0.0.1"
SESSION, _CSRF = "steplabel_session=", "c" * 32


@dataclass(frozen=True)
class Reply:
    status: int
    body: bytes
    seconds: float

    def json(self) -> Any:
        return json.loads(self.body)


class RefusedError(RuntimeError):
    def __init__(self, status: int, detail: str) -> None:
        super().__init__(status, detail)
        self.status = status


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


def call(port: int, method: str, path: str, token: str = "", payload: object = None) -> Reply:
    """Time one request on a new connection, from connecting to the reply's last byte.

    `token` is an Authorization header, or a session's cookie.
    """
    body = payload if isinstance(payload, bytes | None) else json.dumps(payload).encode()
    headers = {"Content-Type": "application/json"}
    if token.startswith(SESSION):
        headers |= {"Cookie": f"{token}; csrftoken={_CSRF}", "X-CSRFToken": _CSRF}
    elif token:
        headers["Authorization"] = token
    began = time.perf_counter()
    with closing(HTTPConnection(HOST, port, timeout=900)) as connection:
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        content = response.read()
    seconds = time.perf_counter() - began
    if response.status >= 300:
        raise RefusedError(response.status, f"{method} {path}: {content[:300]!r}")
    return Reply(response.status, content, seconds)


@contextmanager
def serving(
    command: Sequence[str], env: Mapping[str, str], port: int, health: str, log: Path
) -> Iterator[float]:
    """Run a server for the length of the block. Yields the seconds that it took to be ready."""
    began = time.perf_counter()
    with log.open("wb") as output:
        process = subprocess.Popen(
            command, env=env, cwd=log.parent, stdout=output, stderr=output, start_new_session=True
        )
    try:
        while not _answers(port, health):
            if process.poll() is not None or time.perf_counter() - began > 600:
                raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()[-2000:]}")
            time.sleep(0.02)
        yield time.perf_counter() - began
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _answers(port: int, path: str) -> bool:
    try:
        return call(port, "GET", path).status == 200
    except (OSError, RuntimeError):
        return False
