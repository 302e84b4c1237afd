"""The queue between a server's stream and the database."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence

from django.db import OperationalError

from sessions_app.hub import hub
from sessions_app.mirror.health import saving
from sessions_app.mirror.store import UnknownSessions, store
from sessions_app.opencode import facts
from sessions_app.opencode.client import Client
from sessions_app.tasks import each, set_within, writing

BATCH_SECONDS = 0.1
BATCH_FACTS = 5_000
BACKLOG_FACTS = 200_000
_URGENT = (facts.AskOpened, facts.AskClosed)


class Backlog(Exception):
    """Events are lost, or so far behind that a new snapshot is the quicker way to catch up."""


class Feed:
    """Lasts for one connection."""

    def __init__(self, server: int, client: Client) -> None:
        self._server = server
        self._client = client
        self._queue: list[facts.Fact | asyncio.Future[None]] = []
        self._waiting = asyncio.Event()
        self._urgent = asyncio.Event()
        self._recorders: dict[object, list[facts.Fact]] = {}
        self._closed = False

    @property
    def backlog(self) -> int:
        return len(self._queue)

    def hear(self, fact: facts.Fact) -> None:
        if len(self._queue) > BACKLOG_FACTS:
            raise Backlog
        self._queue.append(fact)
        self._waiting.set()
        if isinstance(fact, _URGENT):
            self._urgent.set()
        for recorded in self._recorders.values():
            recorded.append(fact)

    async def put(self, told: Iterable[facts.Fact] = ()) -> None:
        """Store these at once, behind what is queued. Returns when they are stored, or the connection is lost."""
        if self._closed:
            return
        stored = asyncio.get_running_loop().create_future()
        self._queue += [*told, stored]
        self._waiting.set()
        self._urgent.set()
        await asyncio.shield(stored)

    async def snapshot(self, read: Callable[[], Awaitable[Sequence[facts.Fact]]]) -> Sequence[facts.Fact]:
        """Store what `read` finds, and then once more the events that came meanwhile, which may be newer."""
        recorded = self._recorders.setdefault(read, [])
        try:
            found = await read()
        finally:
            del self._recorders[read]
        everything = any(isinstance(fact, facts.LiveSeen) for fact in found)
        read_about = {fact.session_id for fact in found}
        await self.put([*found, *(fact for fact in recorded if everything or fact.session_id in read_about)])
        return found

    async def run(self) -> None:
        taken: list[facts.Fact | asyncio.Future[None]] = []
        try:
            while True:
                await self._waiting.wait()
                await set_within(BATCH_SECONDS, self._urgent)
                taken, self._queue = self._queue, []
                self._waiting.clear()
                self._urgent.clear()
                told = [fact for fact in taken if isinstance(fact, facts.Fact)]
                for start in range(0, len(told), BATCH_FACTS):
                    await self._store(told[start : start + BATCH_FACTS])
                _release(taken)
        finally:
            self._closed = True
            _release([*taken, *self._queue])

    async def _store(self, told: list[facts.Fact]) -> None:
        missing: set[str] = set()
        while True:
            try:
                hub.publish(*await writing(store, self._server, told, missing))
                saving.worked()
                return
            except OperationalError as error:
                # Keep the facts, and the connection: a Stop needs it, even with the disk full.
                saving.failed(error)
                await asyncio.sleep(1)
            except UnknownSessions as unknown:
                described = await each(self._client.session, unknown.ids)
                told = [*filter(None, described), *told]
                missing |= unknown.ids


def _release(entries: list[facts.Fact | asyncio.Future[None]]) -> None:
    for entry in entries:
        if isinstance(entry, asyncio.Future) and not entry.done():
            entry.set_result(None)
