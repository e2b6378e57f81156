"""Join DRF to msgspec, so that one Struct checks a body, writes a reply and documents both."""

from collections.abc import Iterable
from typing import Any, TypeVar, cast

import msgspec
from django.conf import settings
from django.core.exceptions import RequestDataTooBig
from drf_spectacular.extensions import OpenApiSerializerExtension
from drf_spectacular.plumbing import ResolvedComponent
from drf_spectacular.utils import OpenApiParameter
from rest_framework.negotiation import DefaultContentNegotiation
from rest_framework.renderers import BaseRenderer
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import exception_handler

from annotate.errors import InvalidError, UserError
from annotate.formats.decoding import convert, parse_json
from annotate.formats.queries import choices_of, from_query
from annotate.models import User

T = TypeVar("T")


class Error(msgspec.Struct):
    detail: str


class JsonRenderer(BaseRenderer):
    media_type = "application/json"
    format = "json"
    charset = None

    def render(self, data: Any, *args: Any, **kwargs: Any) -> bytes:
        return b"" if data is None else msgspec.json.encode(data, enc_hook=str)


class AlwaysJson(DefaultContentNegotiation):
    """Ignore `Accept` and `?format=`: a client that asks for JSON Lines must still get errors."""

    def select_renderer(
        self, request: Request, renderers: Iterable[BaseRenderer], format_suffix: str | None = None
    ) -> tuple[BaseRenderer, str]:
        renderer = next(iter(renderers))
        return renderer, renderer.media_type


class StructSchema(OpenApiSerializerExtension):
    target_class = "msgspec.Struct"
    match_subclasses = True

    def get_name(self, auto_schema: Any, direction: Any) -> str:
        return str(self.target.__name__)

    def get_identity(self, auto_schema: Any, direction: Any) -> Any:
        return self.get_name(auto_schema, direction)

    def map_serializer(self, auto_schema: Any, direction: Any) -> dict[str, Any]:
        _, schemas = msgspec.json.schema_components(
            [self.target], ref_template="#/components/schemas/{name}"
        )
        own: dict[str, Any] = schemas.pop(self.target.__name__)
        for name, schema in schemas.items():
            part = ResolvedComponent(name, ResolvedComponent.SCHEMA, schema, name)
            auto_schema.registry.register_on_missing(part)
        return own


def user_of(request: Request) -> User:
    """Every route requires authentication, so the user is never anonymous."""
    return cast(User, request.user)


def body_of(request: Request, shape: type[T]) -> T:
    try:
        text = request.body.decode()
    except RequestDataTooBig:
        limit = settings.DATA_UPLOAD_MAX_MEMORY_SIZE
        raise InvalidError(f"The body is larger than {limit:,} bytes.") from None
    except UnicodeDecodeError:
        raise InvalidError("The body is not UTF-8.") from None
    if not text.strip():
        raise InvalidError("The body is empty. Send a JSON object, with its Content-Length.")
    return convert(parse_json(text), shape, strict=True)


def query_of(request: Request, shape: type[T]) -> T:
    return from_query(request.query_params.lists(), shape)


def parameters_of(shape: type) -> list[OpenApiParameter]:
    return [
        OpenApiParameter(
            each.name,
            type(each.default) if isinstance(each.default, int) else str,
            description=each.description,
            enum=each.values or None,
            many=each.default == [] or None,
        )
        for each in choices_of(shape)
    ]


def error_reply(error: Exception, context: dict[str, Any]) -> Response | None:
    if isinstance(error, UserError):
        return Response(Error(str(error)), error.status)
    return exception_handler(error, context)
