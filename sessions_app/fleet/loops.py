"""Telling a loop from work that merely repeats itself."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from sessions_app.fleet.steps import Call

LONGEST_CYCLE = 8  # steps
TRAIL_STEPS = 25 * LONGEST_CYCLE
_SLEEP = re.compile(r"\bsleep\s+(?:-s(?:econds)?\s+)?(\d+(?:\.\d+)?)([smh]?)", re.IGNORECASE)
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600}


class Footprint(NamedTuple):
    """What one finished step did."""

    started: int
    cost: int
    unpriced: int
    compaction: bool
    deeds: tuple[tuple[str, int, int], ...]  # each call's tool, and checksums of its input and its result
    said: str  # the first call, for a person
    failed: bool
    slept: float


def footprint(started: int, cost: int, unpriced: int, kind: str, calls: Sequence[Call]) -> Footprint:
    deeds = sorted((call.get("name", ""), call.get("asks", 0), call.get("gets", 0)) for call in calls)
    commands = " ".join(call.get("input", "") for call in calls if call.get("name") == "shell")
    slept = sum(float(count) * _UNITS[unit.lower()] for count, unit in _SLEEP.findall(commands))
    first = calls[0] if calls else Call()
    said = (
        first.get("input", "") if first.get("name") == "shell" else f"{first.get('name', '')} {first.get('input', '')}"
    )
    failed = any("error" in call for call in calls)
    return Footprint(started, cost, unpriced, kind == "compaction", tuple(deeds), said.strip(), failed, slept)


class Loop(NamedTuple):
    repeats: int
    cycle: list[Footprint]  # empty if it is of compactions
    steps: Sequence[Footprint]  # all of it so far


def find_loop(trail: Sequence[Footprint], repeats: int, poll_seconds: float, compactions: int) -> Loop | None:
    """In the end of a run's trail."""
    idle = _idle_end(trail)
    if (count := sum(step.compaction for step in idle)) >= compactions:
        return Loop(count, [], idle)
    worked = [step for step in trail if not step.compaction]
    for length in range(1, LONGEST_CYCLE + 1):
        same = length
        while same < len(worked) and worked[-1 - same].deeds == worked[-1 - same + length].deeds:
            same += 1
        if min(same, len(worked)) >= length * repeats:
            cycle = worked[-length:]
            tools = {deed[0] for step in cycle for deed in step.deeds}
            # Waiting for something to change is work, and a repeated question has a finding of its own.
            healthy = not tools - {"question"} or sum(step.slept for step in cycle) >= poll_seconds
            return None if healthy else Loop(same // length, cycle, worked[-same:])
    return None


def _idle_end(trail: Sequence[Footprint]) -> Sequence[Footprint]:
    last_work = next((index for index in reversed(range(len(trail))) if trail[index].deeds), -1)
    return trail[last_work + 1 :]
