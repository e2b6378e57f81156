"""Refuse what is too large, or comes too often."""

from annotate.web.middleware import Handler
from annotate.web.rates import RateLimit
from annotate.web.sizes import SizeLimit


def limiting_size(handler: Handler) -> Handler:
    """Goes before all that reads a body, such as the CSRF check."""
    return SizeLimit(handler)


def limiting_rate(handler: Handler) -> Handler:
    """Goes after AuthenticationMiddleware, and before all that asks who is signed in."""
    return RateLimit(handler)
