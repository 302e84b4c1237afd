import asyncio
import contextlib
import os
from importlib import import_module
from typing import Any

import django
from autobahn.exception import Disconnected

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "dashboard.settings")
django.setup(set_prefix=False)

from channels.routing import ProtocolTypeRouter  # noqa: E402
from channels.sessions import CookieMiddleware  # noqa: E402

from dashboard import runtime  # noqa: E402
from dashboard.assets import with_static_files  # noqa: E402
from dashboard.handler import Handler  # noqa: E402
from sessions_app.mcp.endpoint import endpoint  # noqa: E402
from sessions_app.web.consumer import Tab  # noqa: E402

import_module("dashboard.urls")  # its modules declare the regions
_router = ProtocolTypeRouter({"http": with_static_files(Handler()), "websocket": CookieMiddleware(Tab.as_asgi())})


async def application(scope: dict[str, Any], receive: Any, send: Any) -> None:
    await asyncio.shield(runtime.start())
    is_mcp = scope["type"] == "http" and scope["path"].rstrip("/") == "/mcp"

    async def send_unless_closing(message: dict[str, Any]) -> None:
        with contextlib.suppress(Disconnected):  # Daphne tells of a socket's end only once it has closed.
            await send(message)

    await (endpoint if is_mcp else _router)(scope, receive, send_unless_closing)
