"""All of it comes from `FLEETDECK_…` variables, which the `fleetdeck` command sets from its flags."""

import hashlib
import os
from pathlib import Path

from dashboard import folders

DATA_DIR = folders.data_dir()
SECRET_KEY = folders.prepare(DATA_DIR)
DEBUG = False

HOST = os.environ.get("FLEETDECK_HOST", "").strip() or "127.0.0.1"
SERVERS = os.environ.get("FLEETDECK_SERVER", "").replace(",", " ").split()
_LEDGER = os.environ.get("FLEETDECK_LEDGER", "").strip()
LEDGER = Path(_LEDGER).expanduser() if _LEDGER else None
# Listening on every address is a choice to be reached by any name. Each request still needs a sign-in or a token.
ALLOWED_HOSTS = ["*"] if HOST in ("0.0.0.0", "::") else ["localhost", "127.0.0.1", "[::1]", HOST, f"[{HOST}]"]
CSRF_TRUSTED_ORIGINS: list[str] = []

# In a wheel the templates and static files are inside this package; in a checkout, beside it.
_PACKAGE = Path(__file__).resolve().parent
ASSETS = _PACKAGE if (_PACKAGE / "templates").is_dir() else _PACKAGE.parent

INSTALLED_APPS = [
    "daphne",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "sessions_app",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "servestatic.middleware.ServeStaticMiddleware",
    "django.middleware.gzip.GZipMiddleware",
    "sessions_app.web.middleware.PageMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
    "sessions_app.web.access.AccessMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
]
ROOT_URLCONF = "dashboard.urls"
ASGI_APPLICATION = "dashboard.asgi.application"
TEST_RUNNER = "tests.runner.PytestRunner"

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.jinja2.Jinja2",
        "DIRS": [ASSETS / "templates"],
        "OPTIONS": {"environment": "sessions_app.web.rendering.environment", "cache_dir": DATA_DIR / "cache"},
    }
]
STATIC_URL = "/static/"
STATIC_ROOT = DATA_DIR / "cache" / "static"
STATICFILES_DIRS = [ASSETS / "static"]
STORAGES = {"staticfiles": {"BACKEND": "servestatic.storage.CompressedManifestStaticFilesStorage"}}

DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": DATA_DIR / "fleetdeck.sqlite3",
        "OPTIONS": {
            "transaction_mode": "IMMEDIATE",
            "timeout": 20,
            "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL",
        },
    }
}

# Cookies ignore ports, so two fleetdecks on one host, such as the demo and the real one, need different names.
_INSTANCE = hashlib.sha256(f"cookie:{SECRET_KEY}".encode()).hexdigest()[:8]
SESSION_COOKIE_NAME = f"fleetdeck_session_{_INSTANCE}"
SESSION_COOKIE_AGE = 365 * 24 * 3600
CSRF_COOKIE_NAME = f"fleetdeck_csrf_{_INSTANCE}"
CSRF_COOKIE_HTTPONLY = True
CSRF_FAILURE_VIEW = "sessions_app.web.errors.csrf_failure"
SECURE_CROSS_ORIGIN_OPENER_POLICY = None  # browsers log a warning for it on any http:// address but localhost
DATA_UPLOAD_MAX_MEMORY_SIZE = 4 * 2**20
DATA_UPLOAD_MAX_NUMBER_FIELDS = 25_000

USE_I18N = False
TIME_ZONE = "UTC"

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(message)s", "datefmt": "%Y-%m-%d %H:%M:%SZ"}},
    "handlers": {"terminal": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["terminal"], "level": "WARNING"},
    # A refusal has been told to whoever it concerns, and its path may hold a sign-in link.
    "loggers": {"django.request": {"level": "ERROR"}, "django.security": {"level": "CRITICAL"}},
}
