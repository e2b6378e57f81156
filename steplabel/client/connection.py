"""Requests to a site, with its refusals as exceptions."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import httpx

_BUSY = (429, 503)
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 10.0

logger = logging.getLogger("steplabel.client")


class SteplabelError(Exception):
    """The site refused, or could not be reached. `status` is its HTTP status, if it answered."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Connection:
    def __init__(self, url: str, token: str, timeout: float | None) -> None:
        self.url = url.rstrip("/")
        self._patience = math.inf if timeout is None else timeout
        self.http = httpx.Client(
            base_url=f"{self.url}/api/v1/",
            headers={"Authorization": f"Bearer {token.strip()}"},
            timeout=timeout,
        )

    def call(self, method: str, path: str, **request: Any) -> Any:
        with self.stream(method, path, **request) as reply:
            if not reply.headers.get("Content-Type", "").startswith("application/json"):
                raise SteplabelError(f"{self.url} does not answer as Steplabel does.")
            reply.read()
            return reply.json()

    @contextmanager
    def stream(self, method: str, path: str, **request: Any) -> Iterator[httpx.Response]:
        try:
            with closing(self._send(self.http.build_request(method, path, **request))) as reply:
                if not reply.is_success:
                    reply.read()
                    raise SteplabelError(_cause(reply), reply.status_code)
                yield reply
        except httpx.HTTPError as error:
            raise SteplabelError(f"The connection to {self.url} failed: {error}") from error

    def _send(self, request: httpx.Request) -> httpx.Response:
        """Wait and ask again while the site is busy. httpx rewinds a file for each try."""
        waited, pause = 0.0, _FIRST_PAUSE
        while True:
            reply = self.http.send(request, stream=True)
            asked = reply.headers.get("Retry-After", "")
            wait = max(float(asked), _FIRST_PAUSE) if asked.isdecimal() else pause
            if reply.status_code not in _BUSY or waited + wait > self._patience:
                return reply
            if not waited:
                reply.read()
                logger.warning("Waiting for Steplabel: %s", _cause(reply))
            reply.close()
            time.sleep(wait)
            waited, pause = waited + wait, min(2 * pause, _LONGEST_PAUSE)


def _cause(reply: httpx.Response) -> str:
    try:
        return str(reply.json()["detail"])
    except (ValueError, LookupError, TypeError):
        moved = f" It points to {reply.headers['Location']}." if reply.has_redirect_location else ""
        return f"{reply.url} answered {reply.status_code} {reply.reason_phrase}.{moved}"
