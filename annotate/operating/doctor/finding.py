from typing import Literal

from msgspec import Struct


class Finding(Struct):
    """Work stops on what has `failed`. A `warning` can wait."""

    check: str
    state: Literal["ok", "warning", "failed"]
    detail: str
    remedy: str = ""
