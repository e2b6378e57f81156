"""Variables with a checked value. An empty one counts as unset, for Compose passes those on."""

import math
import os

from django.core.exceptions import ImproperlyConfigured


def number(name: str, default: float) -> float:
    try:
        value = float(os.environ.get(name, "").strip() or default)
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise ImproperlyConfigured(f"{name} must be a number, and not negative.")
    return value


def choice(name: str, default: str, *others: str) -> str:
    value = os.environ.get(name, "").strip().lower() or default
    if value != default and value not in others:
        raise ImproperlyConfigured(f"{name} must be one of {', '.join([default, *others])}.")
    return value
