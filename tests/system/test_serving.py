import os
import signal
import subprocess
import sys

import httpx

from tests.support.people import PASSWORD
from tests.support.site import sign_in_link, wait_until


def visit(url):
    return httpx.get(url, follow_redirects=True, trust_env=False)


def test_the_first_start_prints_a_link_that_signs_in_once(bare_site):
    site = bare_site
    link = sign_in_link(site.start("--demo"))

    first, second = visit(link), visit(link)

    assert "Demo: school maths" in first.text
    assert "Choose a password" in first.text
    assert second.status_code == 404


def test_a_link_is_printed_for_as_long_as_no_admin_has_a_password(site):
    visit(sign_in_link(site.start()))
    site.kill()
    assert visit(sign_in_link(site.start())).status_code == 200
    site.kill()

    site.run("user", "admin", "--password-stdin", stdin=PASSWORD)

    assert "/login/" not in site.start()


def test_a_busy_port_is_refused_and_ctrl_c_stops_cleanly(site):
    site.start()

    second = site.run("serve", "--port", site.port, check=False)
    site.process.send_signal(signal.SIGINT)

    assert second.returncode == 1
    assert "Choose another with --host or --port" in second.stderr
    assert site.process.wait(timeout=20) == 0


_STOPPED_WHILE_LOADING = """
import os, signal, sys, time
import django
django.setup()
from annotate.ops.server import serve_wsgi

server = os.getpid()  # not getppid() in the child: an orphan's parent is another process

def load():
    os.kill(server, signal.SIGINT)
    time.sleep(1)
    return lambda environ, start_response: []

serve_wsgi(load, "127.0.0.1", int(sys.argv[1]), processes=1, threads=1)
"""


def test_a_stop_is_not_lost_on_a_process_that_is_still_loading(site):
    slow_to_kill = {"DJANGO_SETTINGS_MODULE": "steplabel.settings", "STEPLABEL_STOP_SECONDS": "40"}
    command = [sys.executable, "-c", _STOPPED_WHILE_LOADING, str(site.port)]

    with subprocess.Popen(command, env=site.env | slow_to_kill, start_new_session=True) as server:
        try:
            assert server.wait(timeout=30) == 0
        finally:
            if server.poll() is None:
                os.killpg(server.pid, signal.SIGKILL)


def test_the_worker_does_not_outlive_the_command(site):
    site.start()

    site.process.kill()

    assert wait_until(lambda: not site.answers(), seconds=20)


def test_under_a_path_https_is_required_but_not_of_the_whole_host(site):
    site.env["STEPLABEL_URL"] = "https://example.org/labels"
    assert "https://example.org/labels/login/1/" in site.start("--without-worker")

    for path in ("/login/", "/labels/login/"):
        plain, secure = (
            httpx.get(site.url + path, headers={"X-Forwarded-Proto": scheme}, trust_env=False)
            for scheme in ("http", "https")
        )

        assert plain.headers["Location"] == "https://example.org/labels/login/"
        assert "Strict-Transport-Security" not in secure.headers
        assert {"Secure", "Path=/labels/"} <= set(secure.headers["Set-Cookie"].split("; "))


def test_a_wrong_set_up_is_explained_without_a_traceback(site):
    faults = {
        "STEPLABEL_HOME": ("/dev/null/data", "Cannot keep data in"),
        "DATABASE_URL": (f"postgresql://127.0.0.1:{site.port}/absent", "The database failed"),
        "STEPLABEL_URL": ("labels", "STEPLABEL_URL must look like"),
    }
    sound = site.env
    for name, (value, cause) in faults.items():
        site.env = sound | {name: value}

        result = site.run("project", "p", check=False)

        assert result.returncode == 1
        assert result.stderr.startswith(f"Error: {cause}")


def test_an_unknown_command_is_wrong_usage(site):
    result = site.run("exprot", check=False)

    assert result.returncode == 2
    assert "export" in result.stderr
