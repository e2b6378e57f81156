"""A project's audit trail."""

from django.http import StreamingHttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.response import Response

from annotate.api.plumbing import Error, query_of, user_of
from annotate.api.schema import parameters_of
from annotate.models import Role
from annotate.people.access import access_for
from annotate.trail import files, reading
from annotate.trail.files import DownloadQuery
from annotate.trail.reading import EventPage, EventQuery

TAGS = ["audit trail"]
_ERRORS = {400: Error, 403: Error, 404: Error}
_FILES = {(200, each): OpenApiTypes.BINARY for each in files.CONTENT_TYPES.values()}


@extend_schema(
    tags=TAGS, parameters=parameters_of(EventQuery), responses={200: EventPage, **_ERRORS}
)
@api_view(["GET"])
def events(request: Request, slug: str) -> Response:
    """List the events that pass the filters, newest first, 50 at a time. For researchers."""
    project = access_for(user_of(request), slug, Role.RESEARCHER).project
    return Response(reading.page_of(project, query_of(request, EventQuery)))


@extend_schema(tags=TAGS, parameters=parameters_of(DownloadQuery), responses={**_FILES, **_ERRORS})
@api_view(["GET"])
def download(request: Request, slug: str) -> StreamingHttpResponse:
    """Stream all the events that pass the filters, newest first."""
    project = access_for(user_of(request), slug, Role.RESEARCHER).project
    return files.response_for(project, query_of(request, DownloadQuery))
