"""The guard's rounds."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable

from django.db import Error as DatabaseError

from sessions_app import clock
from sessions_app.control import shaping
from sessions_app.fleet.preferences import Preferences
from sessions_app.guard import alerts, findings, outages, policies, runaways, stalls
from sessions_app.guard.capping import Capper
from sessions_app.guard.symptoms import Look, Symptom, working
from sessions_app.hub import hub
from sessions_app.mirror.servers import followers
from sessions_app.models import Alert, Finding, Server
from sessions_app.models.tables import table
from sessions_app.opencode import facts
from sessions_app.queries import asks, rules
from sessions_app.tasks import Lane, first_to_end, set_within, writing

logger = logging.getLogger(__name__)
ROUND_SECONDS, IDLE_ROUND_SECONDS = 1, 5
BUSY_SHARE = 0.02  # of the time, at most, goes on rounds
looking = Lane("guard")


class Guard:
    def __init__(self) -> None:
        """Reads the database, and must do so before any follower starts."""
        self._capper = Capper()
        self._keeper = policies.PolicyKeeper()
        self._silences = stalls.Silences()
        self._loops = runaways.Loops()
        self._detectors: list[Callable[[Look], Iterable[Symptom]]] = [
            stalls.stalled_asks,
            stalls.Reasks(),
            stalls.rate_limits,
            self._silences,
            self._loops,
            runaways.fan_outs,
            outages.CutOffs(),
            outages.Outages(),
            outages.wake_storms,
        ]
        self._finishes = alerts.Finishes()
        self._stirred = asyncio.Event()
        self._shaping = False
        self._unshaped: set[str] = set()
        self._reshape = asyncio.Event()
        self._connections = 0

    def hear(self, fact: facts.Fact) -> None:
        self._capper.hear(fact)
        self._loops.hear(fact)
        if self._shaping and isinstance(fact, facts.SessionSeen | facts.RunStarted):
            self._to_shape(fact.session_id)
        elif self._shaping and isinstance(fact, facts.Mentioned):  # a fork, which the mirror has yet to read
            asyncio.get_running_loop().call_later(ROUND_SECONDS, self._to_shape, fact.session_id)

    def _to_shape(self, session_id: str) -> None:
        self._unshaped.add(session_id)
        self._reshape.set()

    async def run(self) -> None:
        self._reshape.set()
        with (
            hub.subscribed(["rules", "connected"], self._capper.rules_changed),
            hub.subscribed(["rules", "connected"], self._reshape.set),
            hub.subscribed(["fleet", "asks", "servers", "rules"], self._stirred.set),
        ):
            await first_to_end(_forever(self._round), _forever(self._cap), _forever(self._shape), alerts.deliver())

    async def _cap(self) -> None:
        await self._capper.look()
        await self._capper.wait()

    async def _shape(self) -> None:
        await self._reshape.wait()
        self._reshape.clear()
        ids, self._unshaped = list(self._unshaped), set()
        connections = sum(follower.connections for follower in followers.values())
        if not ids:
            self._shaping = await looking(policies.shapes_anything, await looking(rules.preferences))
        problem = await policies.shape(ids) if ids else ""
        if self._shaping and connections != self._connections:  # sessions may have been born unheard
            problem = await shaping.shape_trees([])
        self._connections = -1 if problem else connections
        if problem:
            asyncio.get_running_loop().call_later(10, self._reshape.set)

    async def _round(self) -> None:
        self._stirred.clear()
        began = time.process_time()
        chosen, look = await looking(_look)
        await self._keeper.settle_asks(look, chosen)
        await self._silences.listen_to_shells(look)
        changed, raised = await looking(self._diagnose, look)
        if changed or raised:
            hub.publish(*await writing(findings.save, changed, raised))
        await policies.stop_runaways(chosen)
        await policies.pass_on_results(look)

        await asyncio.sleep(min(max(ROUND_SECONDS, (time.process_time() - began) / BUSY_SHARE), 3))
        if not look.working and not look.asks:
            await set_within(min(IDLE_ROUND_SECONDS, look.limits.cut_off_seconds), self._stirred)

    def _diagnose(self, look: Look) -> tuple[list[Finding], list[Alert]]:
        symptoms = [symptom for detect in self._detectors for symptom in detect(look)]
        unsure = set() if self._capper.symptoms is not None else {"over_budget"}
        changed, raised = findings.changes([*symptoms, *(self._capper.symptoms or ())], look.now, unsure=unsure)
        return changed, [*raised, *self._finishes(look)]


def _look() -> tuple[Preferences, Look]:
    chosen = rules.preferences()
    servers = {server.id: server for server in table(Server).where("followed")}
    return chosen, Look(clock.now(), chosen.thresholds, servers, working(), asks.queue())


async def _forever(turn: Callable[[], Awaitable[None]]) -> None:
    """One bad turn must not leave the fleet unguarded."""
    while True:
        try:
            await turn()
        except DatabaseError:
            await asyncio.sleep(1)  # the page says that nothing is being saved
        except Exception:
            logger.exception("The guard met an error")
            await asyncio.sleep(5)
