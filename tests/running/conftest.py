import pytest

from tests.support.site import new_site


@pytest.fixture
def site(tmp_path):
    with new_site(tmp_path) as site:
        yield site
