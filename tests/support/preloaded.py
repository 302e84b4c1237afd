"""Imports all of fleetdeck for `forked`, under settings that are then forgotten. Each fork reads its own."""

import os
import sys
import tempfile
from importlib import import_module

from dashboard import cli  # noqa: F401

# isort: split
import django
from django import conf
from django.db import connections
from django.db.migrations.loader import MigrationLoader
from django.urls import get_resolver
from django.utils.functional import empty
from pydantic import BaseModel

from sessions_app.opencode.secrets import masked

_MODULES = """
    autobahn.twisted.websocket twisted.internet.asyncioreactor twisted.web.http twisted.internet.endpoints
    django.core.management django.db.migrations.executor httpcore anyio._backends._asyncio pytest
    dashboard.runtime dashboard.assets sessions_app.web.consumer sessions_app.mcp.protocol tests.support.forked"""

with tempfile.TemporaryDirectory() as folder:
    for name in [name for name in os.environ if name.startswith("FLEETDECK_")]:
        del os.environ[name]
    os.environ |= {"FLEETDECK_DATA_DIR": folder, "DJANGO_SETTINGS_MODULE": "dashboard.settings"}
    # Daphne's app makes an event loop, which forks cannot share.
    import_module("dashboard.settings").INSTALLED_APPS.remove("daphne")
    django.setup(set_prefix=False)
    for name in _MODULES.split():
        import_module(name)
    for module in [module for name, module in sys.modules.items() if name.startswith("sessions_app.opencode")]:
        for model in list(vars(module).values()):
            if isinstance(model, type) and issubclass(model, BaseModel) and model is not BaseModel:
                model.model_rebuild()  # which is otherwise put off until its first use
    MigrationLoader(None)
    get_resolver().reverse_dict  # noqa: B018
    masked("The rules are compiled at their first use.")

del sys.modules["dashboard.settings"], connections["default"], connections.settings
conf.settings._wrapped, connections._settings = empty, None
