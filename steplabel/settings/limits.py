"""How much one caller may send."""

from typing import NamedTuple

import environ
from django.core.exceptions import ImproperlyConfigured

MB = 10**6


class Limits(NamedTuple):
    body_bytes: int = 3 * MB
    # Ten times a file of a million traces.
    upload_bytes: int = 10_000 * MB
    # Above what one script can send to one process. A rate of 0 is no limit.
    requests_per_minute: int = 30_000
    # A team behind one address signs in together, and a signed-out screen asks every few seconds.
    anonymous_requests_per_minute: int = 6000


def read(env: environ.Env) -> Limits:
    def number(name: str, default: int, least: int) -> int:
        text = env.str(name, "").strip() or str(default)
        if not (text.isdecimal() and len(text) <= 9 and int(text) >= least):
            raise ImproperlyConfigured(
                f"{name} must be a whole number from {least} to 999999999, such as {default}."
            )
        return int(text)

    usual = Limits()
    return Limits(
        number("STEPLABEL_MAX_BODY_MB", usual.body_bytes // MB, 1) * MB,
        number("STEPLABEL_MAX_UPLOAD_MB", usual.upload_bytes // MB, 1) * MB,
        number("STEPLABEL_REQUESTS_PER_MINUTE", usual.requests_per_minute, 0),
        number("STEPLABEL_ANONYMOUS_REQUESTS_PER_MINUTE", usual.anonymous_requests_per_minute, 0),
    )
