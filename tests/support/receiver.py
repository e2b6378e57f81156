import json
import re
from pathlib import Path

from tests.support.loopback import LoopbackServer


def documented_check():
    """The function that the manual gives to receivers."""
    page, names = (Path(__file__).parents[2] / "docs/admins/running.md").read_text(), {}
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], names)
    return names["is_from_steplabel"]


class Receiver(LoopbackServer):
    def __init__(self):
        super().__init__()
        self.requests, self.status = [], 204

    def answer(self, request):
        self.requests.append(request)
        self.is_awake.wait()
        return self.status, b""

    @property
    def events(self):
        return [json.loads(request.body) for request in self.requests]

    @property
    def types(self):
        return [event["type"] for event in self.events]

    @property
    def ids(self):
        return [request.headers["webhook-id"] for request in self.requests]
