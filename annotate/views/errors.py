"""Error responses: a page for people, JSON for programs, and for a refused form its own page."""

import sys
from urllib.parse import urlsplit

from django.contrib import messages
from django.core.exceptions import DisallowedHost
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect, JsonResponse
from django.shortcuts import render
from django.utils.http import url_has_allowed_host_and_scheme

from annotate import db
from annotate.errors import NotFoundError, UserError
from annotate.gold.pausing import PausedError
from annotate.templatetags.wording import for_page
from steplabel.logs import request_id

_TITLES = {403: "Not allowed", 404: "Not found", 500: "Something went wrong", 503: "Back soon"}
_RETRY_SECONDS = 2
# The reply to a form may have an address that cannot be opened, so its forms name the page before.
CAME_FROM = "came_from"


def refusal(request: HttpRequest, error: UserError) -> HttpResponse:
    """Go back to a form's page, and show the cause there.

    A view whose form holds typed text catches the error itself, so that the text is kept.
    """
    is_form = request.method == "POST" and not _is_for_program(request)
    address = page_of_form(request) if is_form and "HX-Request" not in request.headers else ""
    is_page_gone = isinstance(error, NotFoundError) and urlsplit(address).path == request.path
    # Every form is refused to someone who is paused, and Back keeps what they have typed.
    is_barred = isinstance(error, PausedError) or error.status not in (400, 404, 409)
    if not address or is_page_gone or is_barred:
        return error_page(request, error.status, str(error))
    messages.error(request, for_page(error))
    return HttpResponseRedirect(address)


def page_of_form(request: HttpRequest) -> str:
    """Return the address of the page that a form was sent from, if that is one of ours."""
    # An upload is not read for this: it may be large, and from someone who may not send it.
    is_plain = request.content_type == "application/x-www-form-urlencoded"
    address = (is_plain and request.POST.get(CAME_FROM)) or request.headers.get("Referer", "")
    is_ours = url_has_allowed_host_and_scheme(address, request.get_host())
    return address if is_ours and address.isprintable() else ""


def _is_for_program(request: HttpRequest) -> bool:
    return request.path_info.startswith("/api/") or request.content_type == "application/json"


def error_page(request: HttpRequest, status: int, detail: str) -> HttpResponse:
    if _is_for_program(request):
        return JsonResponse({"detail": detail}, status=status)
    context = {
        "title": _TITLES.get(status, "That did not work"),
        "detail": for_page(detail),
        "may_retry": status in (429, 503) and request.method == "GET",
        "may_go_back": "Referer" in request.headers,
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
