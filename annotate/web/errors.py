"""Error replies: a page for people, JSON for programs."""

from django.core.exceptions import DisallowedHost
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render

_TITLES = {403: "Not allowed", 404: "Not found", 500: "Something went wrong"}


def error_page(request: HttpRequest, status: int, detail: str) -> HttpResponse:
    if request.path.startswith("/api/") or request.content_type == "application/json":
        return JsonResponse({"detail": detail}, status=status)
    context = {"title": _TITLES.get(status, "That did not work"), "detail": detail}
    template = "parts/error.html" if "HX-Request" in request.headers else "error.html"
    # A 500 may mean that the database is gone, so that page must not ask who is signed in.
    return render(None if status == 500 else request, template, context, status=status)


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
    return error_page(request, 500, "The server failed. The cause is in its log.")
