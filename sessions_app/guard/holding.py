"""Keeps held sessions still, and sees when someone entitled to has given one new work."""

import asyncio
import contextlib
from collections.abc import Coroutine
from typing import Any

from django.db import Error as DatabaseError

from sessions_app import clock
from sessions_app.control import enforce, halt, runner
from sessions_app.control.actors import AGENT, POLICY, Actor
from sessions_app.control.holds import LIFTED_BY_A_PERSON, holds
from sessions_app.fleet.trees import parent_in
from sessions_app.mirror.follower import Follower
from sessions_app.models import Hold, Session
from sessions_app.models.tables import table
from sessions_app.opencode import facts, translate
from sessions_app.opencode.errors import OpenCodeError
from sessions_app.tasks import reading, spawn

PATROL_SECONDS = 1
_IN_OPENCODE = Actor("someone in OpenCode")


class HoldKeeper:
    def __init__(self, follower: Follower) -> None:
        self._follower = follower
        self._calls: dict[str, str] = {}  # a held child that a call of its parent has just named, and that call
        self._parents_prompts: dict[str, str] = {}

    async def run(self) -> None:
        caught_up = 0
        with self._follower.listening(self._hear):
            while True:
                await self._follower.live.wait()
                with contextlib.suppress(OpenCodeError, DatabaseError):
                    connection = self._follower.connections
                    if holds.stops():
                        await self._patrol(catching_up=connection != caught_up)
                    caught_up = connection
                await asyncio.sleep(PATROL_SECONDS)

    def _hear(self, fact: facts.Fact) -> None:
        """On the reader's own task, so that a lift is in force before the run that it allows is heard of."""
        session_id = fact.session_id
        match fact:
            case facts.SessionSeen():
                for hold in holds.on(fact.parent_id):
                    holds.extend(hold, session_id)
            case facts.CallSeen() if fact.values.keys() == {"target"} and holds.on(fact.values["target"]):
                self._calls[fact.values["target"]] = fact.call_id
            case facts.CallSeen() if self._calls and "ended" in fact.values:
                self._calls = {child: call for child, call in self._calls.items() if call != fact.call_id}
            case facts.ItemQueued() if fact.kind == "user" and holds.on(session_id):
                self._prompted(fact)
            case facts.RunStarted() if holds.on(session_id):
                if all(fact.at >= hold.placed for hold in holds.on(session_id)):  # else it is the run that was stopped
                    enforce.count_wake(session_id)
                prompt = self._parents_prompts.pop(session_id, "")
                _try(enforce.interrupt_wake(self._follower, session_id, by_parent=prompt))
            case facts.SessionDeleted():
                holds.drop(holds.on(session_id))

    def _prompted(self, item: facts.ItemQueued) -> None:
        if any(item.at < hold.placed for hold in holds.on(item.session_id)):
            return  # written before the Stop, and only heard of after it
        if item.source == "schedule":
            _try(halt.pause_schedule(self._follower, holds.on(item.session_id)[0], item.sender))
        elif item.source not in ("fleetdeck", "messaging"):
            by_parent = self._calls.pop(item.session_id, None) is not None
            if not _lift(item.session_id, by_parent=by_parent) and by_parent:
                self._parents_prompts[item.session_id] = item.item_id

    async def _patrol(self, *, catching_up: bool) -> None:
        """Deal with what no event told of: expiries, and runs that began unheard or have outlasted their Stop."""
        server = self._follower.server.id
        for stop_id in holds.stops():
            standing = holds.of(stop_id)
            if standing and 0 < next(iter(standing.values())).expires <= clock.now():
                mine = holds.drop([hold for hold in standing.values() if hold.server == server])
                if mine:
                    spawn(enforce.note_lift(Actor("expiry", POLICY), mine[0].session_id, mine, "The hold expired."))

        among = "" if catching_up else "tree_working > 0 AND "
        held = await reading(table(Session).where, f"{among}hold IS NOT NULL AND server = %s ORDER BY path", server)
        restless: set[str] = set()
        for session in held:
            if session.deleted:
                holds.drop(holds.on(session.id))
            elif catching_up and any(session.started > max(hold.placed, hold.woken) for hold in holds.on(session.id)):
                await self._explain_run(session)
            if session.running or (catching_up and session.tree_working):
                restless |= {hold.stop_id for hold in holds.on(session.id)}
        unsettled = {hold.stop_id for hold in holds.tops() if hold.server == server and not hold.settled}
        for stop_id in (restless | unsettled) - halt.under_way:
            await (runner.again(stop_id) if stop_id in unsettled else halt.Halt(self._follower, stop_id).run())

    async def _explain_run(self, session: Session) -> None:
        """A held session ran while fleetdeck was not listening. Its messages say who set it going."""
        client = self._follower.client
        since = max((hold.placed for hold in holds.on(session.id)), default=0)
        prompts = [
            prompt.text
            for prompt in await client.latest(session.id, 50, "user")
            if prompt.time.created > since and not translate.origin(prompt.metadata)[0]
        ]
        steps = await client.latest(session.parent_id, 200, "assistant") if prompts and session.parent_id else []
        calls = [part.state.input for step in steps for part in step.content if part.name == "subagent"]
        parents = [str(call.get("prompt")) for call in calls if isinstance(call, dict)]
        by_parent = [any(text.endswith(prompt) for prompt in parents) for text in prompts]
        if not (prompts and _lift(session.id, by_parent=all(by_parent))):
            enforce.count_wake(session.id)


def _lift(session_id: str, *, by_parent: bool) -> bool:
    """Lift what this prompt's author may lift. Returns whether the session is free."""
    standing = holds.on(session_id)
    if not standing:
        return True
    if not by_parent:
        actor, lifted = _IN_OPENCODE, holds.lift(session_id, LIFTED_BY_A_PERSON)
        how = "It was written to in OpenCode, which lifted its hold."
    elif _parent_may_lift(standing):
        actor, lifted = Actor("its parent", AGENT, parent_in(standing[0].path)), holds.lift(session_id, [AGENT])
        how = "Its parent continued it, which lifted its hold."
    else:
        return False
    if lifted:
        spawn(enforce.note_lift(actor, session_id, lifted, how))
    return not holds.on(session_id)


def _parent_may_lift(standing: list[Hold]) -> bool:
    return all(hold.actor_kind == AGENT for hold in standing) and not holds.on(parent_in(standing[0].path))


def _try(work: Coroutine[Any, Any, object]) -> None:
    """If the server cannot be reached, the patrol takes it up again."""

    async def attempt() -> None:
        with contextlib.suppress(OpenCodeError):
            await work

    spawn(attempt())
