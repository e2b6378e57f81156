"""Addresses of a site that may be served under a path, such as https://example.org/labels."""

from django.conf import settings
from django.urls import get_script_prefix


def full_url(site: str, path: str) -> str:
    """Join the site's address to a path from `reverse`.

    Both may hold the site's path: `reverse` adds it in a request or a command, but not in a
    thread that a job started.
    """
    return f"{site}/{path.removeprefix(get_script_prefix())}"


def path_within_site(path: str) -> str:
    """Return a request's path without the site's own, which a proxy may or may not have removed."""
    is_kept = path.startswith(f"{settings.SITE_PATH}/")
    return path.removeprefix(settings.SITE_PATH) if is_kept else path
