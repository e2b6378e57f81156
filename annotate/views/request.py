"""What views read from a request."""

from typing import Any

from django.conf import settings
from django.http import HttpRequest, QueryDict

from annotate.addresses import full_url
from annotate.models import User
from annotate.options import from_query
from annotate.traces.search import Filter


class SignedInRequest(HttpRequest):
    """What a view gets unless it is marked `login_not_required`."""

    user: User


def posted(request: HttpRequest) -> Any:
    """Return a form's data: None, for an unbound form, unless the request is a POST."""
    return request.POST if request.method == "POST" else None


def filter_in(query: QueryDict) -> Filter:
    return from_query(
        (each for each in query.lists() if each[0] in Filter.__struct_encode_fields__), Filter
    )


def link_to(request: HttpRequest, path: str) -> str:
    site = settings.PUBLIC_URL
    return full_url(site, path) if site else request.build_absolute_uri(path)
