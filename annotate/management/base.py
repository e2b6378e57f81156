"""What every command shares: a ready database, plain errors, and results on stdout alone."""

import fcntl
import logging
import os
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import msgspec
from django.conf import settings
from django.core.management.base import BaseCommand, CommandParser
from django.db import DatabaseError

from annotate import audit_log, db
from annotate.errors import ConflictError, InvalidError, UserError
from annotate.ops import staging
from annotate.storage import ownership
from inference.errors import ModelError

if TYPE_CHECKING:
    from rich import progress

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 8000
IS_RUNNING = "The site, a worker or another command is running on this data. Stop it first."

logger = logging.getLogger(__name__)


class UsageError(UserError):
    pass


class SteplabelCommand(BaseCommand, ABC):
    requires_system_checks: list[str] = []
    suppressed_base_arguments = {
        *("--version", "--verbosity", "--settings", "--pythonpath"),
        *("--traceback", "--no-color", "--force-color"),
    }
    prepares_database = True
    # It overwrites, deletes or serves stored models, so storage must be this database's.
    claims_storage = False

    def create_parser(self, prog_name: str, subcommand: str, **kwargs: Any) -> CommandParser:
        parser = super().create_parser(prog_name, subcommand)
        parser.add_argument("--json", action="store_true", help="print one JSON object")
        return parser

    @abstractmethod
    def run(self, **options: Any) -> None:
        """Do the command's work. A `UserError` ends it with its message."""

    def handle(self, *args: Any, **options: Any) -> None:
        self.wants_json = options["json"]
        try:
            with ExitStack() as self._exit_stack:
                if self.prepares_database:
                    self.prepare_database()
                if self.claims_storage:
                    ownership.claim()
                with audit_log.acting("command"):
                    self.run(**options)
        except (UserError, ModelError) as error:
            self.fail(str(error), 2 if isinstance(error, UsageError) else 1)
        except DatabaseError as error:
            self.fail(f"The database failed: {str(error).strip()}", 1)
        except BrokenPipeError:
            # The reader, such as `head`, has had enough. Python would complain again on exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except OSError as error:
            self.fail(f"{error.filename}: {error.strerror}." if error.filename else str(error), 1)
        except KeyboardInterrupt:
            self.fail("Interrupted.", 1)

    def prepare_database(self, *, exclusively: bool = False) -> None:
        """Every command holds a lock on the data folder, so that a restore can have it alone."""
        lock = self._exit_stack.enter_context((settings.HOME / "in-use.lock").open("a"))
        if exclusively:
            _lock_exclusively(lock)
        else:
            fcntl.flock(lock, fcntl.LOCK_SH)
        if copy := db.prepare():
            self.note(f"Upgraded the database. A copy from before that is at {copy}.")
        staging.finish_pending()

    def result(self, data: object, text: str) -> None:
        self.stdout.write(msgspec.json.encode(data).decode() if self.wants_json else text)

    def note(self, text: str) -> None:
        self.stderr.write(printable(text), style_func=str)

    def announce(self, text: str) -> None:
        """Say that a service has started: to a person, or as a line among its JSON logs."""
        if settings.LOG_FORMAT == "json":
            logger.info(text)
        else:
            self.note(f"{text} Stop with Ctrl+C.")

    def fail(self, message: str, status: int) -> None:
        self.note(f"Error: {message}")
        if self.wants_json:
            self.result({"detail": message.encode(errors="replace").decode()}, "")
        sys.exit(status)


def _lock_exclusively(lock: IO[str]) -> None:
    """Processes that were just stopped take a moment to go."""
    for _ in range(20):
        with suppress(BlockingIOError):
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(0.1)
    raise ConflictError(IS_RUNNING)


def with_interval(value: float | None, interval: tuple[float, float] | None, style: str) -> str:
    return f"{value:{style}} ({interval[0]:{style}} to {interval[1]:{style}})" if interval else "-"


def columns(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def printable(text: str) -> str:
    """A file's own text reaches our messages, and must not drive the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


@contextmanager
def opened(name: str) -> Iterator[IO[bytes]]:
    if name == "-":
        yield sys.stdin.buffer
        return
    try:
        file = Path(name).open("rb")  # noqa: SIM115 (closed below; only opening is guarded)
    except OSError as error:
        raise InvalidError(f"Cannot read {name}: {error.strerror}.") from None
    with file:
        if not sys.stderr.isatty():
            yield file
            return
        from rich import progress

        with progress_bar(progress.DownloadColumn(), progress.TimeRemainingColumn()) as bar:
            yield bar.wrap_file(file, Path(name).stat().st_size, description=Path(name).name)


def showing_size(chunks: Iterable[bytes], title: str) -> Generator[bytes]:
    if not sys.stderr.isatty():
        yield from chunks
        return
    from rich import progress

    with progress_bar(progress.FileSizeColumn()) as bar:
        task = bar.add_task(title, total=None)
        for chunk in chunks:
            yield chunk
            bar.advance(task, len(chunk))


def progress_bar(*columns: "progress.ProgressColumn") -> "progress.Progress":
    """Return a bar on stderr that shows only in a terminal and leaves nothing behind."""
    from rich import console, progress

    stderr = console.Console(stderr=True)
    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        *columns,
        console=stderr,
        transient=True,
        redirect_stdout=False,
        disable=not stderr.is_terminal,
    )


@contextmanager
def naming_progress() -> Iterator[Callable[[str], None]]:
    """Yield a function that shows what is being worked on, where there is no total to count to."""
    with progress_bar() as bar:
        task = bar.add_task("", total=None)
        yield lambda name: bar.update(task, description=printable(name))


def site_address() -> str:
    """Where links should point: the public address, else wherever `serve` last listened."""
    served = settings.HOME / "address"
    default = f"http://{DEFAULT_HOST}:{DEFAULT_PORT}"
    return settings.PUBLIC_URL or (served.read_text() if served.exists() else default)


def remember_address(host: str, port: int) -> None:
    (settings.HOME / "address").write_text(f"http://{bracketed(host)}:{port}")


def bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host
