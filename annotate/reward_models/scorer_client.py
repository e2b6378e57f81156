"""The site's side of scoring: validate a score request, and forward it to the scorer process."""

import re
import select
import socket
import threading
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import msgspec
from django.conf import settings
from django.utils.crypto import salted_hmac

from annotate import sql
from annotate.errors import InvalidError, UserError
from annotate.formats.limits import MAX_LINES_TO_SPLIT, MAX_STEPS, TOO_MANY_STEPS
from annotate.formats.records import Step, given_answer
from annotate.formats.splitting import SplitRule, split_response
from annotate.models import ModelVersion, Project
from annotate.reward_models import registry
from annotate.reward_models.scorer_schemas import (
    BusyError,
    ScoreItem,
    ScorerBatch,
    ScoreReply,
    ScoreRequest,
    VersionKey,
)
from annotate.reward_models.training_data import as_reward_trace

# Marks the scorer's replies, because another program may have taken its port.
HEADER = "Steplabel-Scorer"

_CONNECT_SECONDS, _START_SECONDS, _REPLY_SECONDS = 2, 10, 600
# Less than the server would keep an idle connection for.
_IDLE_SECONDS = 5
_RECEIVED_AT_ONCE = 2**16
_REPLY_HEAD = re.compile(
    rb"HTTP/1\.[01] (?P<status>\d{3})(?=.*\ncontent-length: *(?P<length>\d+)\r)"
    + rf"(?=.*\n{HEADER}:)".encode(),
    re.IGNORECASE | re.DOTALL,
)
_VERSION = """
SELECT {columns} FROM annotate_modelversion v
WHERE project_id = %s AND finished_at IS NOT NULL AND (number = %s OR id = %s)
"""
_ALL_BUT_THE_KEY = tuple(
    field.name for field in ModelVersion._meta.fields if field.name not in ("id", "finished_at")
)
_ABSENT = "No scorer is running. Start `steplabel scorer`, or `steplabel serve` with its worker."

# The web server has this many threads over and above those that annotators need.
WAITING_CALLERS = 16

_slots = threading.BoundedSemaphore(WAITING_CALLERS)


class _Idle(NamedTuple):
    scorer: socket.socket
    address: str
    since: float


_idle: list[_Idle] = []


def score(project: Project, request: ScoreRequest) -> ScoreReply:
    version = _key_of(project, request.version)
    if not _slots.acquire(blocking=False):
        raise BusyError(
            f"{WAITING_CALLERS} requests are waiting for scores already. "
            "Send fewer at once, with more items in each."
        )
    try:
        batch = ScorerBatch(version, request.aggregation, [], [])
        for at, item in enumerate(request.items):
            try:
                _add_item(batch, item, project.split_rule)
            except InvalidError as error:
                raise InvalidError(f"items[{at}]: {error}") from None
        reply = send(batch)
    finally:
        _slots.release()
    for item, trace, scored in zip(request.items, batch.traces, reply.items, strict=True):
        scored.steps = None if item.response is None else list(trace.steps)
    return reply


def _key_of(project: Project, number: int | None) -> VersionKey:
    """The ORM would take as long as the score does. It is asked only to say what is wrong."""
    wanted = [project.pk, number or 0, 0 if number else project.model_in_use_id or 0]
    found = sql.fetch_models(_VERSION, wanted, _ALL_BUT_THE_KEY, v=ModelVersion)
    version = found[0][0] if found else registry.chosen(project, number)
    return VersionKey(version.pk, version.finished_at)


def _add_item(batch: ScorerBatch, item: ScoreItem, rule: SplitRule) -> None:
    if not item.problem.strip():
        raise InvalidError("The problem is empty.")
    steps, reference = _steps_of(item, rule), "" if item.answer is None else str(item.answer)
    if any(step.takes_rating and not step.text.strip() for step in steps):
        raise InvalidError("A step is blank.")
    batch.traces.append(as_reward_trace(item.problem, steps))
    # An answer that appears only in thinking does not count.
    visible = [step for step in steps if step.kind != "thinking"]
    batch.answers.append((given_answer(visible, None), reference) if reference.strip() else None)


def _steps_of(item: ScoreItem, rule: SplitRule) -> list[Step]:
    if (item.steps is None) == (item.response is None):
        raise InvalidError("Give either `steps` or `response`.")
    if item.response is None:
        return [
            Step(each, "reasoning") if isinstance(each, str) else Step(each.text, each.kind)
            for each in item.steps or ()
        ]
    if item.response.count("\n") > MAX_LINES_TO_SPLIT:
        raise InvalidError(f"The response has more than {MAX_LINES_TO_SPLIT:,} lines.")
    if len(steps := split_response(item.response, rule).steps) > MAX_STEPS:
        raise InvalidError(TOO_MANY_STEPS)
    return steps


def send(batch: ScorerBatch) -> ScoreReply:
    body = _call("POST", msgspec.json.encode(batch), _REPLY_SECONDS)
    return msgspec.json.decode(body, type=ScoreReply)


def check_scorer() -> None:
    """Raise a `UserError` unless a scorer answers, and accepts the password."""
    _call("GET", b"", _CONNECT_SECONDS)


def address_file() -> Path:
    """Where a scorer on this machine says that it listens."""
    return Path(settings.HOME, "scorer")


def password() -> str:
    """What the site sends to prove that it has the scorer's secret key."""
    return _password_from(settings.SECRET_KEY)


@lru_cache(1)
def _password_from(secret: str) -> str:
    return salted_hmac("steplabel.scorer", "", secret, algorithm="sha256").hexdigest()


def _call(method: str, body: bytes, seconds: float) -> bytes:
    scorer = _idle_connection() or _connect(min(seconds, _START_SECONDS))
    try:
        status, content = _exchange(scorer, method, body, seconds)
    except BaseException:
        scorer.close()
        raise
    _idle.append(_Idle(scorer, settings.SCORER, time.monotonic()))
    if status != 200:
        error = UserError(content.decode())
        error.status = status
        raise error
    return content


def _exchange(scorer: socket.socket, method: str, body: bytes, seconds: float) -> tuple[int, bytes]:
    """Only the scorer's plain replies need be read, and `http.client` costs a third of a score."""
    head = (
        f"{method} / HTTP/1.1\r\nHost: scorer\r\nAuthorization: {password()}\r\n"
        f"Content-Length: {len(body)}\r\n\r\n"
    )
    reply = bytearray()

    def receive() -> None:
        if not (part := scorer.recv(_RECEIVED_AT_ONCE)):
            raise ConnectionResetError
        reply.extend(part)

    try:
        if scorer.gettimeout() != seconds:
            scorer.settimeout(seconds)
        scorer.sendall(head.encode() + body)
        while (end := reply.find(b"\r\n\r\n")) < 0 and len(reply) < _RECEIVED_AT_ONCE:
            receive()
        if not (fields := _REPLY_HEAD.match(reply[: end + 2])):
            raise BusyError(_ABSENT)
        while len(reply) < end + 4 + int(fields["length"]):
            receive()
    except TimeoutError:
        raise BusyError(f"The scorer did not answer in {seconds} s.") from None
    except OSError:
        raise BusyError(
            "The scorer ended before it answered, perhaps for lack of memory."
        ) from None
    return int(fields["status"]), bytes(reply[end + 4 :])


def _idle_connection() -> socket.socket | None:
    with suppress(IndexError):
        while True:
            scorer, address, since = _idle.pop()
            # With no request under way, there is something to read only if the scorer has gone.
            ready = select.poll()
            ready.register(scorer, select.POLLIN)
            is_fresh = address == settings.SCORER and time.monotonic() - since < _IDLE_SECONDS
            if is_fresh and not ready.poll(0):
                return scorer
            scorer.close()
    return None


def _connect(seconds: float) -> socket.socket:
    """A scorer on this machine writes its address before it listens, so wait for it to start."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            address = urlsplit(f"//{settings.SCORER or address_file().read_text()}")
            if not address.hostname:
                raise BusyError(_ABSENT)
            place = (address.hostname, address.port or 80)
            scorer = socket.create_connection(place, _CONNECT_SECONDS)
            scorer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        except (OSError, ValueError) as error:
            is_starting = isinstance(error, ConnectionRefusedError) and not settings.SCORER
            if not is_starting or time.monotonic() > deadline:
                raise BusyError(_ABSENT) from None
            time.sleep(0.1)
        else:
            return scorer
