import io
import json
from dataclasses import dataclass
from unittest.mock import patch

from django.core.management import ManagementUtility
from django.db import connections


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Commands:
    """Runs `steplabel ...` in the test's own process and transaction."""

    def __init__(self, capture):
        self.capture = capture

    def __call__(self, *arguments, stdin=""):
        status = 0
        self.capture.readouterr()
        with (
            patch("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin.encode()))),
            patch.object(connections, "close_all"),
        ):
            try:
                ManagementUtility(["steplabel", *map(str, arguments)]).execute()
            except SystemExit as stop:
                status = stop.code
        out, err = self.capture.readouterr()
        return Result(status, out.decode(), err.decode())
