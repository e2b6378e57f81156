"""A version as a zip file, made as it is sent, for a model can be larger than memory."""

import io
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from django.http import StreamingHttpResponse
from django.utils.http import content_disposition_header

from annotate.errors import ConflictError
from annotate.machine.reward import folders
from annotate.models import ModelVersion

_CHUNK_BYTES = 1 << 20


class _Spout(io.RawIOBase):
    """Holds what was written until it is taken. It cannot seek, so zipfile never goes back."""

    def __init__(self) -> None:
        self._held = bytearray()

    def write(self, data: Any) -> int:
        self._held += data
        return len(data)

    def take(self) -> bytes:
        taken, self._held = bytes(self._held), bytearray()
        return taken


def response_for(version: ModelVersion) -> StreamingHttpResponse:
    disposition = content_disposition_header(True, f"{_name_of(version)}.zip")
    headers = {"Content-Type": "application/zip", "Content-Disposition": disposition}
    return StreamingHttpResponse(zipped(version), headers=headers)


def zipped(version: ModelVersion) -> Iterator[bytes]:
    """Missing files fail now, not mid-stream."""
    if folders.is_elsewhere(version):
        raise ConflictError(f"{version.name} is ready-made, and has no files here: {version.base}.")
    folders.check_files(version)
    folder, snapshot = folders.folder_of(version), folders.snapshot_of(version)
    files = {path.relative_to(folder): path for path in sorted(folder.rglob("*")) if path.is_file()}
    if snapshot.exists():
        files[Path("snapshot.jsonl.gz")] = snapshot
    return _chunks({_name_of(version) / name: path for name, path in files.items()})


def _name_of(version: ModelVersion) -> str:
    return f"{version.project.slug}-{version.name}"


def _chunks(files: dict[Path, Path]) -> Iterator[bytes]:
    spout = _Spout()
    with zipfile.ZipFile(spout, "w") as archive:
        for name, path in files.items():
            entry = zipfile.ZipInfo.from_file(path, name, strict_timestamps=False)
            with path.open("rb") as file, archive.open(entry, "w") as packed:
                while chunk := file.read(_CHUNK_BYTES):
                    packed.write(chunk)
                    yield spout.take()
    yield spout.take()
