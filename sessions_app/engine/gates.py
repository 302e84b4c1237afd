"""Keeps each server's gate supplied with this fleetdeck's rules, and stores what it reports."""

import asyncio
import contextlib
import secrets
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from django.conf import settings
from django.db import Error as DatabaseError
from django.db import transaction

from sessions_app import clock
from sessions_app.clock import Clock
from sessions_app.engine.gate_notes import Notes, Recorder
from sessions_app.engine.holds import Holds
from sessions_app.engine.servers import Servers
from sessions_app.fleet.gating import Held, hold_rules
from sessions_app.hub import hub
from sessions_app.mirror.gates import store_gate, stored_form
from sessions_app.models import Cause, Gate, Hold, Role, Setting, Token
from sessions_app.opencode import facts
from sessions_app.opencode.client import Client
from sessions_app.opencode.config import mcp_config
from sessions_app.opencode.errors import OpenCodeError
from sessions_app.opencode.gate.client import GateClient, Sighting
from sessions_app.opencode.gate.report import GateState, Pause, Report
from sessions_app.opencode.gate.rules import Lifter, Used
from sessions_app.queries import gate_rules
from sessions_app.tasks import first_to_end, reading, set_within, writing

LOOK = 10 * clock.SECOND
REST_SECONDS = 0.05  # between two reports, however often the gate asks to be read
UPDATE_SECONDS = 0.5  # for which OpenCode may run no gate while it loads a new one
HANDOVER = 5 * clock.SECOND  # within which a new token for the tools reaches the gate
DISTRUST = clock.MINUTE  # after a gate has let a request through on an error, its caps are kept from outside


@dataclass
class _Link:
    """What the leader knows of one server's gate."""

    seen: Sighting = field(default_factory=Sighting)
    gate: GateClient | None = None
    looked: int = 0
    stored: tuple[str, dict[str, Any]] | None = None
    used: dict[str, Used] = field(default_factory=dict)  # as it was last given
    wake: asyncio.Event = field(default_factory=asyncio.Event)
    # A call and the noting of its answer take turns, so that an older report never replaces a newer one.
    calling: asyncio.Lock = field(default_factory=asyncio.Lock)
    storing: asyncio.Lock = field(default_factory=asyncio.Lock)
    noting: asyncio.Lock = field(default_factory=asyncio.Lock)
    notes: Notes = field(default_factory=Notes)


class Gates:
    def __init__(self, now: Clock, servers: Servers, holds: Holds, record: Recorder) -> None:
        self.worked_today: int | None = None  # as the budgets' guard last counted it, which takes long
        self._now, self._servers, self._holds, self._record = now, servers, holds, record
        self._links: defaultdict[int, _Link] = defaultdict(_Link)
        self._standing: dict[int, gate_rules.Standing] = {}
        self._stale = True
        self._reading = asyncio.Lock()
        self._deck = ""

    async def recall(self) -> None:
        """Until a gate has been looked at, it counts as it was last seen: its caps bind even out of reach."""
        self._links.clear()
        self._deck, self._stale = await reading(known_name), True
        for row in (await reading(Gate.objects.in_bulk)).values():
            if server := self._servers.known.get(row.id):
                self._links[row.id].seen = Sighting(GateState(server.gate), binds=row.binds)

    def binds(self, server: int) -> bool:
        return self._links[server].seen.binds

    def keeps_caps(self, server: int) -> bool:
        seen = self._links[server].seen
        return seen.binds and self._now() - seen.report.failed > DISTRUST

    def rules_changed(self) -> None:
        self._stale = True
        self._wake_all()

    def _wake_all(self) -> None:
        for link in self._links.values():
            if link.seen.report.version:
                link.wake.set()

    def hear(self, server: int, fact: facts.Fact) -> None:
        if isinstance(fact, facts.GateChanged | facts.DirectoryClosed | facts.CatalogChanged):
            link = self._links[server]
            if not isinstance(fact, facts.GateChanged) or link.seen.state != GateState.ACTIVE:
                link.looked = 0
            link.wake.set()

    async def run(self) -> None:
        keepers: dict[int, asyncio.Task[None]] = {}  # one for each server, so that a slow one delays no other
        connected, held = asyncio.Event(), asyncio.Event()

        async def give_holds() -> None:
            """A Stop does not wait for a keeper to finish its round."""
            while await held.wait():
                held.clear()
                await self.give()

        with (
            hub.subscribed(["rules", "models"], self.rules_changed),
            hub.subscribed(["holds"], self._wake_all),
            hub.subscribed(["holds"], held.set),
            hub.subscribed(["connected"], connected.set),
        ):
            try:
                while True:
                    connected.clear()
                    for server in self._servers.followers:
                        keepers[server] = keepers.get(server) or asyncio.create_task(self._keep(server))
                        self._links[server].wake.set()
                    await first_to_end(connected.wait(), give_holds(), *map(_ending, keepers.values()))
            finally:
                for keeper in keepers.values():
                    keeper.cancel()

    async def _keep(self, server: int) -> None:
        link = self._links[server]
        while True:
            link.wake.clear()
            try:
                await self._refresh(server)
                rest = LOOK / 1000 if link.seen.state != GateState.MISSING else None
            except (OpenCodeError, DatabaseError):  # the follower or /healthz says so already
                link.looked, rest = 0, 2 if server in self._servers.followers else None
            await set_within(rest, link.wake)

    async def _refresh(self, server: int) -> None:
        link = self._links[server]
        self._gate(server)  # a new connection calls for a new look
        if self._now() - link.looked >= LOOK:
            await self.look(server)
        if link.seen.report.version:
            await self._give(server)
            await self._read(server)
            await asyncio.sleep(REST_SECONDS)

    async def _read(self, server: int) -> None:
        link = self._links[server]
        async with link.noting:
            async with link.calling:
                self._note(link, report := await self._gate(server).report(link.notes.read_through))
            await self._store(server)
            await link.notes.take(self._servers.follower(server), report.notes, self._record, self._now())

    async def catch_up(self, server: int) -> None:
        """Store all that the server's gate has to say, if it has one."""
        if self._links[server].seen.report.version:
            with contextlib.suppress(OpenCodeError):
                await self._read(server)

    def _gate(self, server: int) -> GateClient:
        link, client = self._links[server], self._servers.follower(server).client
        if link.gate is None or link.gate.client is not client:
            link.gate, link.looked = GateClient(client), 0
        return link.gate

    def _note(self, link: _Link, report: Report) -> None:
        if report.removed or report.version != link.seen.report.version:
            link.looked = 0
            link.wake.set()
        link.seen = link.seen._replace(report=report)

    async def look(self, server: int) -> None:
        """Find out whether the server has a gate, and which."""
        link, gate = self._links[server], self._gate(server)
        row = await reading(Gate.objects.filter(id=server).first) or Gate(server)
        link.looked, expected = self._now(), link.seen.state != GateState.MISSING
        seen = await gate.look(row.written, expected=expected)
        if seen and link.seen.binds and not seen.binds:
            await asyncio.sleep(UPDATE_SECONDS)
            seen = await gate.look(row.written, expected=expected)
        if seen:
            self._stale |= seen.binds or link.seen.binds
            if seen.report.version:
                self._deck = self._deck or await writing(own_name)
                await bring_tools(gate, row, seen.report)
                async with link.calling:  # the look took a while, and a Pause may have come meanwhile
                    link.seen = seen._replace(report=await gate.report())
            else:
                link.seen = seen
            link.stored = None  # the command line writes it too
            await self._store(server)

    async def give(self) -> str:
        """Return once every gate that can be reached has the rules as they are now, or say why one has not."""

        async def give_one(server: int) -> str:
            try:
                if await self._give(server):
                    await self._store(server)
            except (OpenCodeError, DatabaseError) as error:
                return str(error)
            return ""

        live = [server for server, follower in self._servers.followers.items() if follower.live.is_set()]
        gated = [server for server in live if self._links[server].seen.report.version]
        return next(filter(None, await asyncio.gather(*map(give_one, gated))), "")

    async def _give(self, server: int) -> bool:
        """Give a gate the rules if it lacks them, and return whether it did."""
        link, gate = self._links[server], self._gate(server)
        standing = await self._standing_of(server)
        async with link.calling:
            held = (_held(hold, gate.client) for hold in self._holds.all() if hold.server == server)
            rules = standing.rules.model_copy(update={"holds": hold_rules(held)})
            report = link.seen.report
            has_them = report.revisions.get(self._deck) == rules.on_the_wire()["revision"]
            if report.removed or server not in self._servers.known or (has_them and standing.used == link.used):
                return False
            self._note(link, await gate.give(self._deck, rules, standing.used))
            link.used = standing.used
        return True

    async def _standing_of(self, server: int) -> gate_rules.Standing:
        async with self._reading:
            if self._stale or server not in self._standing:
                self._stale, known = False, self._servers.known
                gated = [one for one, link in self._links.items() if link.seen.binds and one in known]
                skews = {one: known[one].skew if one in known else 0 for one in {*gated, server}}
                try:
                    self._standing = await reading(gate_rules.standing, skews, self._now(), self.worked_today)
                except BaseException:
                    self._stale = True
                    raise
        return self._standing[server]

    async def _store(self, server: int) -> None:
        link = self._links[server]
        async with link.storing:
            if (latest := (link.seen.state.value, stored_form(link.seen, self._deck))) != link.stored:
                hub.publish(*await writing(store_gate, server, *latest))
                link.stored = latest

    async def pause(self, server: int, paths: Sequence[str], pause: Pause | None) -> Report:
        """Pause these subtrees, or with None resume them. The gate alone keeps pauses, so every fleetdeck sees them."""
        link, gate = self._links[server], self._gate(server)
        async with link.calling:
            self._note(link, report := await gate.pause(paths, pause))
        with contextlib.suppress(DatabaseError):  # it binds all the same
            await self._store(server)
        return report

    async def report(self, server: int) -> Report:
        """Return what the gate says at this moment. Without a gate, that is nothing."""
        link = self._links[server]
        if link.seen.binds or link.seen.report.version:  # just after a start, only the first is known
            async with link.calling:
                self._note(link, await self._gate(server).report())
            link.wake.set()
        return link.seen.report


async def _ending(keeper: asyncio.Task[None]) -> None:
    await asyncio.shield(keeper)


def _held(hold: Hold, client: Client) -> Held:
    cause = Cause(hold.cause)
    lifters: tuple[Lifter, ...] = (
        () if cause.is_budget else ("person", "parent") if cause == Cause.AGENT else ("person",)
    )
    return Held(hold.path, hold.stop_id, hold.expires and hold.expires + client.skew, lifters, hold.freed)


def known_name() -> str:
    """Return the name by which a gate tells this fleetdeck's rules from another's, if it has needed one yet."""
    return str(Setting.objects.filter(id="deck").values_list("value", flat=True).first() or "")


def own_name() -> str:
    values = {"value": secrets.token_hex(8), "changed": clock.now()}
    return str(Setting.objects.get_or_create(id="deck", defaults=values)[0].value)


async def bring_tools(gate: GateClient, row: Gate, report: Report) -> None:
    """Give the agents' tools to a gate that was installed from here, unless it has another fleetdeck's."""
    url = mcp_config(settings.PUBLIC_URL, "")["servers"]["fleetdeck"]["url"]
    wanted = row.written and report.tools != url and report.tools in ("", row.tools)
    if wanted and (secret := await writing(_new_token, row.id, url, gate.client.address.url)):
        await gate.enable(mcp_config(settings.PUBLIC_URL, secret)["servers"])
        hub.publish("access")


@transaction.atomic
def _new_token(server: int, url: str, where: str) -> str:
    """Return nothing while another process hands one over, or the gate could be left with the one that is revoked."""
    row = Gate.objects.filter(id=server)
    its_url = row.select_for_update().get().tools
    earlier = Token.objects.filter(id__in=row.values("token"))
    if its_url == url and earlier.filter(created__gt=clock.now() - HANDOVER).exists():
        return ""
    earlier.delete()
    token, secret = Token.issue(role=Role.AGENT, name=f"The gate on {where.partition('://')[2]}")
    row.update(token=token.id, tools=url)
    return secret
