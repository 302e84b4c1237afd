"""The work that goes on with no browser open."""

import asyncio
import functools
import os
from collections.abc import Callable

from django.conf import settings

from sessions_app.control import runner
from sessions_app.control.holds import holds
from sessions_app.guard.holding import HoldKeeper
from sessions_app.mirror.follower import Follower
from sessions_app.mirror.servers import follow_only, followers
from sessions_app.models import Hold, Server
from sessions_app.models.tables import table
from sessions_app.opencode.discovery import Address, clean_url, local_service
from sessions_app.tasks import reading, spawn, writing


@functools.cache
def start() -> asyncio.Task[None]:
    """Call it on the event loop, as often as you like: ASGI under Daphne has no start-up event."""
    return spawn(_start())


async def _start() -> None:
    holds.load(await reading(table(Hold).where, "TRUE ORDER BY placed, path"))
    servers = await writing(follow_only, [clean_url(url) for url in settings.SERVERS] or [""])
    for server in servers:
        ledger = settings.LEDGER if server is servers[0] else None
        follower = followers[server.id] = Follower(server, _locator(server), ledger)
        spawn(HoldKeeper(follower).run())
        spawn(follower.run())
    spawn(runner.recover())


def _locator(server: Server) -> Callable[[], Address]:
    if not server.url:
        return local_service
    return lambda: Address(server.url, os.environ.get("OPENCODE_PASSWORD", ""))
