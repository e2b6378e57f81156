from typing import Literal, NamedTuple


class Verdict(NamedTuple):
    """On one formula. A `harmless` one claims nothing new, and an `open` one may be anything."""

    state: Literal["proved", "refuted", "harmless", "open"]
    explanation: str = ""


HARMLESS, OPEN = Verdict("harmless"), Verdict("open")


class UnreadableError(Exception):
    pass
