"""The real settings, on a throw-away data folder."""

import atexit
import os
import shutil
import tempfile

os.environ["FLEETDECK_DATA_DIR"] = tempfile.mkdtemp(prefix="fleetdeck-test-")
atexit.register(shutil.rmtree, os.environ["FLEETDECK_DATA_DIR"], ignore_errors=True)

for _name in [name for name in os.environ if name.startswith("FLEETDECK_")]:
    if _name not in ("FLEETDECK_DATA_DIR", "FLEETDECK_CACHE_DIR"):
        del os.environ[_name]
if "TEST_DATABASE_URL" in os.environ:  # how the storage tests are run again on PostgreSQL
    os.environ["FLEETDECK_DATABASE_URL"] = os.environ["TEST_DATABASE_URL"]

from dashboard.settings import *  # noqa: E402, F403

ALLOWED_HOSTS = ["testserver"]
STORAGES = {"staticfiles": {"BACKEND": "django.contrib.staticfiles.storage.StaticFilesStorage"}}
STATIC_ROOT.mkdir()  # noqa: F405
if not SHARED:  # noqa: F405
    DATABASES["default"]["TEST"] = {"NAME": DATA_DIR / "test.sqlite3"}  # noqa: F405  (in memory, it would lock differently)
