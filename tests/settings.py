"""The real settings, on a throw-away data folder."""

import atexit
import os
import shutil
import tempfile

os.environ["FLEETDECK_DATA_DIR"] = tempfile.mkdtemp(prefix="fleetdeck-test-")
atexit.register(shutil.rmtree, os.environ["FLEETDECK_DATA_DIR"], ignore_errors=True)

from dashboard.settings import *  # noqa: E402, F403

ALLOWED_HOSTS = ["testserver"]
STORAGES = {"staticfiles": {"BACKEND": "django.contrib.staticfiles.storage.StaticFilesStorage"}}
STATIC_ROOT.mkdir()  # noqa: F405
