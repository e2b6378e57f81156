import os

import pytest


def missing(what):
    """Skip on a developer's machine. In CI, where everything is installed, fail."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not available")
