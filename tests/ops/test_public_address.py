import pytest
from django.core.exceptions import ImproperlyConfigured

from steplabel.settings import read_public_url


@pytest.mark.parametrize(
    ("given", "read"),
    [
        ("https://labels.example.org/", "https://labels.example.org"),
        ("HTTPS://example.org:8443/labels/", "https://example.org:8443/labels"),
        ("https://example.org/user/a%40b.org/x", "https://example.org/user/a@b.org/x"),
    ],
)
def test_the_address_may_have_a_path(monkeypatch, given, read):
    monkeypatch.setenv("STEPLABEL_URL", given)

    assert read_public_url() == read


@pytest.mark.parametrize(
    "rest", ["/a b", "/a;b", "//labels", "/a/../b", "/labels?x=1", "/labels#top", ":port", "/é"]
)
def test_an_address_that_links_or_cookies_cannot_hold_is_refused(monkeypatch, rest):
    monkeypatch.setenv("STEPLABEL_URL", f"https://example.org{rest}")

    with pytest.raises(ImproperlyConfigured, match="STEPLABEL_URL must look like"):
        read_public_url()
