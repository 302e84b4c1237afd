"""What is alive under a Stop's holds, asked of the server itself: the database may be behind, or not saving."""

import asyncio
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, cast

from sessions_app.control.holds import holds
from sessions_app.fleet.steps import Call, waits_on
from sessions_app.fleet.trees import lineage, parent_in
from sessions_app.models import Session
from sessions_app.models.tables import table
from sessions_app.opencode import facts, translate
from sessions_app.opencode.client import Client
from sessions_app.tasks import reading


class Place(NamedTuple):
    path: str
    created: int
    directory: str


@dataclass
class Survey:
    running: dict[str, str]  # each session's path
    awaited: set[str]  # those that their parent waits on in the foreground
    shells: list[facts.ShellStarted]  # in the background
    directories: list[str]  # that are loaded


class Surveyor:
    def __init__(self, client: Client, stop_id: str) -> None:
        self._client = client
        self._stop_id = stop_id
        self.places: dict[str, Place] = {}

    async def survey(self) -> Survey:
        active, directories = await asyncio.gather(self._client.running(), self._client.directories())
        shells = [*chain(*await asyncio.gather(*map(self._client.shells, directories)))]
        alive = active | {shell.session_id for shell in shells}
        await self.locate(alive)
        for session_id in alive & self.places.keys():
            self._hold_if_below(session_id)
        held = holds.of(self._stop_id)
        running = {session_id: held[session_id].path for session_id in active if session_id in held}
        shells = [shell for shell in shells if shell.session_id in held]

        owners = ({*map(parent_in, running.values())} | {shell.session_id for shell in shells}) & running.keys()
        calls = defaultdict(list, zip(owners, await asyncio.gather(*map(self._calls, owners)), strict=True))
        awaited = {
            child
            for child, path in running.items()
            if child in self.places and waits_on(calls[parent_in(path)], "subagent", child, self.places[child].created)
        }
        background = [s for s in shells if not waits_on(calls[s.session_id], "shell", s.shell_id, s.started)]
        return Survey(running, awaited, background, directories)

    def _hold_if_below(self, session_id: str) -> None:
        """Catches a child that was born before the hold could be inherited."""
        above = None
        for member in lineage(self.places[session_id].path):
            above = holds.extend(above, member) if above else holds.of(self._stop_id).get(member)

    async def locate(self, ids: Collection[str]) -> None:
        wanted = set(ids) - self.places.keys()
        for row in await reading(table(Session).having, "id", wanted):
            self.places[row.id] = Place(row.path, row.created, row.directory)
        described = [*filter(None, await asyncio.gather(*map(self._client.session, wanted - self.places.keys())))]
        if parents := {seen.parent_id for seen in described if seen.parent_id} - self.places.keys():
            await self.locate(parents)
        for seen in described:
            above = self.places.get(seen.parent_id or "")
            path = f"{above.path if above else '/'}{seen.session_id}/"
            self.places[seen.session_id] = Place(path, seen.created, seen.directory)

    async def _calls(self, session_id: str) -> list[Call]:
        steps = [step for step in await self._client.latest(session_id, 1, "assistant") if not step.time.completed]
        told = (fact for step in steps for fact in translate.message(session_id, step))
        return [cast(Call, fact.values) for fact in told if isinstance(fact, facts.CallSeen)]
