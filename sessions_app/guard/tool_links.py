"""Gives agents fleetdeck's tools back.

OpenCode tries an MCP server once, when a directory boots. If fleetdeck was down then, the tools stay away until
someone asks OpenCode to connect again.
"""

import asyncio
import contextlib

from sessions_app.control.tool_link import reconnect_tools
from sessions_app.hub import hub
from sessions_app.mirror.servers import followers
from sessions_app.models import Role, Token
from sessions_app.opencode.errors import OpenCodeError
from sessions_app.tasks import reading


async def keep_tools_connected() -> None:
    connected = asyncio.Event()
    with hub.subscribed(["connected"], connected.set):
        while True:
            connected.clear()
            if await reading(Token.objects.filter(role=Role.AGENT).exists):  # someone has set the tools up
                for follower in list(followers.values()):
                    with contextlib.suppress(OpenCodeError):
                        await reconnect_tools(follower.client)
            await connected.wait()
