from typing import Any

from django.core.management.base import CommandParser

from annotate.accounts import auth, users
from annotate.errors import InvalidError
from annotate.management.arguments import text
from annotate.management.base import SteplabelCommand


class Command(SteplabelCommand):
    help = "Print a new API token for a user."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("name", metavar="NAME", type=text, help="a username")

    def run(self, **options: Any) -> None:
        user = users.named(options["name"])
        if not user.is_active:
            raise InvalidError(f"{user.username} has been removed, and cannot have a token.")
        token = auth.issue_token(user, "From the command line")
        self.result({"token": token}, token)
