"""Our side of OpenID Connect: the authorization code flow, with PKCE.

Nothing is cached, so a provider's new keys and addresses count at once.
"""

import asyncio
import logging
import re
import secrets
import threading
from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any, TypeVar
from urllib.parse import quote

import httpx
import msgspec
from django.conf import settings
from msgspec import Meta, Struct, field

from annotate.errors import InvalidError, UserError
from inference.certificates import trusted_certificates
from steplabel.settings.sso import Provider, is_protected

T = TypeVar("T")

TIMEOUT_SECONDS = 5.0
_MAX_REPLY_BYTES = 1_000_000
_CLOCK_SKEW_SECONDS = 60
# Only public keys: neither "none" nor a shared secret can sign.
_ALGORITHMS = [
    *(f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)),
    *("EdDSA", "Ed25519"),
]

logger = logging.getLogger(__name__)
# A provider that hangs must not take all of the web server's threads.
_callers = threading.BoundedSemaphore(4)
_random = partial(secrets.token_urlsafe, 32)


class ProviderError(UserError):
    status = 502


class Challenge(Struct):
    """The secrets of one visit to the provider. They stay in the visitor's session."""

    redirect_uri: str
    state: str = field(default_factory=_random)
    nonce: str = field(default_factory=_random)
    verifier: str = field(default_factory=_random)


class Claims(Struct):
    """What a valid ID token says. The names serve only to suggest a username."""

    iss: str
    sub: Annotated[str, Meta(max_length=255, pattern=r"\A[ -~]+\Z")]
    preferred_username: str | None = None
    email: str | None = None


class _Metadata(Struct):
    issuer: str
    authorization_endpoint: str
    token_endpoint: str
    jwks_uri: str
    token_endpoint_auth_methods_supported: tuple[str, ...] = ("client_secret_basic",)
    scopes_supported: tuple[str, ...] = ("profile", "email")


class _Tokens(Struct):
    id_token: str
    access_token: str = ""


def provider() -> Provider:
    if settings.SSO is None:
        raise InvalidError("Single sign-on is not set up on this site.")
    return settings.SSO


def authorization_url(challenge: Challenge) -> str:
    metadata = _discover()
    from authlib.oauth2.rfc7636 import create_s256_code_challenge

    scopes = [each for each in ("profile", "email") if each in metadata.scopes_supported]
    query = {
        "response_type": "code",
        "client_id": provider().client_id,
        "redirect_uri": challenge.redirect_uri,
        "scope": " ".join(["openid", *scopes]),
        "state": challenge.state,
        "nonce": challenge.nonce,
        "code_challenge": create_s256_code_challenge(challenge.verifier),
        "code_challenge_method": "S256",
    }
    return str(httpx.URL(metadata.authorization_endpoint).copy_merge_params(query))


def identify(challenge: Challenge, answer: Mapping[str, str]) -> Claims:
    """Return whom the provider vouches for. The caller has matched the answer's `state`."""
    if answer.get("error") == "access_denied":
        raise InvalidError("The sign-in was cancelled, or the provider does not allow it.")
    if "error" in answer or not answer.get("code"):
        raise _fault(f"it sent no code{_reason(answer.get('error'))}")
    if answer.get("iss", provider().issuer) != provider().issuer:
        raise _fault("the answer came from another issuer")
    metadata = _discover()
    tokens = _redeem(metadata, challenge, answer["code"])
    return _validated(tokens, _ask(dict, "its keys", metadata.jwks_uri), challenge.nonce)


def _discover() -> _Metadata:
    issuer = provider().issuer
    url = f"{issuer.rstrip('/')}/.well-known/openid-configuration"
    found = _ask(_Metadata, "its configuration", url)
    if found.issuer != issuer:
        raise _fault(f"it calls itself {found.issuer[:255]!r}, unlike STEPLABEL_OIDC_ISSUER")
    addresses = (found.authorization_endpoint, found.token_endpoint, found.jwks_uri)
    if not all(map(is_protected, addresses)):
        raise _fault("its configuration has an address that is not https")
    return found


def _redeem(metadata: _Metadata, challenge: Challenge, code: str) -> _Tokens:
    ours, auth = provider(), None
    form = {
        "grant_type": "authorization_code",
        "code": code,
        "redirect_uri": challenge.redirect_uri,
        "code_verifier": challenge.verifier,
    }
    if "client_secret_basic" in metadata.token_endpoint_auth_methods_supported:
        auth = (quote(ours.client_id, safe=""), quote(ours.client_secret, safe=""))
    else:
        form |= {"client_id": ours.client_id, "client_secret": ours.client_secret}
    return _ask(_Tokens, "an ID token", metadata.token_endpoint, "POST", data=form, auth=auth)


def _validated(tokens: _Tokens, keys: Any, nonce: str) -> Claims:
    from authlib.oidc.core import CodeIDToken
    from joserfc import jwk, jws, jwt
    from joserfc.errors import JoseError

    ours = provider()
    registry = jws.JWSRegistry(algorithms=_ALGORITHMS, strict_check_header=False)
    try:
        token = jwt.decode(tokens.id_token, jwk.KeySet.import_key_set(keys), registry=registry)
        CodeIDToken(
            token.claims,
            token.header,
            {"iss": {"value": ours.issuer}, "aud": {"value": ours.client_id}},
            {"nonce": nonce, "client_id": ours.client_id, "access_token": tokens.access_token},
        ).validate(leeway=_CLOCK_SKEW_SECONDS)
        return msgspec.convert(token.claims, Claims)
    except (JoseError, msgspec.ValidationError) as error:
        raise _fault(f"its ID token is not valid ({str(error).strip(': ')[:120]})") from None
    except (LookupError, TypeError, ValueError):
        raise _fault("its ID token or its keys are malformed") from None


def _ask(shape: type[T], what: str, url: str, method: str = "GET", **options: Any) -> T:
    if not _callers.acquire(timeout=TIMEOUT_SECONDS / 10):
        raise _fault("it is slow to answer")
    try:
        status, body = asyncio.run(_fetch(method, url, **options))
    except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
        raise _fault(f"it does not answer ({type(error).__name__})") from None
    finally:
        _callers.release()
    try:
        reply = msgspec.json.decode(body, type=dict)
    except (ValueError, msgspec.DecodeError):
        reply = {}
    if status != 200:
        raise _fault(f"asked for {what}, it answered {status}{_reason(reply.get('error'))}")
    try:
        return msgspec.convert(reply, shape)
    except msgspec.ValidationError:
        raise _fault(f"asked for {what}, it sent something else") from None


async def _fetch(method: str, url: str, **options: Any) -> tuple[int, bytes]:
    """Asynchronous for the sake of one deadline: httpx's own start again with each byte."""
    body = b""
    async with (
        asyncio.timeout(TIMEOUT_SECONDS),
        httpx.AsyncClient(
            headers={"Accept": "application/json"}, timeout=None, verify=trusted_certificates()
        ) as client,
        client.stream(method, url, **options) as reply,
    ):
        async for chunk in reply.aiter_bytes():
            body += chunk
            if len(body) > _MAX_REPLY_BYTES:
                raise _fault("its reply is too large")
    return reply.status_code, body


def _reason(code: object) -> str:
    """OAuth's codes are safe to show. A description could say anything."""
    return f" ({code})" if isinstance(code, str) and re.fullmatch("[a-z_]{1,40}", code) else ""


def _fault(cause: str) -> ProviderError:
    logger.warning("Single sign-on failed at the provider: %r", cause)
    return ProviderError(
        f"Single sign-on failed at the provider: {cause}. Try again later, or use a password."
    )
