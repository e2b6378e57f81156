"""The product's settings, kept away from whatever data the developer has."""

import atexit
import os
import shutil
import tempfile

os.environ["STEPLABEL_HOME"] = _home = tempfile.mkdtemp(prefix="steplabel-tests-")
os.environ["DATABASE_URL"] = os.environ.get("STEPLABEL_TEST_DATABASE_URL", "")
for _name in ("STEPLABEL_URL", "CELERY_BROKER_URL", "STEPLABEL_VLLM_COMMAND"):
    os.environ.pop(_name, None)
for _name in [name for name in os.environ if name.startswith(("AWS_", "STEPLABEL_STORAGE"))]:
    del os.environ[_name]
os.environ["STEPLABEL_SECRET_KEY"] = "a key for tests"  # it seeds the splits and the blind set
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
atexit.register(shutil.rmtree, _home, ignore_errors=True)

from steplabel.settings import *  # noqa: E402, F403
from steplabel.settings import DATABASES, HOME  # noqa: E402

PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
WHITENOISE_AUTOREFRESH = True  # or each test client would list every static file
if not os.environ["DATABASE_URL"]:
    # In a file, so that threads lock one another out as they do in use.
    DATABASES["default"]["TEST"] = {"NAME": str(HOME / "test.sqlite3")}
    # Tests of crashes start processes of their own, which have the product's settings.
    DATABASES["default"]["OPTIONS"]["init_command"] += "; PRAGMA synchronous=OFF"
