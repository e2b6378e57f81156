import json
import os
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

from django.conf import settings
from django.core.management.base import CommandParser

from annotate.accounts import auth, users
from annotate.addresses import full_url
from annotate.demo import add_demo_once
from annotate.jobs import broker
from annotate.management.base import (
    DEFAULT_HOST,
    DEFAULT_PORT,
    SteplabelCommand,
    UsageError,
    bracketed,
    remember_address,
    site_address,
)
from annotate.ops import server
from annotate.reward_models.scorer_client import WAITING_CALLERS
from annotate.worker.processes import supervised_worker

_THREADS = 8 + WAITING_CALLERS


class Command(SteplabelCommand):
    help = "Start the site, with a worker and the scheduler."
    claims_storage = True

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--demo", action="store_true", help="add the demo project, once")
        parser.add_argument(
            "--host", default=DEFAULT_HOST, help="the address to listen on; default: %(default)s"
        )
        parser.add_argument(
            "--port",
            type=int,
            default=DEFAULT_PORT,
            help="the port to listen on; default: %(default)s",
        )
        parser.add_argument(
            "--without-worker", action="store_true", help="leave jobs to `steplabel worker`"
        )
        parser.add_argument(
            "--processes",
            type=int,
            default=1,
            metavar="N",
            help="how many processes answer requests; use one for each core; default: %(default)s",
        )

    def run(self, **options: Any) -> None:
        if not 1 <= options["processes"] <= 64:
            raise UsageError("--processes must be from 1 to 64.")
        ip, port = server.free_address(options["host"], options["port"])
        if settings.CELERY_BROKER_URL:
            broker.check()
        if options["demo"]:
            add_demo_once()
        self.allow_host(options["host"])

        remember_address(server.reachable(options["host"]), port)
        announce = self.banner()
        self.announce(f"Data is in {settings.HOME}.")
        with nullcontext() if options["without_worker"] else supervised_worker():
            server.run(ip, port, options["processes"], _THREADS, announce)

    def banner(self) -> Callable[[], None]:
        address, admin = site_address(), users.admin_without_password()
        banner = f"Steplabel is running at {address}"
        if settings.LOG_FORMAT == "json" and not self.wants_json:
            if admin:  # logs are kept and shared, so the link stays out of them
                banner += f". To sign in, run `steplabel user {admin.username} --link`."
            return partial(self.announce, banner)
        link = admin and full_url(address, auth.SIGN_IN_LINK.path_for(admin))
        if self.wants_json:
            banner = json.dumps({"url": address, "link": link})
        elif admin:
            banner += (
                f"\nSign in as {admin.username} with this link, which works once:\n\n  {link}\n"
            )
        return partial(print, banner, flush=True)

    def allow_host(self, host: str) -> None:
        """Answer to the name we listen on: on every interface, any name, unless one is set."""
        name = bracketed(host)
        if server.reachable(host) != host:
            if settings.PUBLIC_URL or os.environ.get("STEPLABEL_HOSTS"):
                return
            name = "*"
        settings.ALLOWED_HOSTS.append(name)
        # Where the worker is spawned, not forked, it reads its settings afresh.
        os.environ["STEPLABEL_HOSTS"] = ",".join(settings.ALLOWED_HOSTS)
