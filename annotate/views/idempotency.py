"""Act on each form once, and only as the person it was rendered for.

Every form holds a signed token that names that person and that one rendering. The first copy of a
form inserts a receipt, and its reply is stored there. A second copy, from a double click or a
reload, waits for that reply and gets it too.
"""

import base64
import hashlib
import secrets
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, NamedTuple

import msgspec
from cryptography.fernet import Fernet
from django import template
from django.conf import settings
from django.core import signing
from django.db import connection
from django.http import HttpRequest, HttpResponse
from django.middleware.csrf import get_token, rotate_token
from django.shortcuts import render
from django.utils import timezone
from django.utils.crypto import salted_hmac
from django.utils.html import format_html_join
from django.utils.safestring import SafeString

from annotate.db import write_transaction
from annotate.models import FormReceipt, User
from annotate.views import editing
from annotate.views.errors import CAME_FROM, error_page, page_of_form
from annotate.views.middleware import Middleware

_TOKEN_FIELD, _TOKEN_HEADER = "form_token", "HTTP_X_FORM_TOKEN"
_TOKEN_SALT, _RECEIPT_SALT = "steplabel.form_token", "steplabel.form_receipt"
_CSRF_FIELD = "csrfmiddlewaretoken"

register = template.Library()


class FormToken(NamedTuple):
    # A pseudonym, since after a restore an id can be someone else's. Empty for a visitor.
    person: str
    nonce: str


def _person_of(request: HttpRequest) -> str:
    return request.user.pseudonym.hex if isinstance(request.user, User) else ""


def _token_sent_with(request: HttpRequest) -> str:
    """Scripts that post JSON send it as a header. An API call's body is never read as a form."""
    is_form = not request.path_info.startswith("/api/")
    return request.META.get(_TOKEN_HEADER) or (
        request.POST.get(_TOKEN_FIELD, "") if is_form else ""
    )


def _verify_token(text: str) -> FormToken | None:
    try:
        return FormToken(*signing.loads(text, salt=_TOKEN_SALT, max_age=FormReceipt.KEPT))
    except signing.BadSignature:
        return None


@register.simple_tag(takes_context=True)
def form_token(context: template.RequestContext) -> str:
    token = FormToken(_person_of(context.request), secrets.token_urlsafe(24))
    return signing.dumps(token, salt=_TOKEN_SALT)


@register.simple_tag(takes_context=True)
def csrf_token(context: template.RequestContext) -> SafeString:
    """Replaces Django's tag. No POST form works without it, so none can lack a form token."""
    values = {_CSRF_FIELD: get_token(context.request), _TOKEN_FIELD: form_token(context)}
    if context.request.method == "POST" and (address := page_of_form(context.request)):
        values[CAME_FROM] = address
    return format_html_join("", '<input type="hidden" name="{}" value="{}">', values.items())


# A reply can show a secret or set a session's cookie, so it is repeated for only this long.
REPEATED_FOR = timedelta(minutes=5)
_WAIT_SECONDS, _POLL_SECONDS = 30, 0.05
# These forms do nothing in the name of whoever is signed in.
_FOR_ANYONE = {"login", "password_reset", "sso_start", "sso_sign_up"}


class StoredReply(msgspec.Struct):
    status: int
    headers: dict[str, str]
    cookies: str
    body: bytes
    # The cookies that the form came with, and who was signed in once it was done.
    browser: str
    person: str


@dataclass
class FormPost:
    """One form with one set of values. The same form with other values is a new post."""

    digest: str
    cipher: Fernet
    is_first: bool = False
    has_written: bool = False
    cookies_to_repeat: str = ""
    # Holds the query wrapper that sets `has_written`, until the view has returned.
    watching: ExitStack = field(default_factory=ExitStack)

    @classmethod
    def of(cls, request: HttpRequest, token: FormToken) -> "FormPost":
        content = msgspec.json.encode([token, request.get_full_path(), _content_of(request)])
        keys = salted_hmac(_RECEIPT_SALT, content, algorithm="sha512").digest()
        return cls(keys[:32].hex(), Fernet(base64.urlsafe_b64encode(keys[32:])))

    def note_writes(self, execute: Callable[..., Any], sql: str, *rest: Any) -> Any:
        self.has_written |= sql.lstrip().startswith(("INSERT", "UPDATE", "DELETE"))
        return execute(sql, *rest)


class IdempotencyMiddleware(Middleware):
    """A post with no form token, such as a script's, passes untouched."""

    def __call__(self, request: HttpRequest) -> HttpResponse:
        try:
            response = self.get_response(request)
        finally:
            form_post: FormPost | None = getattr(request, "form_post", None)
            if form_post:
                form_post.watching.close()
        if form_post and form_post.is_first:
            _store(request, form_post, response)
        elif form_post:
            # Only now, or the session middleware would delete the cookie of a renewed session.
            response.cookies.load(form_post.cookies_to_repeat)
        return response

    def process_view(self, request: HttpRequest, *_: object) -> HttpResponse | None:
        if request.method != "POST":
            return _refusal_to_refresh(request)
        if not (sent := _token_sent_with(request)):
            return None
        if (token := _verify_token(sent)) is None:
            return _not_sent(request, 403, "This page is too old. Open it again.")
        request.form_post = form_post = FormPost.of(request, token)  # type: ignore[attr-defined]
        deadline = time.monotonic() + _WAIT_SECONDS
        while time.monotonic() < deadline:
            receipt = FormReceipt.objects.filter(digest=form_post.digest).first()
            if receipt is None:
                if refusal := _refusal(request, token):
                    return refusal
                if _claim(form_post):
                    _renew_csrf_token(request, token)
                    return None
            elif receipt.reply:
                return _repeat(request, token, form_post, receipt)
            else:
                time.sleep(_POLL_SECONDS)
        detail = (
            "This form was sent before, and that copy has not finished or was cut off. "
            "Open its page again, and see whether it was done."
        )
        return error_page(request, 409, detail)


def _content_of(request: HttpRequest) -> object:
    if request.content_type == "application/json":
        return request.body
    fields = [each for each in request.POST.lists() if each[0] != _CSRF_FIELD]
    files = []
    for name, file in request.FILES.items():
        digest = hashlib.sha256()
        for chunk in file.chunks():  # type: ignore[union-attr]
            digest.update(chunk)
        file.seek(0)  # type: ignore[union-attr]
        files.append((name, str(file), digest.hexdigest()))
    return sorted(fields), files


def _claim(form_post: FormPost) -> bool:
    """The unique digest lets only one of several copies through, in any number of processes."""
    with write_transaction():
        _, form_post.is_first = FormReceipt.objects.get_or_create(digest=form_post.digest)
    if form_post.is_first:
        form_post.watching.enter_context(connection.execute_wrapper(form_post.note_writes))
    return form_post.is_first


def _store(request: HttpRequest, form_post: FormPost, response: HttpResponse) -> None:
    """A refusal, a download, or a page that only shows something, can safely be made again."""
    receipt = FormReceipt.objects.filter(digest=form_post.digest)
    has_acted = form_post.has_written or request.session.modified or request.FILES
    if response.status_code >= 400 or response.streaming or not has_acted:
        with write_transaction():
            receipt.delete()
        return
    reply = StoredReply(
        response.status_code,
        dict(response.headers),
        response.cookies.output(header="", sep=";"),
        response.content,
        _browser_of(request),
        _person_of(request),
    )
    with write_transaction():
        receipt.update(reply=form_post.cipher.encrypt(msgspec.msgpack.encode(reply)).decode())


def _repeat(
    request: HttpRequest, token: FormToken, form_post: FormPost, receipt: FormReceipt
) -> HttpResponse:
    """The browser drops the first reply of a double click, with or without taking its cookies."""
    reply = msgspec.msgpack.decode(form_post.cipher.decrypt(receipt.reply), type=StoredReply)
    if timezone.now() - receipt.received_at < REPEATED_FOR:
        is_same_browser = reply.browser == _browser_of(request)
        if is_same_browser:
            form_post.cookies_to_repeat = reply.cookies
            if settings.SESSION_COOKIE_NAME in reply.cookies:
                rotate_token(request)  # as signing in did
        if is_same_browser or reply.person == _person_of(request):
            return HttpResponse(reply.body, status=reply.status, headers=reply.headers)
    return error_page(request, 409, "This form was sent before, so it is not done again.")


def _browser_of(request: HttpRequest) -> str:
    names = (settings.SESSION_COOKIE_NAME, settings.CSRF_COOKIE_NAME)
    return " ".join(request.COOKIES.get(name, "") for name in names)


def _refusal(request: HttpRequest, token: FormToken) -> HttpResponse | None:
    route, person = request.resolver_match and request.resolver_match.url_name, _person_of(request)
    if token.person == person or route in _FOR_ANYONE or (route == "logout" and not person):
        return None
    owner = User.objects.filter(pseudonym=token.person).first() if token.person else None
    opened = f"by {owner.username}" if owner else "before signing in"
    now = f"{request.user.get_username()} is signed in now" if person else "you are signed out"
    cause = f"Nothing was done: this page was opened {opened}, and {now}."
    return _not_sent(request, 409 if person else 403, cause, owner)


def _refusal_to_refresh(request: HttpRequest) -> HttpResponse | None:
    """Or a page that refreshes itself would show someone else's forms under its own name."""
    sent = request.META.get(_TOKEN_HEADER)
    token = _verify_token(sent) if sent else None
    return _refusal(request, token) if token and _person_of(request) else None


def _renew_csrf_token(request: HttpRequest, token: FormToken) -> None:
    """Signing in again outdates the CSRF token in every open page.

    No other site can get a form token that names this person, so it is as good a proof. Anyone
    can get a visitor's, so that one counts only with an Origin, which Django goes on to check.
    """
    is_own = token.person and token.person == _person_of(request)
    if _CSRF_FIELD in _fields_of(request) and (is_own or "Origin" in request.headers):
        request.POST = fields = request.POST.copy()  # type: ignore[assignment]
        fields[_CSRF_FIELD] = get_token(request)


def _fields_of(request: HttpRequest) -> dict[str, list[str]]:
    return {} if _TOKEN_HEADER in request.META else dict(request.POST.lists())


def _not_sent(
    request: HttpRequest, status: int, cause: str, owner: User | None = None
) -> HttpResponse:
    """Show what was typed, and offer to send it again, still as a form of its owner's."""
    if "HX-Request" in request.headers or _TOKEN_HEADER in request.META:
        return error_page(request, status, cause)
    sent = [(name, value) for name, values in _fields_of(request).items() for value in values]
    fields = [(name, value) for name, value in sent if "password" not in name]
    hidden = (_CSRF_FIELD, _TOKEN_FIELD, CAME_FROM, editing.BASED_ON)
    context = {
        "cause": cause,
        "owner": owner,
        "fields": fields,
        "typed": [(name, value) for name, value in fields if value and name not in hidden],
        "is_whole": fields == sent and not request.FILES,
    }
    return render(request, "forms/not_sent.html", context, status=status)
