import threading
from io import BytesIO

import pytest
from django.urls import reverse

from annotate.ops.server import with_annotation_pool


@pytest.mark.parametrize(
    ("route", "argument", "is_pooled"),
    [
        ("api:next", "maths", True),
        ("api:submit", 1, True),
        ("next_trace", "maths", True),
        ("api:import", "maths", False),
    ],
)
@pytest.mark.parametrize(("site_path", "kept"), [("", ""), ("/labels", ""), ("/labels", "/labels")])
def test_only_annotators_requests_run_in_the_pool(
    settings, site_path, kept, route, argument, is_pooled
):
    settings.SITE_PATH = site_path

    def name_the_thread(environ, start_response):
        start_response("200 OK", [])
        yield threading.current_thread().name

    environ = {"PATH_INFO": kept + reverse(route, args=[argument]), "wsgi.input": BytesIO()}

    (thread,) = with_annotation_pool(name_the_thread)(environ, lambda *head: None)

    assert thread.startswith("labelling") == is_pooled
