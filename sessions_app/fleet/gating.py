"""What the gate means for a session, and the holds as the gate is given them."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, Literal, NamedTuple, TypedDict

from sessions_app.fleet.trees import lineage, parent_in
from sessions_app.opencode.gate.rules import Hold, Lifter

FLEET_PATH = "/"
DAILY_METER = "day:"  # begins the name of the daily budget's meter


class AtGate(TypedDict, total=False):
    why: Literal["paused", "capped", "queued"]
    pausing: bool  # its request is still in flight
    by: str  # who paused it
    meter: str  # the session, or the day, whose cap has no room
    kind: str  # which of its caps, if the gate counts that one


class Standstill:
    """Says which sessions a gate keeps waiting, from its report as that is stored."""

    def __init__(self, pauses: Mapping[str, Any], waiting: Mapping[str, AtGate], flying: Collection[str]) -> None:
        self.pauses, self.waiting, self._flying = pauses, waiting, set(flying)
        self.full = {wait["meter"]: wait for wait in waiting.values() if wait["why"] == "capped"}

    def of(self, session_id: str, path: str, *, running: bool, tree_working: bool) -> AtGate | None:
        """A pause or a full cap shows on all that works below it, and a pause also on the session that it was given."""
        pausing = running and session_id in self._flying
        if (pause := pause_over(self.pauses, path)) and (tree_working or path in self.pauses):
            return AtGate(why="paused", by=pause["by"], pausing=pausing)
        line = lineage(path)
        for meter, wait in self.full.items() if tree_working else ():
            if meter in line or meter.startswith(DAILY_METER):
                return AtGate(why="capped", meter=meter, kind=wait["kind"], pausing=pausing)
        queued = running and self.waiting.get(session_id, {}).get("why") == "queued"
        return AtGate(why="queued") if queued else None


def pause_over(pauses: Mapping[str, Any], path: str) -> Any:
    """Return the pause that a session is under. The nearest entry decides, and None there is a resumed subtree."""
    while path not in pauses and path != FLEET_PATH:
        path = path[: path.rindex("/", 0, -1) + 1]
    return pauses.get(path)


class Held(NamedTuple):
    """One Stop's hold on one session."""

    path: str
    stop_id: str
    expires: int
    lifters: tuple[Lifter, ...]
    freed: Collection[str]


def hold_rules(holds: Iterable[Held]) -> dict[str, Hold | None]:
    """Return an entry for each session that is not held just as its parent is, so a Stop of thousands takes one."""
    on: dict[str, list[Held]] = {}
    for hold in holds:
        on.setdefault(hold.path, []).append(hold)
    stops = {lineage(path)[-1]: "+".join(sorted(hold.stop_id for hold in its)) for path, its in on.items()}
    rules: dict[str, Hold | None] = {}
    for path, its in on.items():
        session_id = lineage(path)[-1]
        if stops[session_id] != stops.get(parent_in(path)):
            until = max(hold.expires for hold in its) if all(hold.expires for hold in its) else 0
            lifters = tuple(lifter for lifter in its[0].lifters if all(lifter in hold.lifters for hold in its))
            rules[session_id] = Hold(id=stops[session_id], until=until, lifters=lifters)
        rules |= {child: None for hold in its for child in hold.freed if child not in stops}
    return rules
