"""PostgreSQL fails on NUL, so it must be refused on SQLite too, or a site could not move."""

import pytest
from django.test.client import MULTIPART_CONTENT


@pytest.mark.parametrize(
    ("body", "content_type"),
    [
        ({"reason": "a\0b"}, MULTIPART_CONTENT),
        ("reason=a%00b", "application/x-www-form-urlencoded"),
    ],
)
def test_nul_in_a_form_is_refused(researcher, body, content_type):
    reply = researcher.browser.post("/projects/maths/settings/", body, content_type)

    assert (reply.status_code, "NUL character in reason" in reply.text) == (400, True)


@pytest.mark.parametrize("path", ["traces/?search=%00", "snapshots/%00/"])
def test_nul_in_an_address_is_refused(researcher, path):
    reply = researcher.api.get(f"/api/v1/projects/maths/{path}")

    assert (reply.status_code, "NUL character" in reply.json()["detail"]) == (400, True)
