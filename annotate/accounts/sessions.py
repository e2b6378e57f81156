"""Read a browser's session and its user in plain SQL. The screen sends several requests a trace.

Only the usual case is answered here. Django deals with every session that is unknown or outdated.
"""

from typing import Any

from django.contrib import auth
from django.contrib.auth.models import AnonymousUser
from django.contrib.sessions.backends import db
from django.db import connection
from django.http import HttpRequest
from django.utils import timezone
from django.utils.crypto import constant_time_compare

from annotate import sql
from annotate.models import User

_DATA = "SELECT session_data FROM django_session WHERE session_key = %s AND expire_date > %s"


class SessionStore(db.SessionStore):
    """The class's name goes into the signature of stored sessions, so it must stay Django's."""

    def load(self) -> dict[str, Any]:
        now = connection.ops.adapt_datetimefield_value(timezone.now())
        rows = sql.fetch_prepared(_DATA, [self.session_key, now])
        return self.decode(rows[0][0]) if rows else super().load()


def user_of_session(request: HttpRequest) -> User | AnonymousUser:
    session = request.session
    if auth.SESSION_KEY in session:
        for user in sql.filter_models(
            User, "id = %s AND is_active", [int(session[auth.SESSION_KEY])]
        ):
            signed = session.get(auth.HASH_SESSION_KEY, "")
            if constant_time_compare(signed, user.get_session_auth_hash()):
                return user
    return auth.get_user(request)
