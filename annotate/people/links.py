"""Links that work once: signing in spends them, as does any change of password."""

from typing import Any

from django.contrib.auth.tokens import PasswordResetTokenGenerator
from django.urls import reverse

from annotate.errors import NotFoundError
from annotate.models import User


class OneTimeLink(PasswordResetTokenGenerator):
    def __init__(self, route: str) -> None:
        super().__init__()
        self.route = self.key_salt = route

    def _make_hash_value(self, user: Any, timestamp: int) -> str:
        # Django's own drops the microseconds, so a link could work twice within a second.
        return f"{user.pk} {user.password} {user.last_login} {timestamp}"

    def path_for(self, user: User) -> str:
        return reverse(self.route, args=[user.pk, self.make_token(user)])

    def owner(self, user_id: int, token: str) -> User:
        user = User.objects.filter(pk=user_id, is_active=True).first()
        if user is None or not self.check_token(user, token):
            raise NotFoundError(
                "This link is used or has expired. Ask an admin for a new one, "
                "or run “steplabel user NAME --link” on the server."
            )
        return user


# Printed in the terminal, and spent by being opened.
sign_in = OneTimeLink("sign_in_link")
# Sent by chat or mail, where previews open links: only choosing the password spends it.
password_reset = OneTimeLink("password_reset")
