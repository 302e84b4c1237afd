"""The holds in force. They bind here at once, and are saved behind."""

import asyncio
import contextlib
import copy
from collections import defaultdict
from collections.abc import Collection, Iterable

from sessions_app.control.actors import AGENT, PERSON, POLICY
from sessions_app.control.saver import saver
from sessions_app.fleet.trees import parent_in
from sessions_app.mirror.servers import client_of
from sessions_app.models import Hold
from sessions_app.opencode.errors import OpenCodeError

LIFTED_BY_A_PERSON = (PERSON, POLICY, AGENT)


class Holds:
    def __init__(self) -> None:
        self._on: defaultdict[str, dict[str, Hold]] = defaultdict(dict)
        self._of: defaultdict[str, dict[str, Hold]] = defaultdict(dict)

    def replace(self, stored: Iterable[Hold]) -> None:
        self._on.clear()
        self._of.clear()
        self._add(stored)

    def _add(self, stored: Iterable[Hold]) -> None:
        for hold in stored:
            self._on[hold.session_id][hold.stop_id] = self._of[hold.stop_id][hold.session_id] = hold

    def on(self, session_id: str | None) -> list[Hold]:
        return list(self._on.get(session_id or "", {}).values())

    def of(self, stop_id: str) -> dict[str, Hold]:
        """A Stop's holds, by session."""
        return self._of.get(stop_id, {})

    def stops(self) -> list[str]:
        return list(self._of)

    def tops(self) -> list[Hold]:
        return [hold for standing in self._of.values() for hold in standing.values() if hold.top]

    def woken(self) -> list[Hold]:
        """Safe to call from another thread."""
        return [hold for standing in list(self._of.values()) for hold in list(standing.values()) if hold.wakes]

    def place(self, placed: Collection[Hold]) -> None:
        self._add(placed)
        saver.holds(placed)

    def extend(self, hold: Hold, child_id: str) -> Hold | None:
        """Put a held session's child under the same Stop, unless it has been let go already."""
        if child_id not in self.of(hold.stop_id) and child_id not in hold.freed:
            below = copy.copy(hold)
            below.id, below.session_id, below.path = f"{hold.stop_id}:{child_id}", child_id, f"{hold.path}{child_id}/"
            below.top, below.quiet, below.wakes, below.woken, below.freed, below.schedules = False, False, 0, 0, [], []
            below.cut_short = True
            self.place([below])
        return self.of(hold.stop_id).get(child_id)

    def change(self, hold: Hold, **values: object) -> None:
        if self.of(hold.stop_id).get(hold.session_id) is hold:
            for name, value in values.items():
                setattr(hold, name, value)
            saver.holds([hold])

    def lift(self, session_id: str, kinds: Collection[str]) -> list[Hold]:
        """Lift a session's holds by these kinds of actor, with all that the same Stops placed below it."""
        tops = [hold for hold in self.on(session_id) if hold.actor_kind in kinds]
        for top in tops:
            if above := self.of(top.stop_id).get(parent_in(top.path)):
                self.change(above, freed=[*above.freed, session_id])
        return self.drop(
            [hold for top in tops for hold in self.of(top.stop_id).values() if hold.path.startswith(top.path)]
        )

    def drop(self, lifted: list[Hold]) -> list[Hold]:
        for hold in lifted:
            for index, key, inner in (
                (self._on, hold.session_id, hold.stop_id),
                (self._of, hold.stop_id, hold.session_id),
            ):
                del index[key][inner]
                if not index[key]:
                    del index[key]
        saver.holds(lifted, standing=False)
        return lifted

    async def undo(self, lifted: Collection[Hold]) -> int:
        """Undo what these lifted holds had done, and return how many schedules could not be resumed.

        A schedule whose session is still held passes to that hold.
        """
        for top in lifted:
            if top.top and top.cut_short and (parent := parent_in(top.path)):
                with contextlib.suppress(OpenCodeError):  # unread, it would forbid what is now allowed
                    await client_of(top.server).withdraw(parent, top.notice_id("parent"))

        async def resume(server: int, schedule_id: str) -> bool:
            with contextlib.suppress(OpenCodeError):
                await client_of(server).set_schedule(schedule_id, paused=False)
                return True
            return False

        paused = []
        for hold in lifted:
            if hold.schedules and (remaining := self.on(hold.session_id)):
                self.change(remaining[0], schedules=[*remaining[0].schedules, *hold.schedules])
            else:
                paused += [(hold.server, schedule_id) for schedule_id in hold.schedules]
        return (await asyncio.gather(*(resume(*schedule) for schedule in paused))).count(False)


holds = Holds()
