"""How the site finds the scorer, proves who it is, and calls it."""

from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import msgspec
from django.conf import settings
from django.utils.crypto import salted_hmac

from annotate.errors import UserError
from annotate.scoring.shapes import BusyError, Errand, ScoreReply

_CONNECT_SECONDS, _REPLY_SECONDS = 2, 600
_ABSENT = "No scorer is running. Start `steplabel scorer`, or `steplabel serve` with its worker."


def address_file() -> Path:
    """Where a scorer on this machine says that it listens."""
    return Path(settings.HOME, "scorer")


def password() -> str:
    return salted_hmac("steplabel.scorer", "", algorithm="sha256").hexdigest()


def send(errand: Errand) -> ScoreReply:
    body = _call("POST", msgspec.json.encode(errand), _REPLY_SECONDS)
    return msgspec.json.decode(body, type=ScoreReply)


def check() -> None:
    """Raise a `UserError` unless a scorer answers, and knows us."""
    _call("GET", None, _CONNECT_SECONDS)


def _call(method: str, body: bytes | None, seconds: float) -> bytes:
    with closing(_connected()) as scorer:
        try:
            scorer.sock.settimeout(seconds)
            scorer.request(method, "/", body, {"Authorization": password()})
            reply = scorer.getresponse()
            content = reply.read()
        except TimeoutError:
            raise BusyError(f"The scorer did not answer in {seconds} s.") from None
        except (OSError, HTTPException):
            raise BusyError(
                "The scorer ended before it answered, perhaps for want of memory."
            ) from None
    if not reply.getheader("Server", "").startswith("Steplabel"):
        raise BusyError(_ABSENT)
    if reply.status != 200:
        error = UserError(content.decode())
        error.status = reply.status
        raise error
    return content


def _connected() -> HTTPConnection:
    with suppress(OSError, HTTPException, ValueError):
        address = settings.SCORER or address_file().read_text()
        scorer = HTTPConnection(address, timeout=_CONNECT_SECONDS)
        scorer.connect()
        return scorer
    raise BusyError(_ABSENT)
