"""Telling a loop from work that merely repeats itself."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from sessions_app.fleet.steps import Call

LONGEST_CYCLE = 8  # steps
TRAIL_STEPS = 25 * LONGEST_CYCLE
_WAITS = re.compile("sleep|wait|watch|poll", re.IGNORECASE)


class Footprint(NamedTuple):
    """What one finished step did."""

    started: int
    cost: int
    unpriced: int
    compaction: bool
    deeds: tuple[tuple[str, int, int], ...]  # each call's tool, and checksums of its input and its result
    said: str  # the first call, for a person
    failed: bool
    launched: frozenset[str]  # the tools that it left working in the background
    handed_over: int  # when its model's part was done
    may_wait: bool  # whether the time from then to the next step could be a wait on purpose


def footprint(started: int, streamed: int, cost: int, unpriced: int, kind: str, calls: Sequence[Call]) -> Footprint:
    # What a background call returns is a new id each time.
    deeds = sorted(
        (call.get("name", ""), call.get("asks", 0), 0 if call.get("background") else call.get("gets", 0))
        for call in calls
    )
    failures = [call for call in calls if "error" in call or "exit" in call]
    first = calls[0] if calls else Call()
    said = (
        first.get("input", "") if first.get("name") == "shell" else f"{first.get('name', '')} {first.get('input', '')}"
    )
    return Footprint(
        started=started,
        cost=cost,
        unpriced=unpriced,
        compaction=kind == "compaction",
        deeds=tuple(deeds),
        said=said.strip(),
        failed=bool(failures),
        launched=frozenset(call.get("name", "") for call in calls if call.get("background")),
        handed_over=streamed,
        may_wait=all(_WAITS.search(call.get("input", "")) for call in failures),
    )


class Loop(NamedTuple):
    repeats: int
    cycle: list[Footprint]  # empty if it is of compactions
    steps: Sequence[Footprint]  # all of it so far


def find_loop(trail: Sequence[Footprint], repeats: int, poll_seconds: float, compactions: int) -> Loop | None:
    """In the end of a session's trail."""
    idle = _idle_end(trail)
    if (count := sum(step.compaction for step in idle)) >= compactions:
        return Loop(count, [], idle)
    worked = [step for step in trail if not step.compaction]
    for length in range(1, LONGEST_CYCLE + 1):
        same = length
        while same < len(worked) and worked[-1 - same].deeds == worked[-1 - same + length].deeds:
            same += 1
        if min(same, len(worked)) >= length * repeats:
            healthy = _is_work(worked[-length - 1 :], poll_seconds)
            return None if healthy else Loop(same // length, worked[-length:], worked[-same:])
    return None


def _is_work(lap: Sequence[Footprint], poll_seconds: float) -> bool:
    """`lap` is one cycle, and the step that begins the next."""
    tools = {deed[0] for step in lap for deed in step.deeds}
    launched = {tool for step in lap for tool in step.launched}
    rests = not all(step.deeds for step in lap)
    if not tools - {"question"}:  # a repeated question has a finding of its own
        return True
    if rests and not launched:  # something else wakes it, each time with news
        return True
    if "subagent" in tools:  # launching many alike is a fan-out, if it is anything
        return "subagent" in launched and not rests
    waited = sum(after.started - step.handed_over for step, after in pairwise(lap) if step.may_wait)
    return waited >= poll_seconds * 1000


def _idle_end(trail: Sequence[Footprint]) -> Sequence[Footprint]:
    last_work = next((index for index in reversed(range(len(trail))) if trail[index].deeds), -1)
    return trail[last_work + 1 :]
