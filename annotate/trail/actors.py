"""Who is acting, and by which doorway. Each doorway says so once, and no rule has to be told."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, NamedTuple

Doorway = Literal["page", "api", "command", "worker"]


class Actor(NamedTuple):
    via: Doorway
    user_id: int | None


_NOBODY = Actor("worker", None)
current = ContextVar("actor", default=_NOBODY)


@contextmanager
def acting(via: Doorway, user_id: int | None = None) -> Iterator[None]:
    before = current.set(Actor(via, user_id))
    try:
        yield
    finally:
        current.reset(before)


def act_as(via: Doorway, user_id: int) -> None:
    """For someone who becomes known inside an `acting` block. It holds until that block ends."""
    current.set(Actor(via, user_id))
