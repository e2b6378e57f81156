"""The site's side of scoring: validate a score request, and forward it to the scorer process."""

import threading
import time
from functools import lru_cache
from pathlib import Path

import msgspec
import urllib3
from django.conf import settings
from django.utils.crypto import salted_hmac
from urllib3.exceptions import HTTPError, NewConnectionError, ProtocolError, ReadTimeoutError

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
    deadline = time.monotonic() + min(seconds, _START_SECONDS)
    while (reply := _request(method, body, seconds)) is None:
        # A scorer on this machine writes its address before it listens, so wait for it to start.
        if settings.SCORER or time.monotonic() > deadline:
            raise BusyError(_ABSENT)
        time.sleep(0.1)
    if HEADER not in reply.headers:
        raise BusyError(_ABSENT)
    if reply.status != 200:
        error = UserError(reply.data.decode())
        error.status = reply.status
        raise error
    return reply.data


def _request(method: str, body: bytes, seconds: float) -> urllib3.BaseHTTPResponse | None:
    """Return None if nothing listens at the scorer's address."""
    headers, timeout = (
        {"Authorization": password()},
        urllib3.Timeout(None, _CONNECT_SECONDS, seconds),
    )
    try:
        pool = _pool_at(settings.SCORER or address_file().read_text())
        return pool.urlopen(method, "/", body, headers, retries=False, timeout=timeout)
    except NewConnectionError:
        return None
    except ReadTimeoutError:
        raise BusyError(f"The scorer did not answer in {seconds} s.") from None
    except ProtocolError:
        raise BusyError(
            "The scorer ended before it answered, perhaps for lack of memory."
        ) from None
    except (OSError, HTTPError):
        raise BusyError(_ABSENT) from None


@lru_cache(1)
def _pool_at(address: str) -> urllib3.HTTPConnectionPool:
    """A request through httpx takes as long as a `quick` score."""
    return urllib3.connection_from_url(f"http://{address}", maxsize=WAITING_CALLERS)
