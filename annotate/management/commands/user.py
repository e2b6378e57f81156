import sys
from getpass import getpass
from typing import Any

from django.core.management.base import CommandParser

from annotate.accounts import auth, members, users
from annotate.addresses import full_url
from annotate.db import write_transaction
from annotate.errors import NotFoundError
from annotate.management.arguments import text
from annotate.management.base import SteplabelCommand, UsageError, site_address
from annotate.models import Role
from annotate.projects import settings


class Command(SteplabelCommand):
    help = "Create a user, or change one."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("name", metavar="NAME", type=text, help="a username")
        parser.add_argument("--admin", action="store_true", help="make them a site admin")
        parser.add_argument("--project", metavar="SLUG", type=text, help="add them to this project")
        parser.add_argument(
            "--role", choices=Role.values, help="their role in that project; default: annotator"
        )
        parser.add_argument(
            "--password-stdin", action="store_true", help="read their password from stdin"
        )
        parser.add_argument(
            "--link", action="store_true", help="print a one-time link for choosing a password"
        )

    def run(self, **options: Any) -> None:
        if options["role"] and not options["project"]:
            raise UsageError("--role needs --project.")
        project = settings.find(options["project"]) if options["project"] else None
        password = self.read_password() if options["password_stdin"] else None
        with write_transaction():
            try:
                user, is_new = users.named(options["name"]), False
            except NotFoundError:
                user, is_new = users.create(options["name"]), True
            if not user.is_active:
                users.restore(user)
                self.note(f"{user.username} had been removed, and is restored.")
            if password is not None:
                users.replace_password(user, password)
            if options["admin"]:
                users.set_admin(user, is_admin=True)
            if project and (options["role"] or not user.memberships.filter(project=project)):
                members.set_role(project, user, Role(options["role"] or Role.ANNOTATOR))
            elif project:
                self.note(f"{user.username} is already a member. Give --role to change the role.")

        roles = dict(user.memberships.values_list("project__slug", "role"))
        parts = ["site admin"] * user.is_admin + [f"{r} in {slug}" for slug, r in roles.items()]
        summary = (
            f"{'Created ' if is_new else ''}{user.username}: {', '.join(parts) or 'no roles'}."
        )
        link = None
        if options["link"] or not user.has_usable_password():
            link = full_url(site_address(), auth.PASSWORD_RESET_LINK.path_for(user))
            summary += f"\nThey can choose a password here, within a day:\n{link}"
        described = {"username": user.username, "admin": user.is_admin, "roles": roles}
        self.result(described | {"pseudonym": user.pseudonym, "link": link}, summary)

    def read_password(self) -> str:
        return getpass() if sys.stdin.isatty() else sys.stdin.readline().rstrip("\r\n")
