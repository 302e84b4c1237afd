"""Which servers are followed."""

from collections.abc import Sequence

from sessions_app.mirror.follower import Follower, report
from sessions_app.mirror.store import store
from sessions_app.models import Server
from sessions_app.opencode import facts
from sessions_app.opencode.client import Client
from sessions_app.opencode.errors import Unreachable

followers: dict[int, Follower] = {}


def follower_of(server: int) -> Follower:
    if server not in followers:
        raise Unreachable("fleetdeck no longer follows the server that ran this session.")
    return followers[server]


def client_of(server: int) -> Client:
    return follower_of(server).client


def follow_only(urls: Sequence[str]) -> list[Server]:
    """The empty URL is the local service. What was seen on any other server stays, as history."""
    for server in Server.objects.filter(followed=True).exclude(url__in=urls):
        report(server, followed=False, status=Server.Status.UNREACHABLE)
        store(server.id, [facts.LiveSeen("", set(), set(), set())])
    return [Server.objects.update_or_create(url=url, defaults={"followed": True})[0] for url in dict.fromkeys(urls)]
