"""The tools as an MCP server. Imported only once an agent has a token: the SDK takes half a second and much memory."""

from importlib.metadata import version
from typing import Any

from pydantic import BaseModel

from sessions_app import clock
from sessions_app.hub import hub
from sessions_app.mcp import toolbox
from sessions_app.models import Token
from sessions_app.opencode.config import NAME
from sessions_app.tasks import spawn, writing

# The SDK has models for every message of every version of the protocol. Building only those in use saves 7 MB.
BaseModel.model_config["defer_build"] = True
try:
    from mcp import types
    from mcp.server.lowlevel import Server
    from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
    from mcp.server.transport_security import TransportSecuritySettings
finally:
    del BaseModel.model_config["defer_build"]

CALLER = "ai.opencode/sessionID"


async def _list_tools(context: Any, params: object) -> types.ListToolsResult:
    tools = [
        types.Tool(name=name, description=tool.description, input_schema=_plain(tool.arguments.model_json_schema()))
        for name, tool in (await toolbox.offered()).items()
    ]
    return types.ListToolsResult(tools=tools)


def _plain(schema: dict[str, Any]) -> dict[str, Any]:
    """Without pydantic's titles, which every request to the model would pay for."""
    fields = {name: {k: v for k, v in field.items() if k != "title"} for name, field in schema["properties"].items()}
    return {"type": "object", "properties": fields, "required": schema.get("required", [])}


async def _call_tool(context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
    token: Token = context.request.scope["token"]
    if clock.now() - token.used > clock.MINUTE:
        spawn(_note_use(token))
    caller = dict(params.meta or {}).get(CALLER)
    text, failed = await spawn(toolbox.call(params.name, caller, params.arguments or {}))
    return types.CallToolResult(content=[types.TextContent(type="text", text=text)], is_error=failed)


async def _note_use(token: Token) -> None:
    await writing(Token.objects.filter(id=token.id).update, used=clock.now())
    hub.publish("access")


def manager() -> StreamableHTTPSessionManager:
    server = Server(NAME, version=version("fleetdeck"), on_list_tools=_list_tools, on_call_tool=_call_tool)
    # The token does what a check of Host would: a page that rebinds its DNS has none.
    unchecked = TransportSecuritySettings(enable_dns_rebinding_protection=False)
    return StreamableHTTPSessionManager(server, json_response=True, stateless=True, security_settings=unchecked)
