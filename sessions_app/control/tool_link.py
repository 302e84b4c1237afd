"""How OpenCode is told of fleetdeck's tools."""

import json

from django.conf import settings

from sessions_app.opencode.client import Client
from sessions_app.opencode.config import NAME, mcp_config


def config_lines(token: str) -> str:
    return json.dumps({"mcp": mcp_config(settings.PUBLIC_URL, token)}, indent=2)


async def reconnect_tools(client: Client) -> None:
    for directory in await client.directories():
        if NAME in await client.failed_mcp_servers(directory):
            await client.connect_mcp_server(NAME, directory)
