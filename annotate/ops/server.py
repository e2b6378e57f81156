"""Run the site, or the scorer, in Granian.

This imports no models, because a spawned process has no Django yet.
"""

import gc
import multiprocessing
import os
import re
import resource
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import cache, partial
from importlib import import_module
from io import BytesIO
from tempfile import TemporaryDirectory
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.db import connections
from granian import Granian
from granian.constants import Interfaces
from granian.log import LogLevels

from annotate.addresses import path_within_site
from annotate.errors import InvalidError

POOLED_PATHS = re.compile(
    r"/api/v1/(assignments/.+|projects/[^/]+/next/)|/projects/[^/]+/label/next/"
)
_POOL_THREADS, _POOLED_BYTES = 3, 2**16
_OPEN_FILES = 10_240  # the most that macOS grants
_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_LOG_THROUGH_OURS = {"handlers": {}, "loggers": {"_granian": {"propagate": True}}}


def free_address(host: str, port: int) -> tuple[str, int]:
    """Resolve the address, and check it: Granian would share a busy port without a word."""
    try:
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        with socket.create_server((str(address[0]), port), family=family) as probe:
            ip, free_port = probe.getsockname()[:2]
    except (OSError, OverflowError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise InvalidError(
            f"Cannot listen on {host} port {port}: {cause}. Choose another with --host or --port."
        ) from None
    return ip, free_port


def reachable(host: str) -> str:
    return _LOOPBACK_OF.get(host, host)


def run(ip: str, port: int, processes: int, threads: int, announce: Callable[[], None]) -> None:
    """Serve until stopped, and call `announce` once the port answers."""
    threading.Thread(target=_when_listening, args=(ip, port, announce), daemon=True).start()
    with _shared_counters():
        serve_wsgi(_load, ip, port, processes, threads)


def serve_wsgi(load: Callable[[], Any], ip: str, port: int, processes: int, threads: int) -> None:
    """Serve until stopped. Each worker process calls `load` for its WSGI application."""
    connections.close_all()  # a connection must not cross the fork
    _raise_file_limit()
    end_forks_on_sigterm()
    Granian(
        "steplabel",
        address=ip,
        port=port,
        interface=Interfaces.WSGI,
        websockets=False,
        workers=processes,
        respawn_failed_workers=True,
        blocking_threads=threads,
        blocking_threads_idle_timeout=600,
        backpressure=1024,
        log_level=LogLevels.error,
        log_dictconfig=_LOG_THROUGH_OURS,
        workers_kill_timeout=max(1, round(settings.STOP_SECONDS)),
    ).serve(target_loader=partial(_start_worker, load), wrap_loader=False)


@cache
def end_forks_on_sigterm() -> None:
    """A forked child has its parent's handler until it sets its own, and would lose a SIGTERM.

    The signal is blocked during the fork, because Python clears those that are pending in a child.
    """
    unblock = partial(signal.pthread_sigmask, signal.SIG_UNBLOCK, [signal.SIGTERM])

    def restore_default() -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        unblock()

    os.register_at_fork(
        before=partial(signal.pthread_sigmask, signal.SIG_BLOCK, [signal.SIGTERM]),
        after_in_parent=unblock,
        after_in_child=restore_default,
    )


def _start_worker(load: Callable[[], Any]) -> Any:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    return load()


def _raise_file_limit() -> None:
    """macOS starts at 256 open files, which a few dozen browsers use up."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _OPEN_FILES:
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


@contextmanager
def _shared_counters() -> Iterator[None]:
    """Any process may be asked for the metrics. In memory, for a full disk kills a mapped file."""
    if not settings.METRICS_TOKEN:
        yield
        return
    in_memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with TemporaryDirectory(prefix="steplabel-metrics-", dir=in_memory) as folder:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
        yield


def _load() -> Callable[..., Any]:
    application = get_wsgi_application()
    import_module(settings.ROOT_URLCONF)
    from annotate.ops.health import SITE, Heartbeat

    threading.Thread(target=Heartbeat([SITE]).beat_forever, daemon=True).start()
    gc.freeze()  # or each of the many full collections in an import walks all of Django
    return with_annotation_pool(application)


def with_annotation_pool(application: WSGIApplication) -> WSGIApplication:
    """Run annotators' requests, which are short and many, on a few threads of their own.

    Spread over all of the server's threads, a burst would open a database connection on each, and
    they would all compete for the interpreter.
    """
    pool = ThreadPoolExecutor(_POOL_THREADS, "labelling")

    def whole_reply(environ: WSGIEnvironment) -> tuple[Any, ...]:
        started: list[Any] = []

        def note_head(*head: Any) -> Any:
            started.extend(head)

        body: Any = application(environ, note_head)
        with closing(body):
            return started, list(body)

    def respond(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        length = environ.get("CONTENT_LENGTH") or "0"
        is_short = length.isdecimal() and len(length) < 9 and int(length) <= _POOLED_BYTES
        if not (is_short and POOLED_PATHS.fullmatch(path_within_site(environ["PATH_INFO"]))):
            return application(environ, start_response)
        # Read here, so that a slow sender does not hold up the pool. With no length, one byte
        # shows whether there is a body all the same.
        environ["wsgi.input"] = BytesIO(environ["wsgi.input"].read(int(length) or 1))
        head, body = pool.submit(whole_reply, environ).result()
        start_response(*head)
        return body  # type: ignore[no-any-return]

    return respond


def _when_listening(ip: str, port: int, announce: Callable[[], None]) -> None:
    while True:
        try:
            socket.create_connection((reachable(ip), port), timeout=1).close()
        except OSError:
            time.sleep(0.02)
        else:
            announce()
            return


def _exit_with_parent() -> None:
    """After `kill -9` of the command, its worker must not live on and hold the port."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
