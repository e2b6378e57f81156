import os
import shutil
import subprocess
from contextlib import contextmanager

from tests.support.needs import missing
from tests.support.redis import listens
from tests.support.site import wait_until

_CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    scgi_temp_path scgi;
    uwsgi_temp_path uwsgi;
    server {{
        listen 127.0.0.1:{port};
        proxy_http_version 1.1;
        proxy_set_header Host $http_host;
        proxy_set_header X-Forwarded-Proto $scheme;
        proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
        proxy_request_buffering off;
        {locations}
    }}
}}
"""


@contextmanager
def nginx(folder, port, upstreams):
    """Run a real nginx on loopback. `upstreams` has a `proxy_pass` address for each location."""
    search = f"{os.environ['PATH']}{os.pathsep}/usr/sbin"
    program = shutil.which("nginx", path=search) or missing("nginx")
    locations = " ".join(f"location {at} {{ proxy_pass {to}; }}" for at, to in upstreams.items())
    (folder / "nginx.conf").write_text(_CONFIG.format(port=port, locations=locations))
    with subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:
            wait_until(lambda: listens(port) or process.poll() is not None)
            assert process.poll() is None, "nginx did not start"
            yield
        finally:
            process.kill()
