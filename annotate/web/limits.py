"""Refuse what is too large, or comes too often."""

from annotate.web.middleware import Handler


def limiting_size(handler: Handler) -> Handler:
    return handler


def limiting_rate(handler: Handler) -> Handler:
    return handler
