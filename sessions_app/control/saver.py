"""Saves commands and holds behind their effects, so that a slow or full disk never delays a Stop."""

import asyncio
import copy
from collections.abc import Iterable

from django.db import Error as DatabaseError
from django.db import transaction

from sessions_app.hub import hub
from sessions_app.mirror.health import saving
from sessions_app.mirror.store import store
from sessions_app.models import Command, Hold
from sessions_app.models.tables import table
from sessions_app.opencode import facts
from sessions_app.tasks import spawn, writing

RETRY_SECONDS = 1


class Saver:
    def __init__(self) -> None:
        self._commands: dict[str, Command] = {}
        self._holds: dict[str, tuple[Hold, bool]] = {}  # and whether it still stands
        self._task: asyncio.Task[None] | None = None
        self._tried = asyncio.Event()

    def command(self, command: Command) -> None:
        self._commands[command.id] = copy.copy(command)
        self._start()

    def holds(self, holds: Iterable[Hold], *, standing: bool = True) -> None:
        self._holds |= {hold.id: (copy.copy(hold), standing) for hold in holds}
        self._start()

    async def tried(self) -> None:
        """Wait until all that was handed over is saved, or saving it has failed."""
        if self._task and not self._task.done():
            await self._tried.wait()

    def _start(self) -> None:
        if self._task is None or self._task.done():
            self._tried = asyncio.Event()
            self._task = spawn(self._run())

    async def _run(self) -> None:
        try:
            while self._commands or self._holds:
                commands, holds, self._commands, self._holds = self._commands, self._holds, {}, {}
                try:
                    hub.publish(*await writing(_save, list(commands.values()), list(holds.values())))
                    saving.worked()
                except DatabaseError as error:
                    saving.failed(error)
                    self._commands, self._holds = commands | self._commands, holds | self._holds
                    self._tried.set()
                    await asyncio.sleep(RETRY_SECONDS)
        finally:
            self._tried.set()


@transaction.atomic
def _save(commands: list[Command], holds: list[tuple[Hold, bool]]) -> set[str]:
    table(Command).save(commands)
    topics = {topic for row in commands for topic in ("commands", f"command:{row.id}", f"session:{row.session_id}")}
    topics |= {topic for row in commands if row.kind == "wrap_up" for topic in ("fleet", f"tree:{row.root_id}")}
    if holds:
        table(Hold).save(hold for hold, standing in holds if standing)
        table(Hold).delete([hold.id for hold, standing in holds if not standing])
        named = {hold.session_id for hold, _ in holds}
        # A newborn that is not stored yet takes its hold when it is.
        topics |= store(holds[0][0].server, [facts.Mentioned(session_id) for session_id in named], missing=named)
    return topics


saver = Saver()
