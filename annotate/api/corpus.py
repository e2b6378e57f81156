"""Imports and exports."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryFile
from typing import IO, cast, get_args

from django.http import StreamingHttpResponse
from django.utils.http import content_disposition_header
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from msgspec import Struct
from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.response import Response

from annotate.api.plumbing import Error, query_of, user_of
from annotate.corpus import exporting
from annotate.corpus.exporting import EXPORTERS, ExportOptions
from annotate.corpus.importing import ImportOptions, dry_run, import_file
from annotate.corpus.report import ImportReport
from annotate.corpus.uploads import queue_import
from annotate.errors import InvalidError
from annotate.formats.readers import READERS
from annotate.formats.reading import parse_mapping
from annotate.formats.records import Split
from annotate.jobs.status import JobStatus, status_of
from annotate.models import Role
from annotate.people.access import access_for

TAGS = ["data"]
JSON_LINES = "application/x-ndjson"
_FILE = {"type": "string", "format": "binary"}


class ImportQuery(Struct, forbid_unknown_fields=True):
    format: str | None = None
    map: str | None = None
    split: Split | None = None
    encoding: str | None = None
    without_labels: bool = False
    dry_run: bool = False
    background: bool = False


@extend_schema(
    tags=TAGS,
    request={
        "multipart/form-data": {"type": "object", "properties": {"file": _FILE}},
        JSON_LINES: _FILE,
    },
    parameters=[
        OpenApiParameter("format", enum=list(READERS), description="Default: by content."),
        OpenApiParameter("map", many=True, description="OURS=THEIRS, to rename a field."),
        OpenApiParameter("split", enum=get_args(Split)),
        OpenApiParameter("encoding"),
        OpenApiParameter("without_labels", bool),
        OpenApiParameter("dry_run", bool),
        OpenApiParameter("background", bool, description="Queue it, and answer with the job."),
    ],
    responses={200: ImportReport, 202: JobStatus, 400: Error, 403: Error, 404: Error},
)
@api_view(["POST"])
def import_traces(request: Request, slug: str) -> Response:
    """Import a file, sent as the body or as the form field `file`.

    Good records are kept when others are rejected, so read `rejected` in the reply.
    """
    project = access_for(user_of(request), slug, Role.RESEARCHER).project
    query = query_of(request, ImportQuery)
    options = ImportOptions(
        format=query.format,
        encoding=query.encoding,
        mapping=parse_mapping(request.query_params.getlist("map")),
        split=query.split,
        without_labels=query.without_labels,
    )
    with _upload(request) as (stream, name):
        if query.dry_run:
            return Response(dry_run(project, stream, options))
        if query.background:
            job = queue_import(project, stream, name, options, user_of(request))
            return Response(status_of(job), 202)
        return Response(import_file(project, stream, name, options, user_of(request)))


@extend_schema(
    tags=TAGS,
    parameters=[
        OpenApiParameter("format_name", location="path", enum=list(EXPORTERS)),
        OpenApiParameter("split", enum=get_args(Split)),
        OpenApiParameter("neutral", bool, default=True, description="In `stepwise`, its label."),
        OpenApiParameter("for_training", bool, description="In `stepwise`, add split and outcome."),
    ],
    responses={(200, JSON_LINES): OpenApiTypes.BINARY, 400: Error, 403: Error, 404: Error},
)
@api_view(["GET"])
def export(request: Request, slug: str, format_name: str) -> StreamingHttpResponse:
    """Stream the project as JSON Lines."""
    project = access_for(user_of(request), slug, Role.RESEARCHER).project
    options = query_of(request, ExportOptions)
    chunks = exporting.export(project, format_name, options)
    name = "-".join(filter(None, [project.slug, format_name, options.split]))
    headers = {
        "Content-Disposition": content_disposition_header(True, f"{name}.jsonl"),
        "X-Accel-Buffering": "no",
    }
    return StreamingHttpResponse(chunks, content_type=JSON_LINES, headers=headers)


@contextmanager
def _upload(request: Request) -> Iterator[tuple[IO[bytes], str]]:
    if request.content_type.startswith("multipart/"):
        files = request.FILES.getlist("file")
        if len(files) != 1:
            raise InvalidError("Send one file, in a form field called `file`.")
        if request.POST:
            raise InvalidError(f"Send `{next(iter(request.POST))}` in the query string.")
        yield cast(IO[bytes], files[0].file), str(files[0].name)
    elif request.stream is None:
        raise InvalidError("The body is empty. Send the file, with its Content-Length.")
    else:
        with TemporaryFile() as file:
            shutil.copyfileobj(request.stream, file)
            file.seek(0)
            yield file, "API upload"
