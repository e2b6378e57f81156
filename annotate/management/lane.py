"""Annotators' requests take turns on a few threads of their own.

They are short and many. Spread over all of the server's threads, a burst would open a cold
database connection on each, and they would all fight for the interpreter.
"""

import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from io import BytesIO
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

_THREADS = 3
_LONGEST_BODY = 2**16
_PATHS = re.compile(r"/api/v1/(assignments/.+|projects/[^/]+/next/)|/projects/[^/]+/label/supply/")


def with_lane(application: WSGIApplication) -> WSGIApplication:
    lane = ThreadPoolExecutor(_THREADS, "labelling")

    def whole_reply(environ: WSGIEnvironment) -> tuple[Any, ...]:
        started: list[Any] = []

        def note_head(*head: Any) -> Any:
            started.extend(head)

        body: Any = application(environ, note_head)
        with closing(body):
            return started, list(body)

    def respond(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        length = environ.get("CONTENT_LENGTH") or "0"
        is_short = length.isdecimal() and len(length) < 9 and int(length) <= _LONGEST_BODY
        if not (is_short and _PATHS.fullmatch(environ["PATH_INFO"])):
            return application(environ, start_response)
        # Read here, so that a slow sender does not hold up the lane. With no length, one byte
        # shows whether there is a body all the same.
        environ["wsgi.input"] = BytesIO(environ["wsgi.input"].read(int(length) or 1))
        head, body = lane.submit(whole_reply, environ).result()
        start_response(*head)
        return body  # type: ignore[no-any-return]

    return respond
