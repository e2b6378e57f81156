"""Django settings. All that a site can change comes from the environment.

An empty variable counts as unset, because Docker Compose passes empty ones on.
"""

import math
import os
import re
import secrets
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import environ
from django.core.exceptions import ImproperlyConfigured
from platformdirs import user_data_path

env = environ.Env()


def _text(name: str) -> str:
    """Not `env.str`, which takes a secret that starts with $ for another variable's name."""
    return os.environ.get(name, "").strip()


def _number(name: str, default: float) -> float:
    try:
        value = float(_text(name) or default)
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise ImproperlyConfigured(f"{name} must be a number, and not negative.")
    return value


def _whole_number(name: str, default: int, least: int) -> int:
    text = _text(name) or str(default)
    if not (text.isdecimal() and len(text) <= 9 and int(text) >= least):
        raise ImproperlyConfigured(
            f"{name} must be a whole number from {least} to 999999999, such as {default}."
        )
    return int(text)


def _choice(name: str, default: str, choices: tuple[str, ...]) -> str:
    value = _text(name).lower() or default
    if value not in choices:
        raise ImproperlyConfigured(f"{name} must be one of {', '.join(choices)}.")
    return value


# The data folder


def _prepare_home() -> Path:
    """Return the data folder, made if need be, with a secret key in it."""
    home = Path(os.environ.get("STEPLABEL_HOME") or user_data_path("steplabel", appauthor=False))
    home = home.expanduser().absolute()
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not (home / "secret-key").exists():
            _create_key(home / "secret-key")
    except OSError as error:
        raise ImproperlyConfigured(
            f"Cannot keep data in {home}: {error.strerror}. Set STEPLABEL_HOME to another folder."
        ) from None
    return home


def _create_key(path: Path) -> None:
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
        draft.write(secrets.token_urlsafe(50))
        draft.flush()
        os.fsync(draft.fileno())
        # A link is whole or absent, and only the first of two racing processes makes it.
        with suppress(FileExistsError):
            os.link(draft.name, path)


HOME = _prepare_home()
SECRET_KEY = os.environ.get("STEPLABEL_SECRET_KEY") or (HOME / "secret-key").read_text()
DEBUG = env.bool("STEPLABEL_DEBUG", False)

# The site's address

# These characters read the same in a link, a request and a cookie's path.
_SITE_PATH = re.compile(r"(/(?!\.+(/|$))[\w.~@+-]+)*", re.ASCII)


def read_public_url() -> str:
    text = _text("STEPLABEL_URL").rstrip("/")
    if not text:
        return ""
    with suppress(ValueError):
        url = urlsplit(text)
        path = unquote(url.path)
        has_host = url.scheme in ("http", "https") and url.hostname and url.port != 0
        if has_host and _SITE_PATH.fullmatch(path) and not set(text) & set("?#"):
            return f"{url.scheme}://{url.netloc}{path}"
    raise ImproperlyConfigured(
        "STEPLABEL_URL must look like https://labels.example.org or https://example.org/labels. "
        "A path can hold only ASCII letters, digits and the characters . _ ~ @ + -"
    )


PUBLIC_URL = read_public_url()
_public = urlsplit(PUBLIC_URL)
SITE_PATH = _public.path  # such as /labels, or empty
FORCE_SCRIPT_NAME = SITE_PATH or None
ALLOWED_HOSTS = ["127.0.0.1", "localhost", "[::1]", *env.list("STEPLABEL_HOSTS", default=[])]
if _public.hostname:
    ALLOWED_HOSTS.append(_public.hostname)
    CSRF_TRUSTED_ORIGINS = [f"{_public.scheme}://{_public.netloc}"]
PROXIES = int(_number("STEPLABEL_PROXIES", 0))
# Browsers' preload list binds a whole domain for years, which is not an application's choice.
SILENCED_SYSTEM_CHECKS = ["security.W021"]
if _public.scheme == "https":
    SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = SECURE_SSL_REDIRECT = True
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_SSL_HOST = _public.netloc
    if SITE_PATH:  # HSTS would bind a host that others use too
        SILENCED_SYSTEM_CHECKS.append("security.W004")
    else:
        SECURE_HSTS_SECONDS, SECURE_HSTS_INCLUDE_SUBDOMAINS = 180 * 24 * 60 * 60, True

# The database

DATABASES: dict[str, dict[str, Any]] = {
    "default": env.db_url_config(url)
    if (url := env.str("DATABASE_URL", ""))
    else {"ENGINE": "django.db.backends.sqlite3", "NAME": HOME / "steplabel.sqlite3"}
}
DATABASES["default"]["CONN_MAX_AGE"] = None
if DATABASES["default"].get("ENGINE") == "django.db.backends.sqlite3":
    DATABASES["default"]["OPTIONS"] = {
        # On macOS a plain fsync leaves the data in the drive's cache.
        "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA fullfsync=ON",
        "transaction_mode": "IMMEDIATE",
        "timeout": 30,
    }
elif DATABASES["default"].get("ENGINE") == "django.db.backends.postgresql":
    DATABASES["default"]["CONN_HEALTH_CHECKS"] = True
    # Left to itself, libpq waits minutes for a machine that has gone.
    _timeouts = {"connect_timeout": 5, "keepalives_idle": 30, "tcp_user_timeout": 60_000}
    _preparing = {"prepare_threshold": 1}  # only what goes through `annotate.sql`
    DATABASES["default"]["OPTIONS"] = (
        _timeouts | _preparing | DATABASES["default"].get("OPTIONS", {})
    )
else:
    raise ImproperlyConfigured("DATABASE_URL must look like postgresql://user:password@host/name.")

# Workers and the scorer

CELERY_BROKER_URL = env.str("CELERY_BROKER_URL", "")
JOB_LEASE_SECONDS = max(1.0, _number("STEPLABEL_LEASE_SECONDS", 15))
STOP_SECONDS = _number("STEPLABEL_STOP_SECONDS", 20)
HEARTBEAT_FILE = _text("STEPLABEL_HEARTBEAT_FILE")
SCORER = env.str("STEPLABEL_SCORER", "").strip()
if SCORER and not re.fullmatch(r"([\w.-]+|\[[\w:.]+\]):\d{1,5}", SCORER, re.ASCII):
    raise ImproperlyConfigured("STEPLABEL_SCORER must look like host:8001.")
SCORER_MODELS = max(1, int(_number("STEPLABEL_SCORER_MODELS", 2)))

# Where uploads, snapshots and models are kept

_FOLDER = "annotate.storage.folder.FolderStorage"
_BUCKET = "annotate.storage.bucket.BucketStorage"
# Each of Django's storages, and its folder. `root` holds only the owning database's id.
_STORAGE_FOLDERS = {"default": "files", "models": "models", "root": ""}
_S3_ADDRESS = re.compile(r"s3://(?P<bucket>[\w.-]+)(?P<prefix>(/[\w-][\w.=-]*)*)/?", re.ASCII)


def storage_backends(home: Path) -> dict[str, dict[str, Any]]:
    place = env.str("STEPLABEL_STORAGE", "")
    if not place:
        return _folder_backends(home) | {"default": {"BACKEND": _FOLDER}}  # which is MEDIA_ROOT
    if address := _S3_ADDRESS.fullmatch(place):
        return _bucket_backends(**address.groupdict())
    folder = Path(place).expanduser()
    if not folder.is_absolute():
        raise ImproperlyConfigured(
            "STEPLABEL_STORAGE must look like s3://bucket/prefix, or be a folder's full path."
        )
    # To make it would hide a volume that is not mounted.
    if not folder.is_dir():
        raise ImproperlyConfigured(
            f"STEPLABEL_STORAGE names {folder}, which is not a folder. Mount it, or make it."
        )
    return _folder_backends(folder)


def _folder_backends(folder: Path) -> dict[str, dict[str, Any]]:
    return {
        alias: {"BACKEND": _FOLDER, "OPTIONS": {"location": folder / part}}
        for alias, part in _STORAGE_FOLDERS.items()
    }


def _bucket_backends(bucket: str, prefix: str) -> dict[str, dict[str, Any]]:
    if not (find_spec("storages") and find_spec("boto3")):
        raise ImproperlyConfigured(
            "STEPLABEL_STORAGE names a bucket, which needs an extra: pip install '.[s3]'"
        )
    # boto3 reads the other AWS_ variables by itself.
    options = {
        "bucket_name": bucket,
        "region_name": env.str("AWS_REGION", "") or None,
        "endpoint_url": env.str("AWS_S3_ENDPOINT_URL", "") or None,
    }
    return {
        alias: {
            "BACKEND": _BUCKET,
            "OPTIONS": options | {"location": f"{prefix}/{part}".strip("/")},
        }
        for alias, part in _STORAGE_FOLDERS.items()
    }


MEDIA_ROOT = HOME / "files"
STORAGES = storage_backends(HOME) | {
    "staticfiles": {"BACKEND": "annotate.views.static_files.VersionedStorage"},
}

# How much one caller may send

_MB = 10**6


class Limits(NamedTuple):
    body_bytes: int = 3 * _MB
    # Ten times a file of a million traces.
    upload_bytes: int = 10_000 * _MB
    # Above what one script can send to one process. A rate of 0 is no limit.
    requests_per_minute: int = 30_000
    # A team behind one address signs in together, and a signed-out screen asks every few seconds.
    anonymous_requests_per_minute: int = 6000


def read_limits() -> Limits:
    usual = Limits()
    return Limits(
        _whole_number("STEPLABEL_MAX_BODY_MB", usual.body_bytes // _MB, 1) * _MB,
        _whole_number("STEPLABEL_MAX_UPLOAD_MB", usual.upload_bytes // _MB, 1) * _MB,
        _whole_number("STEPLABEL_REQUESTS_PER_MINUTE", usual.requests_per_minute, 0),
        _whole_number(
            "STEPLABEL_ANONYMOUS_REQUESTS_PER_MINUTE", usual.anonymous_requests_per_minute, 0
        ),
    )


LIMITS = read_limits()
DATA_UPLOAD_MAX_MEMORY_SIZE = LIMITS.body_bytes

# Signing in, with a password or through one OpenID Connect provider


@dataclass(frozen=True)
class SsoProvider:
    issuer: str
    client_id: str
    client_secret: str = field(repr=False)
    # What the button says: "Sign in with ...".
    name: str = "single sign-on"
    # Whether anyone whom the provider knows may have an account, with no invitation.
    is_open: bool = False


def read_sso_provider() -> SsoProvider | None:
    required = [f"STEPLABEL_OIDC_{name}" for name in ("ISSUER", "CLIENT_ID", "CLIENT_SECRET")]
    missing = [name for name in required if not _text(name)]
    if missing == required:
        return None
    if missing:
        raise ImproperlyConfigured(f"Single sign-on also needs {' and '.join(missing)}.")
    issuer, client_id, client_secret = map(_text, required)
    if not is_secure_url(issuer) or len(issuer) > 255 or set(issuer) & set("?#@"):
        raise ImproperlyConfigured(
            "STEPLABEL_OIDC_ISSUER must look like https://login.example.org. "
            "Only localhost can be http."
        )
    sign_up = _text("STEPLABEL_OIDC_SIGN_UP") or "invited"
    if sign_up not in ("invited", "anyone"):
        raise ImproperlyConfigured("STEPLABEL_OIDC_SIGN_UP must be “invited” or “anyone”.")
    if not all(map(find_spec, ("authlib", "joserfc", "requests"))):
        raise ImproperlyConfigured(
            "STEPLABEL_OIDC_ISSUER is set, but single sign-on is not installed: "
            "pip install '.[sso]'"
        )
    name = _text("STEPLABEL_OIDC_NAME") or SsoProvider.name
    return SsoProvider(issuer, client_id, client_secret, name, sign_up == "anyone")


def is_secure_url(url: str) -> bool:
    """Whether it is https, or http on this machine."""
    try:
        parts = urlsplit(url)
        is_valid = bool(parts.hostname) and parts.port != 0 and url.isprintable()
    except ValueError:
        return False
    is_local = parts.hostname in ("localhost", "127.0.0.1", "::1")
    return is_valid and (parts.scheme == "https" or (parts.scheme == "http" and is_local))


SSO = read_sso_provider()
AUTH_USER_MODEL = "annotate.User"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("MinimumLength", "CommonPassword", "NumericPassword")
]
LOGIN_URL = LOGOUT_REDIRECT_URL = "login"
LOGIN_REDIRECT_URL = "home"
PASSWORD_RESET_TIMEOUT = 24 * 60 * 60
# Cookies ignore the port, so other Django sites on localhost would overwrite the usual names.
SESSION_COOKIE_NAME = "steplabel_session"
SESSION_ENGINE = "annotate.accounts.sessions"
CSRF_FAILURE_VIEW = "annotate.views.errors.stale_form"

# The application

# A wheel holds the templates and static files inside the package; a checkout, beside it.
_PACKAGE = Path(__file__).resolve().parent
ASSETS = _PACKAGE if (_PACKAGE / "templates").is_dir() else _PACKAGE.parent

INSTALLED_APPS = [
    "annotate",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.humanize",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django.forms",
    "django_htmx",
    "drf_spectacular_sidecar",
]
MIDDLEWARE = [
    "annotate.views.middleware.SitePathMiddleware",
    "annotate.views.middleware.HealthCheckMiddleware",
    "annotate.views.middleware.ProxyHeadersMiddleware",
    "django.middleware.security.SecurityMiddleware",
    "annotate.views.static_files.StaticFilesMiddleware",
    "annotate.views.middleware.RequestLogMiddleware",
    "annotate.views.middleware.SecurityHeadersMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "annotate.views.limits.SizeLimitMiddleware",  # before all that reads a body, such as CSRF
    "annotate.views.middleware.CharsetMiddleware",
    "annotate.views.middleware.RenderingBudgetMiddleware",
    # It sees a form before the CSRF check does, and a reply after the session's cookie is set.
    "annotate.views.idempotency.IdempotencyMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "annotate.views.limits.RateLimitMiddleware",  # before all that asks who is signed in
    "django.contrib.auth.middleware.LoginRequiredMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "annotate.views.middleware.RequestContextMiddleware",
    "annotate.views.middleware.BadInputMiddleware",
]
ROOT_URLCONF = "steplabel.urls"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [ASSETS / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ],
            "builtins": [
                "annotate.templatetags.formatting",
                "annotate.templatetags.traces",
                "annotate.views.idempotency",
                "django.contrib.humanize.templatetags.humanize",
                "django.templatetags.static",
            ],
        },
    }
]
FORM_RENDERER = "annotate.views.forms.Renderer"

STATIC_URL = f"{SITE_PATH}/static/"
STATICFILES_DIRS = [ASSETS / "static"]
WHITENOISE_USE_FINDERS = True
WHITENOISE_MAX_AGE = 0

TIME_ZONE = "UTC"
USE_I18N = False

# The REST API and its schema

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [
        "annotate.api.authentication.BearerTokenAuthentication",
        "annotate.api.authentication.BrowserAuthentication",
    ],
    "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAuthenticated"],
    "DEFAULT_PARSER_CLASSES": ["rest_framework.parsers.JSONParser"],
    "DEFAULT_RENDERER_CLASSES": ["annotate.api.serialization.JsonRenderer"],
    "DEFAULT_CONTENT_NEGOTIATION_CLASS": "annotate.api.serialization.JsonOnlyNegotiation",
    "DEFAULT_SCHEMA_CLASS": "annotate.api.schema.StructAutoSchema",
    "ALLOWED_VERSIONS": ["1"],  # or the schema's view would put any `?version=` in a header
    "EXCEPTION_HANDLER": "annotate.api.serialization.exception_response",
}
SPECTACULAR_SETTINGS = {
    "TITLE": "Steplabel API",
    "DESCRIPTION": "Send `Authorization: Bearer TOKEN`. An error is JSON with a `detail`.",
    "VERSION": "1",
    "OAS_VERSION": "3.1.0",
    "POSTPROCESSING_HOOKS": [],  # the default one fails on msgspec's enums, which have no `type`
    "SERVE_INCLUDE_SCHEMA": False,
    "SCHEMA_PATH_PREFIX": "/api/v1",
    "SERVERS": [{"url": SITE_PATH}] if SITE_PATH else [],
    "SERVE_PERMISSIONS": ["rest_framework.permissions.AllowAny"],
}

# Logs and metrics

LOG_FORMAT = _choice("STEPLABEL_LOG_FORMAT", "plain", ("plain", "json"))
# A terminal stays quiet. A collector of JSON gets a line for each request and each job.
_USUAL_LEVEL = "info" if LOG_FORMAT == "json" else "warning"
_LOG_LEVEL = _choice("STEPLABEL_LOG_LEVEL", _USUAL_LEVEL, ("info", "warning", "error"))
_FORMATTERS = {"plain": "steplabel.logs.PlainFormatter", "json": "steplabel.logs.JsonFormatter"}
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"default": {"()": _FORMATTERS[LOG_FORMAT], "with_messages": DEBUG}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "default"}},
    "root": {"handlers": ["stderr"], "level": "ERROR"},
    "loggers": {
        "django": {"level": "ERROR"},
        "annotate": {"level": _LOG_LEVEL.upper()},
        "inference": {"level": "WARNING"},
        # A fine-tune logs its loss. In a terminal the progress bar shows it.
        "training": {"level": "WARNING" if os.isatty(2) else "INFO"},
    },
}
METRICS_TOKEN = _text("STEPLABEL_METRICS_TOKEN")
