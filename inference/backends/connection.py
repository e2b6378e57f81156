"""JSON over HTTP to a model server: its key, back-off, and what its errors mean."""

import asyncio
import json
import math
import os
import random
import re
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Any

import httpx

from inference.backends.protocol import ModelSpec, RequestError
from inference.certificates import trusted_certificates
from inference.errors import ModelError, UnavailableError
from inference.keys import key_in

Json = dict[str, Any]

FIRST_WAIT_SECONDS = 0.5
LONGEST_WAIT_SECONDS = 300
# A busy server is worth more patience than a broken one, or one that was never there.
_TRIES = {"busy": 12, "broken": 6, "absent": 3}
TIMEOUT_VARIABLE, _USUAL_TIMEOUT = "STEPLABEL_MODEL_TIMEOUT_SECONDS", 1800
_ABOUT_THE_KEY = re.compile(r"api[ _-]?key", re.IGNORECASE)
_LOOPBACK = ("127.0.0.1", "localhost", "::1")


class RefusedError(RequestError):
    """A status of 400 or the like, which a caller may answer by asking in another way."""

    def __init__(self, status: int, message: str, labels: str) -> None:
        super().__init__(f"The model server refused the request ({status}): {message}")
        self.status, self.said = status, f"{message} {labels}"


class Connection:
    def __init__(
        self, new_client: Callable[[], httpx.AsyncClient], spec: ModelSpec, key: str
    ) -> None:
        self.url = spec.url.rstrip("/")
        # The routes that OpenAI lacks are beside /v1, not under it.
        self.root = self.url.removesuffix("/v1")
        self._key_variable, self._key = spec.key_variable, key
        # A client for each request in flight: one shared pool takes quadratic time to search.
        self._new_client = new_client
        self._idle: list[httpx.AsyncClient] = []
        self._successes = 0
        self._has_answered = False

    async def call(self, url: str, body: Json | None = None) -> Json:
        """POST `body`, or GET without one, and try again for as long as that may help."""
        tries: Counter[str] = Counter()
        successes_before = self._successes
        while True:
            response = None
            try:
                response = await self._send(url, body)
            except httpx.HTTPError as error:
                trouble = "broken" if self._has_answered else "absent"
                cause = f"at {self.url} does not answer ({type(error).__name__})."
            else:
                self._has_answered = True
                if response.is_success:
                    self._successes += 1
                    return self._decoded(response)
                trouble, cause = self._trouble(response)
            tries[trouble] += 1
            wait = _wait(response, tries.total())
            if tries[trouble] >= _TRIES[trouble] or wait > LONGEST_WAIT_SECONDS:
                serves_others = self._successes > successes_before
                is_own_fault = response is not None and trouble == "broken" and serves_others
                error_type = RequestError if is_own_fault else UnavailableError
                raise error_type(f"The model server {cause}")
            await asyncio.sleep(wait)

    async def aclose(self) -> None:
        for client in self._idle:
            await client.aclose()

    async def _send(self, url: str, body: Json | None) -> httpx.Response:
        client = self._idle.pop() if self._idle else self._new_client()
        try:
            return await client.request("POST" if body else "GET", url, json=body)
        finally:
            self._idle.append(client)

    def _decoded(self, response: httpx.Response) -> Json:
        if (reply := _json_object(response)) is None:
            raise ModelError(f"{self.url} does not answer in JSON. Is it the API's address?")
        return reply

    def _trouble(self, response: httpx.Response) -> tuple[str, str]:
        """Return what kind of passing trouble this is, and its cause. Raise if it will not pass."""
        status, reply = response.status_code, _json_object(response) or {}
        error = reply["error"] if isinstance(reply.get("error"), dict) else reply
        said = error.get("message") or error.get("detail") or error.get("error") or response.text
        message = self._printable(str(said)) or response.reason_phrase
        if status in (401, 403) or (status == 400 and _ABOUT_THE_KEY.search(message)):
            # The server's own words are left out: they often quote the key, or part of it.
            raise ModelError(
                f"The model server refused the key in {self._key_variable} ({status})."
                if self._key
                else f"The model server refused a request without a key ({status}). "
                "Name the environment variable that holds its key."
            )
        labels = " ".join(str(error.get(name) or "") for name in ("param", "type", "code"))
        if status == 402 or "insufficient_quota" in labels or "credit balance" in message:
            raise ModelError(f"The account at the model server is out of credit ({status}).")
        if status in (429, 503):
            return "busy", f"stays busy ({status}): {message}"
        if status in (408, 409) or (status >= 500 and status != 501):
            return "broken", f"failed ({status}): {message}"
        raise RefusedError(status, message, labels)

    def _printable(self, text: str) -> str:
        text = text.replace(self._key, "[key]") if self._key else text
        return "".join(filter(str.isprintable, " ".join(text[:300].split())))


@asynccontextmanager
async def connected(spec: ModelSpec) -> AsyncIterator[Connection]:
    key = key_in(spec.key_variable)
    new_client = partial(
        httpx.AsyncClient,
        headers={"Authorization": f"Bearer {key}"} if key else {},
        timeout=httpx.Timeout(_seconds_for_a_reply(), connect=10),
        verify=trusted_certificates(),
        trust_env=httpx.URL(spec.url).host not in _LOOPBACK,
    )
    async with aclosing(Connection(new_client, spec, key)) as connection:
        yield connection


def _seconds_for_a_reply() -> float:
    with suppress(ValueError):
        if 0 < (seconds := float(os.environ.get(TIMEOUT_VARIABLE) or _USUAL_TIMEOUT)) < math.inf:
            return seconds
    raise ModelError(f"{TIMEOUT_VARIABLE} must be a number above 0.")


def _json_object(response: httpx.Response) -> Json | None:
    try:
        reply = json.loads(response.content.decode(errors="replace"))
    except (ValueError, RecursionError):
        return None
    return reply if isinstance(reply, dict) else None


def _wait(response: httpx.Response | None, tries: int) -> float:
    """Wait as long as the server asks, else twice as long each time, out of step with others."""
    asked = _retry_after(response.headers) if response is not None else None
    if asked is not None and asked > 0:
        return asked + random.uniform(0, FIRST_WAIT_SECONDS)
    return FIRST_WAIT_SECONDS * min(2.0 ** (tries - 1), 64) * random.uniform(0.75, 1)


def _retry_after(headers: httpx.Headers) -> float | None:
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return None
