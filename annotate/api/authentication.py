from rest_framework.authentication import TokenAuthentication
from rest_framework.exceptions import AuthenticationFailed

from annotate import trail
from annotate.models import User
from annotate.people import tokens


class BearerToken(TokenAuthentication):
    keyword = "Bearer"

    def authenticate_credentials(self, key: str) -> tuple[User, None]:
        user = tokens.owner_of(key)
        if user is None:
            raise AuthenticationFailed("This token is unknown or revoked.")
        trail.act_as("api", user.pk)
        return user, None
