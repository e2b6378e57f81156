"""Where a webhook may point. No message here repeats the address, which may hold a key."""

import ipaddress
import re
import socket
from contextlib import suppress

import httpx

from annotate.errors import InvalidError

# A name, or an IP address with perhaps a zone.
_HOST = re.compile(rb"[\w.-]+|[0-9a-fA-F:.]+(%[\w.-]+)?")
_MALFORMED = "Give an address such as https://ci.example.org/hooks/steplabel."


def check(address: str) -> None:
    """Refuse what can never work. A name is not looked up: the workers' network may differ."""
    try:
        url = httpx.URL(address)
        is_whole = url.scheme in ("http", "https") and " " not in address
        is_whole = is_whole and bool(_HOST.fullmatch(url.raw_host))
    except (httpx.InvalidURL, UnicodeError):
        raise InvalidError(_MALFORMED) from None
    if not is_whole or (url.port is not None and not 0 < url.port < 2**16):
        raise InvalidError(_MALFORMED)
    if url.userinfo:
        raise InvalidError("Leave out the user and password. The signature shows who is sending.")
    with suppress(socket.gaierror, UnicodeError):
        resolve(url, socket.AI_NUMERICHOST)


def resolve(url: httpx.URL, flags: int = 0) -> list[str]:
    """Return the IP addresses to connect to. A second look-up could give others, unchecked."""
    host = url.raw_host.decode().partition("%")[0]
    found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM, flags=flags)
    ips = list(dict.fromkeys(str(entry[4][0]) for entry in found))
    if any(map(_is_link_local, ips)):
        raise InvalidError("That address is link-local, where clouds keep a machine's credentials.")
    return ips


def origin_of(address: str) -> str:
    url = httpx.URL(address)
    return f"{url.scheme}://{url.netloc.decode()}{'' if url.raw_path == b'/' else '/…'}"


def _is_link_local(text: str) -> bool:
    ip = ipaddress.ip_address(text)
    return (getattr(ip, "ipv4_mapped", None) or ip).is_link_local
