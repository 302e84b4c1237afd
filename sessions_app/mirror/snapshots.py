"""Reads what is alive on a server: runs, asks, shells and inboxes."""

import asyncio
import contextlib
import functools
from collections.abc import Iterable
from itertools import chain

from sessions_app import clock
from sessions_app.models import InboxItem, Session
from sessions_app.opencode import facts, translate
from sessions_app.opencode.client import Client
from sessions_app.tasks import each, reading

_LATEST_STEPS = 2  # the one under way, and the last that said anything or was billed


async def read_live(client: Client, server: int) -> list[facts.Fact]:
    running, directories, newest = await asyncio.gather(client.running(), client.directories(), _newest(client))
    asks = [*chain(*await asyncio.gather(*(client.asks(directory, clock.now()) for directory in directories)))]
    shells = [*chain(*await asyncio.gather(*map(client.shells, directories)))]

    # What was alive when fleetdeck last looked, and no longer is, needs its outcome.
    wanted = running | await reading(_believed_alive, server) | {ask.session_id for ask in asks if ask.session_id}
    described: dict[str, facts.SessionSeen | None] = {seen.session_id: seen for seen in newest}
    while wanted := wanted - described.keys():
        described |= zip(wanted, await each(client.session, wanted), strict=True)
        wanted = {seen.parent_id for seen in described.values() if seen and seen.parent_id}

    # Only the steps around an ask say whom it blocks, so they cannot wait for the rest of history.
    around_asks: set[str] = set()
    for ask in asks:
        seen = described.get(ask.session_id)
        while seen and seen.session_id not in around_asks:
            around_asks.add(seen.session_id)
            seen = described.get(seen.parent_id or "")
    return [
        *(seen or facts.SessionDeleted(session_id) for session_id, seen in described.items()),
        facts.LiveSeen("", running, {ask.ask_id for ask in asks}, {shell.shell_id for shell in shells}),
        *chain(*await each(functools.partial(latest_steps, client), around_asks)),
        *asks,
        *shells,
    ]


async def _newest(client: Client) -> list[facts.SessionSeen]:
    async with contextlib.aclosing(client.sessions()) as pages:
        return await anext(pages, [])


def _believed_alive(server: int) -> set[str]:
    alive = Session.objects.filter(tree_working__gt=0, working=True, server=server)
    return set(alive.values_list("id", flat=True))


async def latest_steps(client: Client, session_id: str) -> list[facts.Fact]:
    messages = await client.latest(session_id, _LATEST_STEPS, "assistant")
    return [fact for message in reversed(messages) for fact in translate.message(session_id, message)]


async def read_inboxes(client: Client, session_ids: Iterable[str]) -> list[facts.Fact]:
    return [*chain(*await each(functools.partial(_read_inbox, client), session_ids))]


async def _read_inbox(client: Client, session_id: str) -> list[facts.Fact]:
    believed = InboxItem.objects.filter(status=InboxItem.WAITING, session_id=session_id, source="fleetdeck")
    sent = await reading(lambda: set(believed.values_list("id", flat=True)))
    waiting = await client.inbox(session_id)
    ids = {item.item_id for item in waiting}
    told: list[facts.Fact] = [*waiting]
    for item_id in sent - ids:
        read_at = await client.read_at(session_id, item_id)
        told.append(facts.ItemLeft(session_id, item_id, bool(read_at), at=read_at))
    return [*told, facts.InboxSeen(session_id, ids)]


def with_waiting_items(server: int) -> set[str]:
    waiting = InboxItem.objects.filter(status=InboxItem.WAITING).values("session_id")
    return set(Session.objects.filter(id__in=waiting, server=server).values_list("id", flat=True))
