"""JSON over HTTP to the vLLM server of a reward model: its key, retries, and errors.

`inference.backends.connection` is asynchronous, and needs packages that scoring does without.
"""

import time
from collections.abc import Callable
from typing import Any, TypeVar
from weakref import finalize

import httpx

from inference.certificates import trusted_certificates
from inference.errors import ModelError, UnavailableError
from inference.keys import key_in
from inference.reward.loading import Source

Got = TypeVar("Got")

WAITS_SECONDS = (0.5, 2.0, 5.0)
_TIMEOUT = httpx.Timeout(600, connect=10)
_LOOPBACK = ("127.0.0.1", "localhost", "::1")


class Server:
    def __init__(self, source: Source) -> None:
        # These routes are beside /v1, not under it.
        self.root = source.url.rstrip("/").removesuffix("/pooling").removesuffix("/v1")
        self._source, self._key = source, key_in(source.key_variable)
        try:
            address = httpx.URL(self.root)
        except httpx.InvalidURL:
            address = httpx.URL()
        if address.scheme not in ("http", "https") or not address.host:
            raise ModelError(f"{source.url} is not an address such as http://localhost:8000.")
        self._client = httpx.Client(
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=_TIMEOUT,
            verify=trusted_certificates(),
            trust_env=address.host not in _LOOPBACK,
        )
        finalize(self, self._client.close)

    def ask(self, route: str, read: Callable[[Any], Got], **body: Any) -> Got:
        response = self._post(route, body | {"model": self._source.name or None})
        try:
            return read(response.json())
        except (ValueError, KeyError, TypeError, IndexError):
            raise ModelError(f"{self.root}{route} does not answer as vLLM does.") from None

    def _post(self, route: str, body: dict[str, Any]) -> httpx.Response:
        for wait in (0, *WAITS_SECONDS):
            time.sleep(wait)
            try:
                response = self._client.post(self.root + route, json=body)
            except httpx.HTTPError as error:
                cause = f"does not answer ({type(error).__name__})."
                continue
            status = response.status_code
            if response.is_success:
                return response
            if status in (401, 403):
                # The server's own words are left out: they often quote the key.
                variable = self._source.key_variable
                what = f"the key in {variable}" if variable else "a request without a key"
                raise ModelError(f"The model server at {self.root} refused {what} ({status}).")
            if status not in (408, 429) and (status < 500 or status == 501):
                raise ModelError(
                    f"{self.root}{route} refused the request ({status}): {self._said(response)} "
                    "Is it vLLM, serving this model with --runner pooling?"
                )
            cause = f"failed ({status}): {self._said(response)}"
        raise UnavailableError(f"The model server at {self.root} {cause}")

    def _said(self, response: httpx.Response) -> str:
        try:
            text = str(response.json()["error"]["message"])
        except (ValueError, KeyError, TypeError):
            text = response.text
        text = text.replace(self._key, "[key]") if self._key else text
        return "".join(filter(str.isprintable, " ".join(text[:300].split())))
