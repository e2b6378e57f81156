"""Error responses: a page for people, JSON for programs."""

import sys

from django.core.exceptions import DisallowedHost
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render

from annotate import db
from steplabel.logs import request_id

_TITLES = {403: "Not allowed", 404: "Not found", 500: "Something went wrong", 503: "Back soon"}
_RETRY_SECONDS = 2


def error_page(request: HttpRequest, status: int, detail: str) -> HttpResponse:
    if request.path_info.startswith("/api/") or request.content_type == "application/json":
        return JsonResponse({"detail": detail}, status=status)
    context = {
        "title": _TITLES.get(status, "That did not work"),
        "detail": detail,
        "may_retry": status in (429, 503) and request.method == "GET",
    }
    template = "parts/error.html" if "HX-Request" in request.headers else "error.html"
    # The database may be gone, so a failure's page must not ask who is signed in.
    return render(None if status >= 500 else request, template, context, status=status)


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    if isinstance(exception, DisallowedHost):
        detail = "Steplabel does not answer to this address. Set STEPLABEL_URL to it and restart."
        return error_page(request, 400, detail)
    return error_page(request, 400, "The request is malformed or too large.")


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    return error_page(request, 404, "There is nothing at this address.")


def stale_form(request: HttpRequest, reason: str = "") -> HttpResponse:
    detail = "The form is out of date, or cookies are blocked. Reload its page and try again."
    return error_page(request, 403, detail)


def server_error(request: HttpRequest) -> HttpResponse:
    """Django calls this while it handles the exception."""
    if cause := db.outage_message(sys.exception()):
        response = error_page(request, 503, f"{cause} Try again in a moment.")
        response["Retry-After"] = str(_RETRY_SECONDS)
        return response
    detail = f"The server failed. The cause is in its log, under request {request_id.get()}."
    return error_page(request, 500, detail)
