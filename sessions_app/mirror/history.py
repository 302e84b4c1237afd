"""Fills in the past, gently and newest first, behind the live view."""

import asyncio
import contextlib
import functools
import time
from collections.abc import AsyncIterator

from sessions_app.hub import hub
from sessions_app.mirror.feed import Feed
from sessions_app.models import Session
from sessions_app.opencode import facts, translate, wire
from sessions_app.opencode.client import Client
from sessions_app.tasks import reading

_SESSIONS_AT_ONCE = 4


async def list_sessions(client: Client, feed: Feed, server: int) -> None:
    """Store every session, and notice those that were deleted unseen."""
    unseen = await reading(
        lambda: set(Session.objects.filter(server=server, deleted=False).values_list("id", flat=True))
    )

    async def changed(pages: AsyncIterator[list[facts.SessionSeen]]) -> list[facts.SessionSeen]:
        async for page in pages:
            unseen.difference_update(seen.session_id for seen in page)
            if differing := await reading(_differing, page, server):
                return differing
        return []

    async def described(session_id: str) -> list[facts.Fact]:
        return [await client.session(session_id) or facts.SessionDeleted(session_id)]

    async with contextlib.aclosing(client.sessions()) as pages:
        while await feed.snapshot(functools.partial(changed, pages)):
            pass
    # Deleted, or else updated during the listing, which moves a session to a page already read.
    for session_id in unseen:
        await feed.snapshot(functools.partial(described, session_id))


def _differing(page: list[facts.SessionSeen], server: int) -> list[facts.SessionSeen]:
    rows = Session.objects.filter(id__in=[seen.session_id for seen in page], server=server, deleted=False)
    stored = {row[0]: row[1:] for row in rows.values_list("id", "updated", "finished", "title", "model", "archived")}
    return [
        seen
        for seen in page
        if not (row := stored.get(seen.session_id))
        or seen.updated > row[0]
        or (seen.finished, seen.title, seen.model, seen.archived) != row[1:]
    ]


async def fill_steps(client: Client, feed: Feed, server: int) -> None:
    """Read the steps of each session that may be missing some, for as long as the connection lasts."""
    more = asyncio.Event()
    with hub.subscribed([f"history:{server}"], more.set):
        while True:
            more.clear()
            sessions = await reading(_stale, server)
            began = time.monotonic()
            await asyncio.gather(*(_fill(client, feed, session_id, filled) for session_id, filled, _ in sessions))
            if not sessions:
                await more.wait()
            elif not sessions[0][2]:
                await asyncio.sleep(time.monotonic() - began)  # old history gets half of the time, at most


def _stale(server: int) -> list[tuple[str, int, bool]]:
    stale = Session.objects.filter(stale=True, server=server).order_by("-working", "-updated")
    return list(stale.values_list("id", "filled", "working")[:_SESSIONS_AT_ONCE])


async def _fill(client: Client, feed: Feed, session_id: str, filled: int) -> None:
    through = filled
    done = False

    async def next_page(pages: AsyncIterator[list[wire.Message]]) -> list[facts.Fact]:
        nonlocal through, done
        page: list[wire.Message] = await anext(pages, [])
        through = max([through, *(int(message.time.created) for message in page if message.type == "assistant")])
        done = not page or page[-1].time.created < filled
        told = [fact for message in reversed(page) for fact in translate.message(session_id, message)]
        return [*told, facts.StepsFilled(session_id, through)] if done else told

    async with contextlib.aclosing(client.messages(session_id)) as pages:
        while not done:
            await feed.snapshot(functools.partial(next_page, pages))
