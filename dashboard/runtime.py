"""The work that goes on with no browser open.

One process, the leader, follows the servers, carries out commands and guards the fleet. With SQLite that is the only
process. With PostgreSQL it is whichever holds the advisory lock, and the others only serve.
"""

import asyncio
import contextlib
import copy
import functools

from django.conf import settings
from django.db import Error as DatabaseError

from sessions_app.control import runner
from sessions_app.control.holds import holds
from sessions_app.control.saver import saver
from sessions_app.guard.holding import HoldKeeper
from sessions_app.guard.tool_links import keep_tools_connected
from sessions_app.guard.watch import Guard
from sessions_app.hub import hub
from sessions_app.mirror import servers
from sessions_app.mirror.follower import Follower
from sessions_app.mirror.retention import keep_pruning
from sessions_app.models import Hold, Server
from sessions_app.models.tables import table
from sessions_app.tasks import cancel_all, first_to_end, reading, spawn, writing


@functools.cache
def start() -> asyncio.Task[None]:
    """Call it on the event loop, as often as you like: ASGI under Daphne has no start-up event."""
    return spawn(_start())


async def _start() -> None:
    await writing(servers.follow_flags)
    await _read_servers()
    spawn(_keep_reading_servers())
    if settings.SHARED:
        from dashboard import cluster

        spawn(cluster.relay())
        spawn(cluster.take_turns(_lead))
    else:
        leading = spawn(_lead())
        await first_to_end(runner.leading.wait(), asyncio.wait([leading]))


async def _read_servers() -> None:
    found = {server.id: server for server in await reading(table(Server).where, "followed ORDER BY id")}
    servers.known.clear()
    servers.known.update(found)
    hub.publish_here("servers read")


async def _keep_reading_servers() -> None:
    changed = asyncio.Event()
    with hub.subscribed(["servers"], changed.set):
        while True:
            await changed.wait()
            changed.clear()
            with contextlib.suppress(DatabaseError):
                await _read_servers()


async def _lead() -> None:
    """Until it is cancelled."""
    await saver.tried()
    holds.replace(await reading(table(Hold).where, "TRUE ORDER BY placed, path"))
    await _read_servers()
    guard = await reading(Guard)
    await first_to_end(_follow_servers(guard), runner.lead(), guard.run(), keep_tools_connected(), keep_pruning())


async def _follow_servers(guard: Guard) -> None:
    """Keep one follower for each followed server, as people add, change and remove them."""
    tasks: dict[int, asyncio.Task[None]] = {}
    changed = asyncio.Event()

    async def end(server_id: int) -> Follower:
        tasks[server_id].cancel()
        await asyncio.wait([tasks.pop(server_id)])
        return servers.followers.pop(server_id)

    try:
        with hub.subscribed(["servers read"], changed.set):
            while True:
                changed.clear()
                for server_id, follower in list(servers.followers.items()):
                    if (wanted := servers.known.get(server_id)) is None:
                        hub.publish(*await writing(servers.retire, (await end(server_id)).server))
                    elif wanted.password != follower.server.password:
                        await end(server_id)
                    else:
                        follower.server.name = wanted.name
                for server in servers.known.values():
                    if server.id not in tasks:
                        tasks[server.id] = _follow(copy.copy(server), guard)
                await changed.wait()
    finally:
        for follower in list(servers.followers.values()):
            await end(follower.server.id)


def _follow(server: Server, guard: Guard) -> asyncio.Task[None]:
    ledger = settings.LEDGER if server.url == next(iter(servers.flagged()), "") else None
    follower = servers.followers[server.id] = Follower(server, functools.partial(servers.address_of, server), ledger)
    follower.listen(guard.hear)
    return spawn(first_to_end(HoldKeeper(follower).run(), follower.run()))


async def wind_down() -> None:
    await asyncio.gather(saver.tried(), *(follower.note_heard() for follower in servers.followers.values()))
    await cancel_all()
