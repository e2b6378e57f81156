"""Firefox, through geckodriver. Playwright drives only its own build of Firefox."""

import os
import shutil
import subprocess
from contextlib import contextmanager

import httpx

from tests.support.harness.processes import free_port
from tests.support.needs import missing
from tests.support.redis import listens
from tests.support.site import kill_group, wait_until

_KEYS = {"Enter": "\ue007", "Backspace": "\ue003", "ArrowUp": "\ue013"}


class Firefox(httpx.Client):
    """One WebDriver session."""

    def call(self, command, **body):
        reply = self.post(command, json=body)
        assert reply.is_success, reply.text
        return reply.json()["value"]

    def evaluate(self, expression):
        return self.call("execute/sync", script=f"return {expression}", args=[])

    def wait_for(self, expression):
        return wait_until(lambda: self.evaluate(expression), seconds=20, pause=0.1)

    def press(self, keys):
        values = [_KEYS.get(key, key) for key in keys.split()]
        actions = [{"type": f"key{way}", "value": v} for v in values for way in ("Down", "Up")]
        self.call("actions", actions=[{"type": "key", "id": "keyboard", "actions": actions}])


@contextmanager
def firefox():
    named = os.environ.get("STEPLABEL_TEST_GECKODRIVER") or "geckodriver"
    driver = shutil.which(named) or missing("geckodriver")
    browser = shutil.which("firefox-esr") or shutil.which("firefox") or missing("Firefox")
    options = {"binary": os.path.realpath(browser), "args": ["-headless"]}
    port = free_port()
    command = [driver, "--port", str(port), "--websocket-port", str(free_port())]
    process = subprocess.Popen(command, start_new_session=True)
    try:
        wait_until(lambda: listens(port))
        with Firefox(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=90) as client:
            wanted = {"alwaysMatch": {"moz:firefoxOptions": options}}
            session = client.call("session", capabilities=wanted)["sessionId"]
            client.base_url = address = f"http://127.0.0.1:{port}/session/{session}"
            try:
                yield client
            finally:
                client.delete(address)  # which removes the profile
    finally:
        kill_group(process)
