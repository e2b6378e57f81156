"""Single sign-on, with one OpenID Connect provider."""

from dataclasses import dataclass, field
from importlib.util import find_spec
from urllib.parse import urlsplit

import environ
from django.core.exceptions import ImproperlyConfigured

_PREFIX = "STEPLABEL_OIDC_"
_NEEDED = ("ISSUER", "CLIENT_ID", "CLIENT_SECRET")


@dataclass(frozen=True)
class Provider:
    issuer: str
    client_id: str
    client_secret: str = field(repr=False)
    # What the button says: "Sign in with ...".
    name: str = "single sign-on"
    # Whether anyone whom the provider knows may have an account, with no invitation.
    is_open: bool = False


def provider(env: environ.Env) -> Provider | None:
    def read(name: str) -> str:
        # Not `env.str`, which takes a secret that starts with $ for another variable's name.
        return str(env.ENVIRON.get(_PREFIX + name, "")).strip()

    missing = [_PREFIX + name for name in _NEEDED if not read(name)]
    if len(missing) == len(_NEEDED):
        return None
    if missing:
        raise ImproperlyConfigured(f"Single sign-on also needs {' and '.join(missing)}.")
    issuer, sign_up = read("ISSUER"), read("SIGN_UP") or "invited"
    if not is_protected(issuer) or len(issuer) > 255 or set(issuer) & set("?#@"):
        raise ImproperlyConfigured(
            f"{_PREFIX}ISSUER must look like https://login.example.org. Only localhost can be http."
        )
    if sign_up not in ("invited", "anyone"):
        raise ImproperlyConfigured(f"{_PREFIX}SIGN_UP must be “invited” or “anyone”.")
    if not (find_spec("authlib") and find_spec("joserfc")):
        raise ImproperlyConfigured(
            f"{_PREFIX}ISSUER is set, but single sign-on is not installed: pip install '.[sso]'"
        )
    name = read("NAME") or Provider.name
    return Provider(issuer, read("CLIENT_ID"), read("CLIENT_SECRET"), name, sign_up == "anyone")


def is_protected(url: str) -> bool:
    """Whether what is sent to this address is safe from the network."""
    try:
        parts = urlsplit(url)
        is_whole = bool(parts.hostname) and parts.port != 0 and url.isprintable()
    except ValueError:
        return False
    is_local = parts.hostname in ("localhost", "127.0.0.1", "::1")
    return is_whole and (parts.scheme == "https" or (parts.scheme == "http" and is_local))
