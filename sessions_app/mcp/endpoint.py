"""`/mcp`. It does not pass through Django's middleware, so it checks its own token."""

import asyncio
import functools
import json
from importlib import import_module
from typing import Any

from sessions_app.accounts.access import token_in
from sessions_app.hub import hub
from sessions_app.mcp import acting, looking  # noqa: F401  (they declare the tools)
from sessions_app.models import Role, Token
from sessions_app.tasks import reading, spawn


async def endpoint(scope: dict[str, Any], receive: Any, send: Any) -> None:
    token = await reading(token_in, dict(scope["headers"]).get(b"authorization", b"").decode("latin-1"))
    if token is None or token.role != Role.AGENT:
        await _refuse(send, 403 if token else 401, "This takes an agent's token. `fleetdeck connect` makes one.")
    elif scope["method"] != "POST":  # nothing is ever pushed, so a stream would only be held open
        await _refuse(send, 405, "Send MCP requests with POST.")
    else:
        manager = await asyncio.shield(_started())
        await manager.handle_request(scope | {"token": token}, receive, send)


async def start_once_set_up() -> None:
    """Have the SDK running before an agent calls, but spare its memory while no agent can."""
    await hub.until(["access"], lambda: reading(Token.any_for_agents))
    await asyncio.shield(_started())


async def _refuse(send: Any, status: int, detail: str) -> None:
    await send({"type": "http.response.start", "status": status, "headers": [(b"content-type", b"application/json")]})
    await send({"type": "http.response.body", "body": json.dumps({"detail": detail}).encode()})


@functools.cache
def _started() -> asyncio.Future[Any]:
    ready = asyncio.get_running_loop().create_future()

    async def keep_open() -> None:
        try:
            manager = (await asyncio.to_thread(import_module, "sessions_app.mcp.protocol")).manager()
        except Exception as error:  # Calls fail with it, and do not wait for ever.
            ready.set_exception(error)
            return
        async with manager.run():  # in place of the lifespan that Daphne lacks
            ready.set_result(manager)
            await asyncio.Future()

    spawn(keep_open())
    return ready
