"""Middleware that every request passes through, in the order of `settings.MIDDLEWARE`.

The others are in `limits.py`, `idempotency.py` and `static_files.py`. All of it is on the path of
next + submit, so it reads `request.META`, not `request.headers`, which copies every header.
"""

import logging
import secrets
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from http import HTTPMethod
from ipaddress import ip_address
from itertools import chain
from typing import Any
from urllib.parse import unquote
from zoneinfo import ZoneInfo

from django.conf import settings
from django.contrib.auth.models import AnonymousUser
from django.core.exceptions import MiddlewareNotUsed
from django.core.signals import request_started
from django.db import Error as DatabaseError
from django.http import HttpRequest, HttpResponse, HttpResponseNotAllowed, JsonResponse
from django.http.cookie import parse_cookie
from django.shortcuts import redirect
from django.utils import timezone
from django.utils.crypto import constant_time_compare
from django.utils.http import parse_header_parameters

from annotate import audit_log
from annotate.accounts.access import is_unsafe_request
from annotate.accounts.sessions import user_of_session
from annotate.addresses import path_within_site
from annotate.errors import UserError
from annotate.models import Project, User
from annotate.ops import health
from annotate.rendering import budget
from annotate.views.errors import error_page, refusal
from steplabel.logs import request_id

GetResponse = Callable[[HttpRequest], HttpResponse]

CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; font-src 'self'; "
    "img-src 'self' data:; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'"
)
_FORM_TYPES = ("application/x-www-form-urlencoded", "multipart/form-data")
_CONTENT_TYPE_FAULT = "steplabel.content_type_fault"

logger = logging.getLogger("annotate.requests")


class Middleware:
    def __init__(self, get_response: GetResponse) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        return self.get_response(request)


class SitePathMiddleware(Middleware):
    """Serve under a path, whether the proxy strips it or keeps it, and confine cookies to it.

    From here on `request.path` has the site's path, and `request.path_info` does not.
    """

    def __init__(self, get_response: GetResponse) -> None:
        if not settings.SITE_PATH:
            raise MiddlewareNotUsed
        super().__init__(get_response)

    def __call__(self, request: HttpRequest) -> HttpResponse:
        if request.path_info == settings.SITE_PATH:
            return redirect(f"{settings.SITE_PATH}/")
        request.path_info = request.META["PATH_INFO"] = path_within_site(request.path_info)
        request.path = settings.SITE_PATH + request.path_info
        # A site higher up the host may use the same names. Browsers send the cookie with the
        # longest path first, and Django would keep the last.
        sent = request.META.get("HTTP_COOKIE", "").split(";")
        request.COOKIES = parse_cookie(";".join(reversed(sent)))
        response = self.get_response(request)
        # Not by settings, because Django has none for the path of its messages' cookie.
        for cookie in response.cookies.values():
            cookie["path"] = f"{settings.SITE_PATH}/"
        return response


class HealthCheckMiddleware(Middleware):
    """Answer load balancers and Prometheus first, since they use any host name and plain HTTP."""

    def __call__(self, request: HttpRequest) -> HttpResponse:
        if (probe := _PROBES.get(request.path_info)) is None:
            return self.get_response(request)
        if request.method not in ("GET", "HEAD"):
            return HttpResponseNotAllowed(["GET", "HEAD"])
        response = probe(request)
        response["Cache-Control"] = "no-store"
        return response


def _healthz(request: HttpRequest) -> HttpResponse:
    try:
        Project.objects.exists()
    except DatabaseError:
        return JsonResponse({"detail": "The database does not answer."}, status=503)
    return JsonResponse({"status": "ok"})


def _readyz(request: HttpRequest) -> HttpResponse:
    if fault := health.readiness_fault():
        return JsonResponse({"detail": fault}, status=503)
    return JsonResponse({"status": "ok"})


def _metrics(request: HttpRequest) -> HttpResponse:
    if not settings.METRICS_TOKEN:
        detail = "Metrics are off. Set STEPLABEL_METRICS_TOKEN to turn them on."
        return JsonResponse({"detail": detail}, status=404)
    given = request.META.get("HTTP_AUTHORIZATION", "")
    if not constant_time_compare(given, f"Bearer {settings.METRICS_TOKEN}"):
        detail = "Send STEPLABEL_METRICS_TOKEN as a bearer token."
        return JsonResponse({"detail": detail}, status=401, headers={"WWW-Authenticate": "Bearer"})
    from annotate.ops import metrics  # only once the server has named its folder of counters

    return HttpResponse(metrics.exposition(), content_type=metrics.CONTENT_TYPE)


_PROBES = {"/healthz": _healthz, "/readyz": _readyz, "/metrics": _metrics}


class ProxyHeadersMiddleware(Middleware):
    """Take the caller's address and scheme from the proxies that the settings trust."""

    def __call__(self, request: HttpRequest) -> HttpResponse:
        if settings.SECURE_PROXY_SSL_HEADER:
            # Behind a proxy that does not say, every redirect to https would bring another.
            request.META.setdefault(*settings.SECURE_PROXY_SSL_HEADER)
        if settings.PROXIES and (address := _forwarded_address(request)):
            request.META["REMOTE_ADDR"] = address
        return self.get_response(request)


def _forwarded_address(request: HttpRequest) -> str | None:
    """Each proxy appends the address that called it. Earlier entries can be forged."""
    forwarded = request.META.get("HTTP_X_FORWARDED_FOR", "").split(",")
    try:
        return str(ip_address(forwarded[-settings.PROXIES].strip().partition("%")[0]))
    except (IndexError, ValueError):
        return None


class RequestLogMiddleware(Middleware):
    """Give each request an id, a line in the log and a place in the metrics."""

    def __init__(self, get_response: GetResponse) -> None:
        super().__init__(get_response)
        self._count = None
        if settings.METRICS_TOKEN:
            from annotate.ops import metrics

            self._count = metrics.count_request

    def __call__(self, request: HttpRequest) -> HttpResponse:
        began, previous = time.perf_counter(), request_id.set(secrets.token_hex(8))
        try:
            response = self.get_response(request)
            response["X-Request-ID"] = request_id.get()
            if self._count or logger.isEnabledFor(logging.INFO):
                self._report(request, response.status_code, time.perf_counter() - began)
            return response
        finally:
            request_id.reset(previous)

    def _report(self, request: HttpRequest, status: int, seconds: float) -> None:
        match, user = request.resolver_match, getattr(request, "user", None)
        # The route, not the address: that may be a secret link, or hold a search.
        route = f"/{match.route}" if match else "none"
        method = str(request.method) if request.method in HTTPMethod.__members__ else "other"
        if self._count:
            self._count(method, route, status, seconds)
        facts = {
            "method": method,
            "route": route,
            "status": status,
            "ms": round(1000 * seconds, 1),
            # `isinstance` would load a lazy user, and the database may be gone.
            "user": user.pk if type(user) is User else None,
            "project": match and match.kwargs.get("slug"),
        }
        logger.info("Answered a request.", extra={"facts": facts})


class SecurityHeadersMiddleware(Middleware):
    def __call__(self, request: HttpRequest) -> HttpResponse:
        response = self.get_response(request)
        response["Content-Security-Policy"] = CONTENT_SECURITY_POLICY
        response["Cache-Control"] = "no-store"
        return response


class RenderingBudgetMiddleware(Middleware):
    """A trace may hold thousands of texts that are slow to render, so they share one limit."""

    def __call__(self, request: HttpRequest) -> HttpResponse:
        with budget.one_page():
            return self.get_response(request)


class CharsetMiddleware(Middleware):
    """Read every request as UTF-8. Its Content-Type could name a codec that only raises errors."""

    def __init__(self, get_response: GetResponse) -> None:
        super().__init__(get_response)
        # Django uses the header as it builds the request, before any middleware runs.
        request_started.connect(_drop_charset)

    def __call__(self, request: HttpRequest) -> HttpResponse:
        fault = request.META.get(_CONTENT_TYPE_FAULT)
        return error_page(request, 400, fault) if fault else self.get_response(request)


def _drop_charset(environ: dict[str, Any], **_: Any) -> None:
    """Django would decode even the query with it. An uploaded file's is an option of the import."""
    try:
        media_type, parameters = parse_header_parameters(environ.get("CONTENT_TYPE", ""))
    except (ValueError, TypeError):
        environ |= {"CONTENT_TYPE": "", _CONTENT_TYPE_FAULT: "The Content-Type cannot be read."}
        return
    if parameters.get("charset", "utf-8").lower() not in ("utf-8", "utf8"):
        environ["CONTENT_TYPE"] = media_type
        if media_type in _FORM_TYPES:
            environ[_CONTENT_TYPE_FAULT] = "Send the form in UTF-8."


class RequestContextMiddleware(Middleware):
    """Load the session's user, and set what the code below the views knows of the request.

    That is the actor for the audit log, whether the request may change anything, and the reader's
    time zone. Pages call the API too, so only a token makes the actor's entry point `api`.
    """

    def __call__(self, request: HttpRequest) -> HttpResponse:
        has_session = settings.SESSION_COOKIE_NAME in request.COOKIES
        request.user = user = user_of_session(request) if has_session else AnonymousUser()
        # A page's script names the person that it works for, as a form's token does.
        named = request.META.get("HTTP_STEPLABEL_PERSON")
        if named and isinstance(user, User) and named != str(user.pseudonym):
            detail = f"{user.username} is signed in to this browser now."
            return JsonResponse({"detail": detail, "signed_in": user.username}, status=409)
        previous = is_unsafe_request.set(request.method not in ("GET", "HEAD", "OPTIONS"))
        try:
            with audit_log.acting("page", user.pk), _browser_time_zone(request):
                return self.get_response(request)
        finally:
            is_unsafe_request.reset(previous)


def _browser_time_zone(request: HttpRequest) -> AbstractContextManager[None]:
    """Show times, and count "today", in the zone that the browser reported."""
    try:
        return timezone.override(ZoneInfo(unquote(request.COOKIES["steplabel_zone"])))
    except (KeyError, ValueError, OSError):
        return nullcontext()


class BadInputMiddleware(Middleware):
    """Refuse a NUL character before the view runs, and show a view's `UserError` as a page."""

    def process_view(self, request: HttpRequest, *_: object) -> HttpResponse | None:
        """PostgreSQL cannot hold NUL, nor look for it. JSON and files are checked as they are read.

        This is not in `__call__`, because the size limit must first allow the form to be read.
        """
        posted = () if request.path_info.startswith("/api/") else request.POST.lists()
        fields = chain(request.GET.lists(), posted, [("the address", [request.path])])
        for name, values in fields:
            if any("\0" in value for value in values):
                return error_page(request, 400, f"There is a NUL character in {name[:60]}.")
        return None

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        return refusal(request, error) if isinstance(error, UserError) else None
