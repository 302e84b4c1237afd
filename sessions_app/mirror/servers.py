"""Which servers are followed, and how any process reaches one."""

import asyncio
import os

from django.conf import settings
from django.db import transaction

from sessions_app.mirror.follower import Follower, report
from sessions_app.mirror.store import store
from sessions_app.models import Server
from sessions_app.opencode import facts
from sessions_app.opencode.client import Client
from sessions_app.opencode.discovery import Address, local_service, typed_address
from sessions_app.opencode.errors import Unreachable
from sessions_app.tasks import spawn

followers: dict[int, Follower] = {}  # empty in a process that is not the leader
known: dict[int, Server] = {}  # those that are followed, as last read
_clients: dict[int, Client] = {}
_NOT_FOLLOWED = "fleetdeck no longer follows the server that ran this session."


def flagged() -> dict[str, str]:
    """The servers that `--server` names, and their passwords."""
    addresses = map(typed_address, settings.SERVERS)
    return {address.url: address.password or os.environ.get("OPENCODE_PASSWORD", "") for address in addresses}


def address_of(server: Server) -> Address:
    if not server.url:
        return local_service()
    # Never to one that was added in Settings: that would hand it another server's password.
    from_flag = flagged().get(server.url, "" if server.saved else os.environ.get("OPENCODE_PASSWORD", ""))
    return Address(server.url, server.password or from_flag)


def follower_of(server: int) -> Follower:
    if server not in followers:
        raise Unreachable(_NOT_FOLLOWED)
    return followers[server]


def client_of(server: int) -> Client:
    if server in followers:
        return followers[server].client
    if server not in known:
        raise Unreachable(_NOT_FOLLOWED)
    if not known[server].live:
        raise Unreachable(f"OpenCode is out of reach. {known[server].problem}".strip())
    address = address_of(known[server])
    if server not in _clients or _clients[server].address != address:
        if server in _clients:
            spawn(_clients[server].aclose())
        _clients[server] = Client(address)
    _clients[server].skew = known[server].skew
    return _clients[server]


async def flush(servers: set[int] | None = None) -> None:
    """Store all that has been heard from these servers, or from all."""
    await asyncio.gather(*(one.put() for server, one in followers.items() if servers is None or server in servers))


@transaction.atomic
def follow_flags() -> None:
    """Follow what `--server` names, or with none the local service; and whatever was added in Settings."""
    urls = list(flagged()) or [""]
    for url in urls:
        server, _ = Server.objects.get_or_create(url=url)
        # A person may have removed the local service, which is followed only because nothing else was named.
        Server.objects.filter(id=server.id).update(followed=bool(url) or not server.removed)
    for server in Server.objects.filter(followed=True, saved=False).exclude(url__in=urls):
        retire(server)


def retire(server: Server) -> set[str]:
    """What was seen on it stays, as history. Returns the topics that changed."""
    topics = report(server, followed=False, status=Server.Status.UNREACHABLE, problem="")
    return topics | store(server.id, [facts.LiveSeen("", set(), set(), set())])
