"""The authorities that outgoing HTTPS requests trust."""

import ssl
from functools import cache

import httpx


@cache
def trusted_certificates() -> ssl.SSLContext:
    """Read once a process: parsing them takes longer than most requests."""
    return httpx.create_ssl_context()
