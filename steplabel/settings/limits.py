"""How much one caller may send."""

from typing import NamedTuple

import environ


class Limits(NamedTuple):
    body_bytes: int = 2_621_440


def read(env: environ.Env) -> Limits:
    return Limits()
