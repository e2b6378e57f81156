"""Write a command's output to stdout, a file or a folder."""

import sys
import zipfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from gzip import GzipFile
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO

from annotate.errors import InvalidError


@contextmanager
def destination(name: str) -> Iterator[IO[bytes]]:
    """A file takes its name only when whole, so a failed export never replaces a good one."""
    if name == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    path = Path(name)
    is_special = path.exists() and not path.is_file()
    path = path if is_special else path.resolve()
    draft = path if is_special else path.with_name(f".{path.name}.part")
    try:
        with draft.open("wb") as file:
            yield file
        if not is_special:
            draft.replace(path)
    except OSError as error:
        raise InvalidError(f"Cannot write {name}: {error.strerror}.") from None
    finally:
        if not is_special and draft.exists():
            draft.unlink()


@contextmanager
def unzipped_into(name: str) -> Iterator[IO[bytes]]:
    """Take a zip file's bytes, and make a folder of them that appears only when whole."""
    folder = Path(name).resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InvalidError(f"{name} is there already. Name a new or empty folder, or a .zip file.")
    try:
        with (
            TemporaryFile(dir=folder.parent) as file,
            TemporaryDirectory(dir=folder.parent, prefix=f".{folder.name}") as draft,
        ):
            yield file
            zipfile.ZipFile(file).extractall(Path(draft, "whole"))
            Path(draft, "whole").replace(folder)
    except OSError as error:
        raise InvalidError(f"Cannot write {name}: {error.strerror}.") from None


def packed(file: IO[bytes], name: str) -> AbstractContextManager[IO[bytes] | GzipFile]:
    """With no name or time inside, so that the same content gives the same bytes."""
    is_gzip = name.lower().endswith(".gz")
    return GzipFile("", "wb", 6, file, mtime=0) if is_gzip else nullcontext(file)
