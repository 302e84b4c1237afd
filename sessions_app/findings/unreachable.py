import functools
from collections.abc import Iterator
from typing import NamedTuple

from pydantic import Field

from sessions_app import clock
from sessions_app.findings.base import Kind, Spent, Symptom, seconds
from sessions_app.findings.cards import Card, Remedy, Ticked, Time
from sessions_app.findings.look import Look
from sessions_app.fleet.wording import duration
from sessions_app.models import Finding, Server
from sessions_app.opencode.gate.report import GateState
from sessions_app.queries.detection import billed_between

GAP_SHOWN = clock.HOUR  # after it has ended


class _Loss(NamedTuple):
    since: int  # when the server was last heard
    own: bool = False  # whether it was fleetdeck itself that went down


class _Gap(NamedTuple):
    server: int
    headline: str
    evidence: "Unreachable"


class Unreachable(Kind):
    """A server with work running is out of reach. For a while afterwards, the finding says from when to when."""

    kind = "unreachable"
    label = "Unguarded"
    urgent = True

    began: int = Field(alias="from")
    to: int = 0  # left out while the gap lasts
    problem: str = ""  # left out once the gap has ended

    class Limits(Kind.Limits):
        unreachable_seconds: float = seconds(10, "A server is out of reach after")

    class Detector(Kind.Detector):
        def __init__(self, start: Look) -> None:
            self._started = start.now
            self._lost = {server.id: _Loss(server.heard, own=True) for server in start.servers.values() if server.heard}
            self._had_work = {session.server for session in start.working}

        @functools.cached_property
        def _ended(self) -> list[_Gap]:
            """The gaps that are over and still shown, beginning with those found before a restart."""
            return [_Gap(found.server or 0, found.headline, gap) for found, gap in Unreachable.still_open() if gap.to]

        def detect(self, look: Look) -> Iterator[Symptom]:
            wait = look.limits_of(Unreachable.Limits).unreachable_seconds
            with_work = {session.server for session in look.working}
            for server in look.servers.values():
                since, own = self._lost.get(server.id, _Loss(server.heard))
                catching_up = server.status == Server.Status.CONNECTING
                mattered = server.id in with_work | self._had_work and since > 0 and look.older_than(since, wait)
                if not server.live and server.heard > since:  # it came back, and went again, between two looks
                    self._lost[server.id] = _Loss(server.heard)
                elif not server.live:
                    self._lost[server.id] = _Loss(since, own)
                    self._had_work |= with_work & {server.id}
                    if mattered and look.older_than(self._started, wait):
                        how = "is still being caught up with" if catching_up else "is out of reach"
                        headline = f"OpenCode ({server}) {how}. If its work goes on, {_guard(server)} guards it"
                        yield _symptom(_Gap(server.id, headline, Unreachable(began=since, problem=server.problem)))
                elif self._lost.pop(server.id, None):
                    self._had_work.discard(server.id)
                    if mattered:
                        cause = "fleetdeck was down" if own else f"OpenCode ({server}) was out of reach"
                        work = f"the work on {server}" if own and len(look.servers) > 1 else "the work"
                        lasted = duration(look.now - since)
                        headline = f"{cause} for {lasted}, and {_guard(server)} guarded {work} meanwhile"
                        self._ended.append(_Gap(server.id, headline, Unreachable(began=since, to=look.now)))
            self._ended = [gap for gap in self._ended if look.now - gap.evidence.to < GAP_SHOWN]
            yield from map(_symptom, self._ended)

    def card(self, finding: Finding) -> Card:
        if not self.to:
            check = Remedy("Check the server", link="/settings#servers")
            return Card([["From ", Time(self.began), ". ", Ticked(self.problem)]], [check], billed="")
        return Card(
            [["From ", Time(self.began), " to ", Time(self.to), ". Holds and budgets have been applied again since."]],
            [Remedy("See the costs", link="/costs?range=24h")],
            age="ago",
            billed="meanwhile",
        )


def _symptom(gap: _Gap) -> Symptom:
    began, ended = gap.evidence.began, gap.evidence.to
    spent = Spent(billed_between(gap.server, began, ended) if ended else 0)
    return Symptom(gap.evidence, f"{gap.server}:{began}", gap.headline, began, server=gap.server, spent=spent)


def _guard(server: Server) -> str:
    return "only the gate" if server.gate == GateState.ACTIVE else "nothing"
